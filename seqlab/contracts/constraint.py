"""The constraint contract: which tokens may come next. It is built once, from a `Vocabularies`."""

from typing import Protocol

from jaxtyping import Array, Bool, Int

from seqlab.contracts.batch import Source


class Constraint(Protocol):
    def __call__(self, source: Source, prefixes: Int[Array, "B K T"]) -> Bool[Array, "B K V"]:
        """The legal successors of each prefix, which has PAD wherever nothing is written yet."""

"""Constraints for outputs that are made of the source's own tokens."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from seqlab.config.schema import Vocabularies
from seqlab.contracts.batch import EOS, PAD, Source
from seqlab.errors import UserError


@dataclass(frozen=True)
class _FromSource:
    vocabularies: Vocabularies

    def __post_init__(self) -> None:
        if not self.vocabularies.shared:
            raise UserError("This --decode.constraint copies source tokens, so it needs --data.source_vocab=shared.")

    def __call__(self, source: Source, prefixes: Int[Array, "B K T"]) -> Bool[Array, "B K V"]:
        def allowed(tokens: Int[Array, " S"], prefix: Int[Array, " T"]) -> Bool[Array, " V"]:
            offered = jnp.where(self.available(tokens, prefix), tokens, PAD)
            return jnp.zeros(self.vocabularies.target_size, bool).at[offered].set(True).at[PAD].set(False)

        return jax.vmap(jax.vmap(allowed, (None, 0)))(source["text"].values, prefixes)

    def available(self, tokens: Int[Array, " S"], prefix: Int[Array, " T"]) -> Bool[Array, " S"]:
        """Which source tokens may come next. The source ends in EOS."""
        raise NotImplementedError


class Permutation(_FromSource):
    """Every source token exactly once, as in word ordering."""

    def available(self, tokens: Int[Array, " S"], prefix: Int[Array, " T"]) -> Bool[Array, " S"]:
        unused = (tokens[:, None] == tokens).sum(axis=1) > (tokens[:, None] == prefix).sum(axis=1)
        return jnp.where(tokens == EOS, ~(unused & (tokens > EOS)).any(), unused)


class Subsequence(_FromSource):
    """Source tokens in their order, with any left out, as in sentence compression."""

    def available(self, tokens: Int[Array, " S"], prefix: Int[Array, " T"]) -> Bool[Array, " S"]:
        def match(found: Int[Array, ""], token: Int[Array, ""]) -> tuple[Array, Array]:
            wanted = prefix.at[found].get(mode="fill", fill_value=PAD)
            return found + ((wanted == token) & (wanted != PAD)), wanted == PAD

        # Matching each token as early as possible leaves the most of the source.
        return jax.lax.scan(match, jnp.int32(0), tokens)[1]

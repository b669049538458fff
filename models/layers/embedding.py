"""Token embeddings, the output layer that may share them, and positions."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int

from seqlab.config.schema import Vocabularies
from seqlab.contracts.model import wide


class Embedding(nn.Module):
    """A table whose rows have unit norm on average. Look-ups are scaled by √width, to unit variance."""

    size: int
    width: int
    dtype: Any

    def setup(self) -> None:
        self.table = self.param("table", nn.initializers.normal(self.width**-0.5), (self.size, self.width))

    def __call__(self, tokens: Int[Array, "..."]) -> Float[Array, "... D"]:
        return jnp.take(self.table, tokens, axis=0, mode="clip").astype(self.dtype) * self.width**0.5

    def scores(self, features: Float[Array, "... D"]) -> Float[Array, "... V"]:
        table = self.table.astype(self.dtype)
        return jnp.einsum("...d,vd->...v", features, table, preferred_element_type=wide(self.dtype))


class Embeddings(NamedTuple):
    """Flax gives one set of parameters to a module that appears in several of these places."""

    source: Embedding
    target: Embedding
    output: Embedding

    @classmethod
    def create(cls, vocabularies: Vocabularies, width: int, tied: bool, dtype: Any) -> "Embeddings":
        target = Embedding(vocabularies.target_size, width, dtype)
        source = target if tied and vocabularies.shared else Embedding(vocabularies.source_size, width, dtype)
        return cls(source, target, target if tied else Embedding(vocabularies.target_size, width, dtype))


def sinusoids(positions: Int[Array, "..."], width: int, dtype: Any) -> Float[Array, "... width"]:
    """sin and cos of position / 10000^(2i / width), as in Vaswani et al. 2017, with the sines first."""
    frequencies = 10000.0 ** -(jnp.arange(0, width, 2, dtype=wide(dtype)) / width)
    angles = positions[..., None] * frequencies
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=-1).astype(dtype)

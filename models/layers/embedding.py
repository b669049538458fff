"""Token embeddings, the output layer that may share them, and positions."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float, Int

from seqlab.config.schema import Vocabularies
from seqlab.contracts.model import TABLE, TRANSPOSED, wide


class Embedding(nn.Module):
    """A table whose rows have unit norm on average. Look-ups are scaled by √width, to unit variance.

    Given a `deviation`, the table starts with that, and look-ups are not scaled. Ids past the end read the last row.
    """

    size: int
    width: int
    dtype: Any
    deviation: float | None = None

    def setup(self) -> None:
        start = nn.initializers.normal(self.deviation or self.width**-0.5)
        self.table = self.param(TABLE, start, (self.size, self.width))

    def __call__(self, tokens: Int[Array, "..."]) -> Float[Array, "... D"]:
        rows = jnp.take(self.table, tokens, axis=0, mode="clip").astype(self.dtype)
        return rows if self.deviation else rows * self.width**0.5

    def scores(self, features: Float[Array, "... D"]) -> Float[Array, "... V"]:
        columns = self.get_variable("params", TRANSPOSED, self.table.T).astype(self.dtype)
        return _wide_product(features, columns)

    def scores_of(self, features: Float[Array, "... D"], tokens: Int[Array, "..."]) -> Float[Array, "..."]:
        return jnp.vecdot(features, self.table[tokens].astype(self.dtype), preferred_element_type=wide(self.dtype))


@jax.custom_jvp
def _wide_product(a: Float[Array, "... D"], b: Float[Array, "D V"]) -> Float[Array, "... V"]:
    """Scores need a wide type. Their gradient does not, and its two products are the largest of an update."""
    return jnp.dot(a, b, preferred_element_type=wide(b.dtype))


_wide_product.defjvps(
    lambda change, result, a, b: jnp.dot(change, b).astype(result.dtype),
    lambda change, result, a, b: jnp.dot(a, change).astype(result.dtype),
)


class Embeddings(NamedTuple):
    """Flax gives one set of parameters to a module that appears in several of these places."""

    source: Embedding
    target: Embedding
    output: Embedding

    @classmethod
    def create(
        cls, vocabularies: Vocabularies, width: int, tied: bool, dtype: Any, deviation: float | None = None
    ) -> "Embeddings":
        sizes = vocabularies.source_size, vocabularies.target_size, vocabularies.target_size
        source, target, output = (Embedding(size, width, dtype, deviation) for size in sizes)
        return cls(target if tied and vocabularies.shared else source, target, target if tied else output)


def sinusoids(positions: Int[Array, "..."], width: int, dtype: Any) -> Float[Array, "... width"]:
    """sin and cos of position / 10000^(2i / width), as in Vaswani et al. 2017, with the sines first."""
    frequencies = 10000.0 ** -(jnp.arange(0, width, 2, dtype=wide(dtype)) / width)
    angles = positions[..., None] * frequencies
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=-1).astype(dtype)


class RelativeBias(nn.Module):
    """T5's positions: a score for each head and class of distance. Near distances have a class each; far ones share
    classes that widen geometrically up to `reach`. Unless it is causal, half of the classes are for later keys."""

    heads: int
    buckets: int
    reach: int
    dtype: Any
    causal: bool = False

    @nn.compact
    def __call__(self, queries: Int[Array, " T"], keys: int) -> Float[Array, "H T keys"]:
        # Look-ups are scaled up, so that Adam can move a score by several units in a short run.
        table = Embedding(self.buckets, self.heads, self.dtype, name="scores")
        classes = self.buckets if self.causal else self.buckets // 2
        near, distances = classes // 2, np.arange(self.reach + 1)
        widening = np.log(np.maximum(distances, near) / near) / np.log(self.reach / near)
        far = near + np.floor(widening * (classes - near) + 1e-9).astype(int)
        by_distance = jnp.asarray(np.where(distances < near, distances, np.minimum(far, classes - 1)))
        ahead = jnp.arange(keys) - queries[:, None]
        chosen = jnp.take(by_distance, jnp.abs(ahead), mode="clip") + (0 if self.causal else classes * (ahead > 0))
        return jnp.moveaxis(table(chosen), -1, 0)

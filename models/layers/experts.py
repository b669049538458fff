"""A sparsely gated mixture of experts (Shazeer et al. 2017).

No expert has a limit on its tokens, so a token's output never depends on its batch-mates.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax.scipy.special import ndtr
from jaxtyping import Array, Bool, Float, Int

from seqlab.contracts.model import wide
from seqlab.models.layers.dropout import Seeds, normal_noise

_LEAST_NOISE = 0.01
_BLOCKS_AN_EXPERT = 3  # when tokens are spread evenly. Each expert's last block is padded, which adds up to a third.


class Routing(NamedTuple):
    """Of each token."""

    gates: Float[Array, "... E"]  # nonzero for the chosen experts, and summing to 1
    chances: Float[Array, "... E"]  # that an expert would be chosen, were its own noise drawn again


class Experts(nn.Module):
    count: int
    chosen: int
    hidden: int
    dtype: Any

    @nn.compact
    def __call__(self, x: Float[Array, "... D"], seeds: Seeds) -> tuple[Float[Array, "... D"], Routing]:
        """The gate is noisy where there are seeds."""
        width, exact = x.shape[-1], wide(self.dtype)
        gate = nn.Dense(2 * self.count, False, exact, kernel_init=nn.initializers.normal(0.02), name="gate")
        clean, spread = jnp.split(gate(x), 2, axis=-1)
        spread = nn.softplus(spread) + _LEAST_NOISE
        noisy = clean if seeds is None else clean + spread * normal_noise(self, seeds, self.count)
        best, experts = jax.lax.top_k(noisy, min(self.chosen + 1, self.count))
        weights, experts = nn.softmax(best[..., : self.chosen]), experts[..., : self.chosen]
        picked = jax.nn.one_hot(experts, self.count, dtype=exact)
        # To be chosen, an expert has to beat the k-th best of the others.
        rival = jnp.where(picked.any(axis=-2), best[..., -1:], best[..., self.chosen - 1 : self.chosen])
        chances = ndtr((clean - rival) / spread) if self.chosen < self.count else jnp.ones_like(clean)

        start = nn.initializers.lecun_normal(batch_axis=0)
        first = jnp.asarray(self.param("first", start, (self.count, width, self.hidden)), self.dtype)
        second = jnp.asarray(self.param("second", start, (self.count, self.hidden, width)), self.dtype)
        outputs = run_chosen(x.reshape(-1, width), experts.reshape(-1, self.chosen), first, second)
        mixed = (outputs * weights.reshape(-1, self.chosen, 1).astype(self.dtype)).sum(axis=1)
        return mixed.reshape(x.shape), Routing((weights[..., None] * picked).sum(axis=-2), chances)


def run_chosen(
    x: Float[Array, "N D"], experts: Int[Array, "N k"], first: Float[Array, "E D H"], second: Float[Array, "E H D"]
) -> Float[Array, "N k D"]:
    """Sorts the tokens by expert into blocks of one size, so that all the work is two batched products.

    `jax.lax.ragged_dot` is not used because on a CPU it runs every expert on every token.
    """
    count, wanted = len(first), experts.ravel()
    size = max(1, wanted.size // (_BLOCKS_AN_EXPERT * count))
    blocks = (wanted.size + count * (size - 1)) // size
    order, tokens = jnp.argsort(wanted), jnp.bincount(wanted, length=count)
    padding = -tokens % size
    places = jnp.arange(wanted.size) + (jnp.cumsum(padding) - padding)[wanted[order]]
    slots = jnp.zeros_like(places).at[order].set(places).reshape(experts.shape)
    readers = jnp.zeros(blocks * size, slots.dtype).at[slots].set(jnp.arange(len(x))[:, None])
    owners = jnp.zeros(blocks, experts.dtype).at[slots // size].set(experts)
    hidden = nn.relu(x[readers].reshape(blocks, size, -1) @ first[owners])
    return (hidden @ second[owners]).reshape(blocks * size, -1)[slots]


def imbalance(routing: Routing, mask: Bool[Array, "... T"]) -> Float[Array, "..."]:
    """CV²(importance) + CV²(load) of each sequence, times its tokens, since losses divide by those.

    The paper takes them over a batch. That would tie an example's loss to its batch-mates and to the device count.
    """

    def squared_variation(shares: Float[Array, "... T E"]) -> Array:
        totals = jnp.where(mask[..., None], shares, 0).sum(axis=-2)
        return totals.var(axis=-1) / jnp.where(mask.any(axis=-1), totals.mean(axis=-1) ** 2, 1)

    return (squared_variation(routing.gates) + squared_variation(routing.chances)) * mask.sum(axis=-1)

"""Dot-product attention, over a whole sequence or from a cache."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from seqlab.contracts.model import FORBIDDEN, wide


def masked_softmax(scores: Float[Array, "... S"], mask: Bool[Array, "... S"]) -> Float[Array, "... S"]:
    """Exactly 0 where `mask` is false, even if it is false everywhere."""
    weights = jax.nn.softmax(jnp.where(mask, scores.astype(wide(scores.dtype)), FORBIDDEN))
    return jnp.where(mask, weights, 0).astype(scores.dtype)


def split_heads(x: Float[Array, "... T D"], heads: int) -> Float[Array, "... H T D/H"]:
    return x.reshape(*x.shape[:-1], heads, -1).swapaxes(-2, -3)


def merge_heads(x: Float[Array, "... H T D/H"]) -> Float[Array, "... T D"]:
    x = x.swapaxes(-2, -3)
    return x.reshape(*x.shape[:-2], -1)


def attend(
    queries: Float[Array, "... T D"],
    keys: Float[Array, "... S D"],
    values: Float[Array, "... S D"],
    mask: Bool[Array, "... T S"],
) -> tuple[Float[Array, "... T D"], Float[Array, "... T S"]]:
    """softmax(QKᵀ / √D) V, and the weights."""
    weights = masked_softmax(jnp.einsum("...td,...sd->...ts", queries * queries.shape[-1] ** -0.5, keys), mask)
    return weights @ values, weights


class Cache(NamedTuple):
    """The keys and values that each slot wrote at each position. Beam search never moves them."""

    keys: Float[Array, "B H K T D"]
    values: Float[Array, "B H K T D"]


def attend_cached(
    queries: Float[Array, "B H K D"],
    keys: Float[Array, "B H K D"],
    values: Float[Array, "B H K D"],
    cache: Cache,
    position: Int[Array, ""],
    ancestors: Int[Array, "B K T"] | None,
) -> tuple[Float[Array, "B H K D"], Cache]:
    """Writes one position and attends over all up to it.

    `ancestors[b, k, t]` is the slot that holds position t of hypothesis k, or None if each has kept its own. A
    hypothesis then attends over all slots and masks the others: one matrix product, in place of a copy of the cache.
    """
    cache = Cache(
        jax.lax.dynamic_update_index_in_dim(cache.keys, keys, position, axis=3),
        jax.lax.dynamic_update_index_in_dim(cache.values, values, position, axis=3),
    )
    batch, heads, width, length, depth = cache.keys.shape
    written = jnp.arange(length) <= position
    if ancestors is None:
        return attend(queries[..., None, :], cache.keys, cache.values, written)[0][..., 0, :], cache
    on_path = (ancestors[:, :, None, :] == jnp.arange(width)[:, None]) & written  # [B, K, slot, T]
    all_keys, all_values = (x.reshape(batch, heads, width * length, depth) for x in cache)
    return attend(queries, all_keys, all_values, on_path.reshape(batch, 1, width, width * length))[0], cache

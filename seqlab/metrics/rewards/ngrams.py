"""Counts n-grams by comparing every position with every other, which needs no table and no sort."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from seqlab.metrics.rewards.units import Units, same


def ngram_equality(a: Units, b: Units, orders: int) -> Bool[Array, "... orders Wa Wb"]:
    """Whether the n-gram that starts at each place in `a` equals the one at each place in `b`, for n = 1, 2, …"""
    words = same(a, b)
    rows, columns = words.shape[-2:]
    padded = jnp.pad(words, [(0, 0)] * (words.ndim - 2) + [(0, orders)] * 2)
    equal = [words]
    for shift in range(1, orders):
        equal.append(equal[-1] & padded[..., shift : shift + rows, shift : shift + columns])
    return jnp.stack(equal, axis=-3)


def ngram_totals(units: Units, orders: int) -> Int[Array, "... orders"]:
    return jnp.maximum(units.length[..., None] - jnp.arange(orders), 0)


def clipped_matches(hypothesis: Units, references: Units, orders: int) -> Float[Array, " orders"]:
    """The hypothesis's n-grams that match, each at most as often as any one reference has it. There may be just one."""
    counts = ngram_equality(hypothesis, references, orders).sum(axis=-1)
    allowed = counts.reshape(-1, *counts.shape[-2:]).max(axis=0)
    earlier = jnp.tril(ngram_equality(hypothesis, hypothesis, orders), -1).sum(axis=-1)
    return (earlier < allowed).sum(axis=-1).astype(float)

"""Draws edited copies of one target, in proportion to w^edits. EOS and PAD are never edited.

`log_w` is the logarithm of w. Every token but PAD and EOS is ordinary: there are v = V − 2 of them.
"""

import math

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, Bool, Float, Int, Key

from seqlab.contracts.batch import EOS, PAD
from seqlab.contracts.keys import uniforms
from seqlab.decoding.sampling import inverse_cdf

_FIRST = EOS + 1


def hamming_sample(key: Key[Array, ""], target: Int[Array, " T"], ordinary: int, log_w: float) -> Int[Array, " T"]:
    """Exact: each token is replaced by a different one with probability (v − 1)w / (1 + (v − 1)w)."""
    chance = jax.nn.sigmoid(jnp.log(ordinary - 1) + log_w)
    replaced = (uniforms(key, "places", len(target)) < chance) & (target > EOS)
    return jnp.where(
        replaced, _shifted(target, 1 + _integers(key, "tokens", len(target), ordinary - 1), ordinary), target
    )


def edit_sample(
    key: Key[Array, ""], target: Int[Array, " T"], ordinary: int, log_w: float, insertions: float
) -> Int[Array, " T+I"]:
    """Draws an edit script, as Norouzi et al. 2016 count them. Several scripts can give the same string.

    It substitutes or deletes at s places and inserts i tokens, at most `insertions` for each of the target's.
    """
    length, words = len(target), (target > EOS).sum()
    most = [math.ceil(insertions * count) for count in range(length)]
    room = max(1, most[-1])
    table = script_log_weights(words, length, room + 1, ordinary, log_w)
    table = jnp.where(jnp.arange(room + 1) <= jnp.array(most)[words], table, -jnp.inf)
    changes, additions = jnp.divmod(inverse_cdf(table.ravel(), uniforms(key, "counts", 1)[0]), room + 1)

    changed = _choose(key, "places", length, words, changes)
    # Of the v outcomes at a changed place, the one that would keep its token deletes it.
    shifts = _integers(key, "tokens", length, ordinary)
    kept = jnp.where(changed, jnp.where(shifts > 0, _shifted(target, shifts, ordinary), PAD), target)

    # Interleave the insertions with the untouched words. Each goes just before the next of those, or before EOS.
    slots = jnp.nonzero(_choose(key, "gaps", length + room, words - changes + additions, additions), size=room)[0]
    anchors = jnp.nonzero(~changed, size=length)[0][slots - jnp.arange(room)]
    added = jnp.where(jnp.arange(room) < additions, _FIRST + _integers(key, "insertions", room, ordinary), PAD)
    tokens, places = jnp.concatenate([added, kept]), jnp.concatenate([anchors, jnp.arange(length)])
    return tokens[jnp.argsort(jnp.where(tokens != PAD, places, length), stable=True)]


def script_log_weights(
    words: Int[Array, ""], rows: int, columns: int, ordinary: int, log_w: float
) -> Float[Array, "rows columns"]:
    """At [s, i], the log of (v·w)^(s + i) · C(m, s) · C(m − s + i, i), for m words and at most 2m edits."""
    s, i = jnp.arange(rows)[:, None], jnp.arange(columns)
    untouched = jnp.maximum(words - s, 0)
    scripts = _log_choose(untouched + s, s) + _log_choose(untouched + i, i)
    return jnp.where((s <= words) & (s + i <= 2 * words), scripts + (s + i) * (math.log(ordinary) + log_w), -jnp.inf)


def _log_choose(n: Array, k: Array) -> Array:
    return gammaln(n + 1.0) - gammaln(k + 1.0) - gammaln(n - k + 1.0)


def _choose(key: Key[Array, ""], purpose: str, length: int, among: Array, count: Array) -> Bool[Array, " length"]:
    """`count` of the first `among` places, all choices being equally likely."""
    lots = jnp.where(jnp.arange(length) < among, uniforms(key, purpose, length), 2)
    return jnp.argsort(jnp.argsort(lots)) < count


def _integers(key: Key[Array, ""], purpose: str, count: int, below: int) -> Int[Array, " count"]:
    return jnp.minimum(uniforms(key, purpose, count) * below, below - 1).astype(jnp.int32)


def _shifted(tokens: Array, shifts: Array, ordinary: int) -> Array:
    return _FIRST + (tokens - _FIRST + shifts) % ordinary

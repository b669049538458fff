"""Decoding that commits to one token at each step: greedy search and sampling."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

from seqlab.contracts.batch import EOS, PAD
from seqlab.contracts.keys import uniforms
from seqlab.contracts.model import FORBIDDEN, State, pick
from seqlab.decoding.stepper import Hypotheses, Position, Stepper, run_until

Chooser = Callable[[Float[Array, "B K V"], Position], Int[Array, "B K"]]

_BLOCK = 64


class _Rollout(NamedTuple):
    state: State
    last: Int[Array, "B K"]
    ended: Bool[Array, "B K"]
    tokens: Int[Array, "B K T"]
    scores: Float[Array, "B K"]


def rollout(stepper: Stepper, choose: Chooser, limits: Int[Array, " B"], end: int | None = EOS) -> Hypotheses:
    """Feeds each chosen token back, until it is `end` or there are `limits` of them. Sums the chosen scores."""

    def step(carry: _Rollout, position: Position) -> _Rollout:
        prediction, state = stepper.advance(carry.state, carry.last, position)
        chosen = jnp.where(carry.ended, PAD, choose(prediction.scores, position)).astype(jnp.int32)
        scores = carry.scores + jnp.where(carry.ended, 0, pick(prediction.scores, chosen))
        ended = carry.ended | (chosen == (PAD if end is None else end)) | (position + 1 >= limits[:, None])
        return _Rollout(state, chosen, ended, carry.tokens.at[:, :, position].set(chosen, mode="drop"), scores)

    shape = (len(limits), stepper.width)
    empty, ended = jnp.full((*shape, stepper.length), PAD, jnp.int32), jnp.broadcast_to(limits[:, None] <= 0, shape)
    start = _Rollout(stepper.state, empty[..., 0], ended, empty, jnp.zeros(shape, float))
    *_, tokens, scores = run_until(lambda carry: carry.ended.all(), step, start, stepper.length)
    return Hypotheses(tokens, jnp.where(scores < FORBIDDEN / 2, -jnp.inf, scores), scores)


def guided(choose: Chooser, tokens: Int[Array, "B #K T"], where: Bool[Array, "#B #K T"]) -> Chooser:
    """Takes `tokens` at the places that `where` marks, and lets `choose` decide elsewhere."""

    def at(x: Array, position: Position) -> Array:
        return x.at[..., position].get(mode="clip")

    return lambda scores, position: jnp.where(at(where, position), at(tokens, position), choose(scores, position))


def force(stepper: Stepper, tokens: Int[Array, "B K T"], limits: Int[Array, " B"]) -> Hypotheses:
    """Scores given outputs."""
    return rollout(stepper, lambda _, position: tokens.at[..., position].get(mode="clip"), limits)


def distinct(tokens: Int[Array, "B K T"]) -> Bool[Array, "B K"]:
    """Marks the first of each group of equal hypotheses."""
    return ~jnp.tril((tokens[:, :, None] == tokens[:, None]).all(axis=-1), -1).any(axis=-1)


def likeliest(scores: Float[Array, "B K V"], position: Position) -> Int[Array, "B K"]:
    """The argmax, as two plain reductions, which take a sixth of its time on a CPU."""
    ids = jnp.arange(scores.shape[-1], dtype=jnp.int32)
    return jnp.where(scores == scores.max(axis=-1, keepdims=True), ids, len(ids) - 1).min(axis=-1)


def sampler(keys: Key[Array, "B K"], length: int, temperature: float = 1, top_k: int = 0, top_p: float = 1) -> Chooser:
    """Draws from softmax(scores / temperature), cut to the top k and then to the top p (Holtzman et al. 2020)."""
    chances = uniforms(keys, "tokens", length)

    def choose(scores: Float[Array, "B K V"], position: Position) -> Int[Array, "B K"]:
        tempered = truncate(temper(scores, temperature), top_k, top_p)
        return inverse_cdf(tempered, chances.at[..., position].get(mode="clip"))

    return choose


def temper(scores: Float[Array, "... V"], temperature: float) -> Float[Array, "... V"]:
    return scores if temperature == 1 else jnp.where(scores > FORBIDDEN / 2, scores / temperature, FORBIDDEN)


def truncate(scores: Float[Array, "... V"], top_k: int, top_p: float) -> Float[Array, "... V"]:
    """Forbids all but the likeliest tokens. Those that tie with the last one kept are kept too."""
    if not top_k and top_p == 1:
        return scores
    best = jax.lax.top_k(scores, min(top_k or scores.shape[-1], scores.shape[-1]))[0]
    if top_p < 1:
        probabilities = jax.nn.softmax(best)
        best = jnp.where(jnp.cumsum(probabilities, axis=-1) - probabilities < top_p, best, jnp.inf)
    return jnp.where(scores >= best.min(axis=-1, keepdims=True), scores, FORBIDDEN)


def inverse_cdf(scores: Float[Array, "... V"], chance: Float[Array, "..."]) -> Int[Array, "..."]:
    """The token at quantile `chance` of softmax(scores).

    This needs one random number a row, where the Gumbel trick needs V. It finds a block of tokens first and then a
    token in it, because a running sum over the whole vocabulary is slow.
    """
    weights = jnp.exp(scores - scores.max(axis=-1, keepdims=True))
    weights = jnp.pad(weights, [(0, 0)] * chance.ndim + [(0, -scores.shape[-1] % _BLOCK)])
    blocks = weights.reshape(*chance.shape, -1, _BLOCK)
    totals = blocks.sum(axis=-1)
    block, remainder = _locate(totals, chance * totals.sum(axis=-1))
    inside = jnp.take_along_axis(blocks, block[..., None, None], axis=-2, mode="clip")[..., 0, :]
    return block * _BLOCK + _locate(inside, remainder)[0]


def _locate(weights: Float[Array, "... N"], point: Float[Array, "..."]) -> tuple[Int[Array, "..."], Array]:
    """The interval that holds `point`, and how far in. Rounding can never select an empty interval."""
    starts = jnp.cumsum(weights, axis=-1) - weights
    reached = (weights > 0) & (starts <= point[..., None])
    index = jnp.where(reached, jnp.arange(weights.shape[-1]), 0).max(axis=-1)
    return index, point - pick(starts, index)

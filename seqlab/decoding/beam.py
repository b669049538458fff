"""Beam search with a pool of finished hypotheses and an exact stopping rule.

A finished hypothesis scores log p / ((5 + length) / 6)^α (Wu et al. 2016), where the length counts EOS. Since log p
only falls, no live hypothesis can beat its present log p over the penalty at the length limit. The search stops once
the n-th best finished one reaches that bound, so stopping early never changes the result.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from seqlab.contracts.batch import EOS, PAD
from seqlab.contracts.model import FORBIDDEN, State, take_hypotheses, wide
from seqlab.decoding.stepper import Hypotheses, Position, Stepper, run_until


class _Search(NamedTuple):
    state: State
    last: Int[Array, "B K"]
    live: Hypotheses  # [B, K], best first; an empty slot scores -inf
    finished: Hypotheses  # [B, n], best first


def beam_search(stepper: Stepper, limits: Int[Array, " B"], length_penalty: float, n_best: int = 1) -> Hypotheses:
    """`stepper` gives log-probabilities. A hypothesis that reaches its limit is finished as it stands."""

    def penalty(length: Array) -> Array:
        return ((5 + length.astype(wide(float))) / 6) ** length_penalty

    def step(search: _Search, position: Position) -> _Search:
        prediction, state = stepper.advance(search.state, search.last, position)
        # Each hypothesis has one way to end, so the best 2K extensions include K that go on.
        scores, parents, tokens = best_extensions(search.live.scores[..., None] + prediction.scores, 2 * stepper.width)
        paths = take_hypotheses(search.live.tokens, parents).at[:, :, position].set(tokens, mode="drop")
        ends = (tokens == EOS) | (position + 1 >= limits[:, None])
        ended = Hypotheses(paths, jnp.where(ends, scores / penalty(position + 1), -jnp.inf))
        pool = jax.tree.map(lambda old, new: jnp.concatenate([old, new], axis=1), search.finished, ended)
        live_scores, kept = jax.lax.top_k(jnp.where(ends, -jnp.inf, scores), stepper.width)
        paths, parents, tokens = take_hypotheses((paths, parents, tokens), kept)
        finished = take_hypotheses(pool, jax.lax.top_k(pool.scores, n_best)[1])
        return _Search(stepper.reorder(state, parents), tokens, Hypotheses(paths, live_scores), finished)

    def settled(search: _Search) -> Bool[Array, ""]:
        return jnp.all(search.finished.scores[:, -1] >= search.live.scores[:, 0] / penalty(limits))

    return run_until(settled, step, _start(stepper, limits, n_best), stepper.length).finished


def best_extensions(
    scores: Float[Array, "B K V"], count: int
) -> tuple[Float[Array, "B count"], Int[Array, "B count"], Int[Array, "B count"]]:
    """Scores, parents and tokens, best first. A forbidden extension scores -inf."""
    best, flat = jax.lax.top_k(scores.reshape(len(scores), -1), count)
    return jnp.where(best > FORBIDDEN / 2, best, -jnp.inf), *jnp.divmod(flat, scores.shape[-1])


def _start(stepper: Stepper, limits: Int[Array, " B"], n_best: int) -> _Search:
    def empty(width: int) -> Hypotheses:
        tokens = jnp.full((len(limits), width, stepper.length), PAD, jnp.int32)
        return Hypotheses(tokens, jnp.full((len(limits), width), -jnp.inf, wide(float)))

    # One live slot: K copies of the empty prefix would fill the beam with duplicates.
    tokens, scores = empty(stepper.width)
    live = Hypotheses(tokens, scores.at[:, 0].set(jnp.where(limits > 0, 0, -jnp.inf)))
    return _Search(
        stepper.reorder(stepper.state, jnp.zeros(scores.shape, jnp.int32)), tokens[..., 0], live, empty(n_best)
    )

"""A CTC head as a stepper: the exact probability that its output goes on with each token (Graves 2008, chapter 7).

Beam search over it is prefix search, and beside an attention decoder it is the joint search of Watanabe et al. 2017.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from seqlab.contracts.batch import EOS, PAD, Stream
from seqlab.contracts.model import FORBIDDEN, Prediction, shift_right, take_hypotheses
from seqlab.decoding.stepper import Position, Stepper


class _Prefix(NamedTuple):
    """Entry f is the log-probability that the first f frames spell just this prefix."""

    by_blank: Float[Array, "B K F+1"]  # and end in a blank
    by_label: Float[Array, "B K F+1"]
    last: Int[Array, "B K"]


def ctc_stepper(frames: Stream, width: int, length: int) -> Stepper:
    """Gives log-probabilities."""
    rows, count, size = frames.values.shape
    ids = jnp.arange(size)
    # A frame of padding is a certain blank.
    real = (jnp.arange(count) < frames.lengths[:, None])[..., None]
    log_probs = jnp.where(real, frames.values, jnp.where(ids == PAD, 0, FORBIDDEN))
    blanks, probabilities = log_probs[:, None, :, PAD], jnp.exp(log_probs)

    def emitted(tokens: Int[Array, "B K"]) -> Float[Array, "B K F"]:
        return take_hypotheses(log_probs.swapaxes(1, 2), tokens)

    def extend(prefix: _Prefix, tokens: Int[Array, "B K"]) -> _Prefix:
        # A repeated token needs a blank before it.
        ready = jnp.logaddexp(
            prefix.by_blank, jnp.where((tokens == prefix.last)[..., None], FORBIDDEN, prefix.by_label)
        )
        by_label = _accumulate(emitted(tokens), ready[..., :-1])
        return _Prefix(_accumulate(blanks, by_label[..., :-1]), by_label, tokens)

    def advance(prefix: _Prefix, tokens: Int[Array, "B K"], position: Position) -> tuple[Prediction, _Prefix]:
        prefix = jax.tree.map(lambda old, new: jnp.where(position == 0, old, new), prefix, extend(prefix, tokens))
        ready = jnp.logaddexp(prefix.by_blank, prefix.by_label)
        peak = ready.max(axis=-1, keepdims=True)
        mass = jnp.matmul(jnp.exp(ready[..., :-1] - peak), probabilities, precision="highest")
        repeated = jax.nn.logsumexp(prefix.by_blank[..., :-1] + emitted(prefix.last), axis=-1, keepdims=True)
        scores = jnp.log(jnp.maximum(mass, jnp.finfo(mass.dtype).tiny))
        scores = jnp.where(ids == prefix.last[..., None], repeated - peak, scores)
        scores = jnp.where(ids == EOS, ready[..., -1:] - peak, jnp.where(ids == PAD, FORBIDDEN, scores))
        # An output that starts with the prefix ends there or has a next token, so this divides by the prefix's mass.
        return Prediction(jax.nn.log_softmax(scores), scores[..., :0], scores[..., :0]), prefix

    silence = jnp.broadcast_to(jnp.pad(jnp.cumsum(blanks, axis=-1), [(0, 0), (0, 0), (1, 0)]), (rows, width, count + 1))
    start = _Prefix(silence, jnp.full_like(silence, FORBIDDEN), jnp.full((rows, width), PAD, jnp.int32))
    return Stepper(start, advance, take_hypotheses, jnp.zeros((rows, 0), bool), width, length)


def best_path(frames: Stream, length: int) -> Int[Array, "B length"]:
    """The likeliest label of each frame, with repeats merged and then blanks deleted. It ends in EOS if that fits."""
    labels = jnp.where(jnp.arange(frames.values.shape[1]) < frames.lengths[:, None], frames.values.argmax(-1), PAD)
    kept = (labels != PAD) & (labels != shift_right(labels))
    places = jnp.where(kept, jnp.cumsum(kept, axis=1) - 1, length)
    ends = jnp.where(jnp.arange(length) == kept.sum(axis=1, keepdims=True), EOS, PAD)
    return jax.vmap(lambda row, at, tokens: row.at[at].set(tokens, mode="drop"))(ends, places, labels).astype(jnp.int32)


def _accumulate(factors: Float[Array, "B #K F"], inflow: Float[Array, "B K F"]) -> Float[Array, "B K F+1"]:
    """x[0] = 0 and x[f + 1] = (x[f] + inflow[f]) · factors[f], in logarithms and in log F parallel steps."""

    def compose(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
        return first[0] + second[0], jnp.logaddexp(first[1] + second[0], second[1])

    totals = jax.lax.associative_scan(compose, (jnp.broadcast_to(factors, inflow.shape), inflow + factors), axis=2)[1]
    return jnp.pad(totals, [(0, 0), (0, 0), (1, 0)], constant_values=FORBIDDEN)

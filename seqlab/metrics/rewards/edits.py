"""Rewards from the Levenshtein distance to the closest reference."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from seqlab.contracts.reward import Reward, RewardContext
from seqlab.metrics.rewards.pairs import batched, best_reference
from seqlab.metrics.rewards.units import Splitter, Units, same


def edit_distance_reward(context: RewardContext) -> Reward:
    """Minus the number of word edits. Its sum over a corpus is the numerator of WER."""
    return batched(Splitter.spaced_words(context), best_reference(lambda a, b: -edit_distance(a, b)))


def wer_reward(context: RewardContext) -> Reward:
    """Minus the word edits per reference word."""
    return batched(Splitter.spaced_words(context), best_reference(_minus_rate))


def cer_reward(context: RewardContext) -> Reward:
    """Minus the character edits per reference character, spaces included."""
    return batched(Splitter.characters(context), best_reference(_minus_rate))


def _minus_rate(hypothesis: Units, reference: Units) -> Float[Array, ""]:
    return -edit_distance(hypothesis, reference).astype(float) / jnp.maximum(reference.length, 1)


def edit_distance(hypothesis: Units, reference: Units) -> Int[Array, ""]:
    """Fills the usual table a row at a time. A running minimum does all of a row's insertions at once."""
    columns = jnp.arange(len(reference.hashes) + 1, dtype=jnp.int32)

    def next_row(row: Int[Array, " W+1"], inputs: tuple[Array, Array]) -> tuple[Array, None]:
        equal, real = inputs
        without_insertion = jnp.append(row[0] + 1, jnp.minimum(row[1:] + 1, row[:-1] + ~equal))
        return jnp.where(real, jax.lax.cummin(without_insertion - columns) + columns, row), None

    real = jnp.arange(len(hypothesis.hashes)) < hypothesis.length
    last_row = jax.lax.scan(next_row, columns, (same(hypothesis, reference), real))[0]
    # Words past the room that `Units` has for them match nothing, and cost an edit each.
    kept = jnp.minimum(reference.length, len(reference.hashes))
    return last_row[kept] + jnp.maximum(reference.length - kept, hypothesis.length - real.sum())

"""Smoothed sentence BLEU, from 0 to 1."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from seqlab.contracts.reward import Reward, RewardContext
from seqlab.metrics.rewards.ngrams import clipped_matches, ngram_totals
from seqlab.metrics.rewards.pairs import batched
from seqlab.metrics.rewards.units import Splitter, Units

ORDERS = 4


def bleu_reward(context: RewardContext) -> Reward:
    """BLEU+1 (Lin and Och 2004): one is added to the matches and the total of every order but the first."""
    return batched(Splitter.words(context), sentence_bleu)


def sentence_bleu(hypothesis: Units, references: Units, present: Bool[Array, " R"]) -> Float[Array, ""]:
    added = jnp.arange(ORDERS) > 0
    precisions = (clipped_matches(hypothesis, references, ORDERS) + added) / jnp.maximum(
        ngram_totals(hypothesis, ORDERS) + added, 1
    )
    return brevity_penalty(hypothesis.length, references.length, present) * jnp.prod(precisions) ** (1 / ORDERS)


def halving_bleu(hypothesis: Units, references: Units, present: Bool[Array, " R"]) -> Float[Array, ""]:
    """The j-th order with no match counts 2^−j of one (Chen and Cherry 2014). Orders with no n-gram are left out."""
    matches, totals = clipped_matches(hypothesis, references, ORDERS), ngram_totals(hypothesis, ORDERS)
    smoothed = jnp.where(matches > 0, matches, 0.5 ** jnp.cumsum(matches == 0, dtype=float))
    mean = jnp.log(smoothed / jnp.maximum(totals, 1)).mean(where=totals > 0)
    return jnp.where(matches[0] > 0, brevity_penalty(hypothesis.length, references.length, present) * jnp.exp(mean), 0)


def brevity_penalty(length: Int[Array, ""], reference_lengths: Int[Array, " R"], present: Bool[Array, " R"]) -> Array:
    """Against the reference that is closest in length, the shorter on a tie."""
    distances = 2 * jnp.abs(reference_lengths - length) + (reference_lengths > length)
    closest = reference_lengths[jnp.argmin(jnp.where(present, distances, jnp.inf))]
    return jnp.exp(jnp.minimum(0, 1 - closest.astype(float) / jnp.maximum(length, 1)))

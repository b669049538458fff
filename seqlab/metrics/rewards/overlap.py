"""Rewards from 0 to 1 for what a hypothesis shares with its best reference."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from seqlab.contracts.reward import Reward, RewardContext
from seqlab.metrics.rewards.ngrams import clipped_matches, ngram_totals
from seqlab.metrics.rewards.pairs import batched, best_reference
from seqlab.metrics.rewards.units import Splitter, Units, same


def exact_reward(context: RewardContext) -> Reward:
    """1 for the reference word for word, and 0 otherwise."""
    return batched(Splitter.spaced_words(context), best_reference(_exact))


def iou_reward(context: RewardContext) -> Reward:
    """Intersection over union of the sets of words; 1 if both are empty."""
    return batched(Splitter.words(context), best_reference(_iou))


def gleu_reward(context: RewardContext) -> Reward:
    """The smaller of precision and recall over all 1- to 4-grams (Wu et al. 2016)."""
    return batched(Splitter.words(context), best_reference(_gleu))


def rouge2_reward(context: RewardContext) -> Reward:
    """The F-measure of bigrams (Lin 2004)."""

    def f_measure(hypothesis: Units, reference: Units) -> Float[Array, ""]:
        bigrams = ngram_totals(hypothesis, 2)[1] + ngram_totals(reference, 2)[1]
        return 2 * clipped_matches(hypothesis, reference, 2)[1] / jnp.maximum(bigrams, 1)

    return batched(Splitter.rouge_words(context), best_reference(f_measure))


def rouge2_recall_reward(context: RewardContext) -> Reward:
    """The recall of bigrams, which Ranzato et al. 2016 optimise. Longer outputs always help it."""

    def recall(hypothesis: Units, reference: Units) -> Float[Array, ""]:
        return clipped_matches(hypothesis, reference, 2)[1] / jnp.maximum(ngram_totals(reference, 2)[1], 1)

    return batched(Splitter.rouge_words(context), best_reference(recall))


def _exact(hypothesis: Units, reference: Units) -> Float[Array, ""]:
    in_place = jnp.diagonal(same(hypothesis, reference)).sum()
    return ((in_place == hypothesis.length) & (in_place == reference.length)).astype(float)


def _iou(hypothesis: Units, reference: Units) -> Float[Array, ""]:
    def repeats(units: Units) -> Array:
        return jnp.tril(same(units, units), -1).any(axis=-1)

    shared = (same(hypothesis, reference).any(axis=-1) & ~repeats(hypothesis)).sum(dtype=float)
    union = sum(units.length - repeats(units).sum() for units in (hypothesis, reference)) - shared
    return jnp.where(union > 0, shared / jnp.maximum(union, 1), 1)


def _gleu(hypothesis: Units, reference: Units) -> Float[Array, ""]:
    larger = jnp.maximum(ngram_totals(hypothesis, 4).sum(), ngram_totals(reference, 4).sum())
    return clipped_matches(hypothesis, reference, 4).sum() / jnp.maximum(larger, 1)

"""Rewards of one's own: the same one in JAX and on strings.

seqlab train --init_from=RUN --loss=reinforce --reward=examples.rewards.right_length --workdir=RUN2
"""

import jax.numpy as jnp
from jaxtyping import Array

from seqlab.contracts.reward import Reward, RewardContext
from seqlab.metrics.rewards.pairs import batched, best_reference
from seqlab.metrics.rewards.units import Splitter, Units


def right_length(context: RewardContext) -> Reward:
    """Takes one argument, so it builds a reward that runs on the device."""

    def score(hypothesis: Units, reference: Units) -> Array:
        return -jnp.abs(hypothesis.length - reference.length)

    return batched(Splitter.spaced_words(context), best_reference(score))


def right_length_of_text(hypothesis: str, references: list[str]) -> float:
    """Takes two, so it is called on the host for every sample."""
    return max(-abs(len(hypothesis.split()) - len(reference.split())) for reference in references)

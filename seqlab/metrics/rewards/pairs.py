"""Lifts a score of one hypothesis to a reward on batches of tokens."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from seqlab.contracts.batch import PAD
from seqlab.contracts.reward import Reward
from seqlab.metrics.rewards.units import Splitter, Units

# Of one hypothesis, its R references, and which of those are present.
SentenceScore = Callable[[Units, Units, Bool[Array, " R"]], Float[Array, ""]]


def batched(split: Splitter, score: SentenceScore) -> Reward:
    def reward(hypotheses: Int[Array, "B K T"], references: Int[Array, "B R U"]) -> Float[Array, "B K"]:
        # The first slot always counts, so that an empty row gets a finite reward.
        present = (references[..., 0] != PAD) | (jnp.arange(references.shape[1]) == 0)
        scores = jax.vmap(jax.vmap(score, (0, None, None)))(split(hypotheses), split(references), present)
        return scores.astype(float)

    return reward


def best_reference(score: Callable[[Units, Units], Array]) -> SentenceScore:
    def best(hypothesis: Units, references: Units, present: Bool[Array, " R"]) -> Float[Array, ""]:
        return jnp.where(present, jax.vmap(score, (None, 0))(hypothesis, references), -jnp.inf).max()

    return best

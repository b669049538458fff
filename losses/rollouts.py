"""Sampling from the model during training, and what every loss that does so logs."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from seqlab.contracts.batch import EOS, PAD, Batch
from seqlab.contracts.loss import Mean
from seqlab.losses.likelihood import entropy


def sample_limits(batch: Batch, ratio: float) -> tuple[Int[Array, " B"], int]:
    """Where each example's samples are cut, which its batch-mates do not affect, and the room that they all need."""
    limits = [math.ceil(ratio * length) for length in range(batch.references.shape[-1] + 1)]
    return jnp.array(limits)[(batch.references != PAD).sum(axis=-1).max(axis=-1)], limits[-1]


def sample_statistics(
    batch: Batch, tokens: Int[Array, "B K T"], scores: Float[Array, "B K T V"], rewards: Float[Array, "B K"]
) -> dict[str, Mean]:
    real = batch.real[:, None]
    return {
        "reward": Mean.of(rewards, real),
        "length": Mean.of((tokens > EOS).sum(axis=-1), real),
        "entropy": Mean.of(entropy(jax.lax.stop_gradient(scores)), tokens != PAD),
        "eos_rate": Mean.of((tokens == EOS).any(axis=-1), real),
    }

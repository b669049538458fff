"""Sampling from the model during training, and what every loss that does so logs."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from seqlab.contracts.batch import EOS, PAD, Batch
from seqlab.contracts.keys import branch
from seqlab.contracts.loss import Mean
from seqlab.contracts.model import Model
from seqlab.decoding.sampling import Chooser, guided, rollout, sampler
from seqlab.decoding.stepper import Stepper, model_stepper
from seqlab.losses.configs import SamplingConfig
from seqlab.losses.likelihood import cross_entropy, decoder_keys, encode, entropy, predict


def training_stepper(model: Model, batch: Batch, keys: Key[Array, " B"] | None, width: int, length: int) -> Stepper:
    """Raw scores, under the dropout masks that `predict` has with the same keys."""
    return model_stepper(model, encode(model, batch, keys), width, length, decoder_keys(keys, width))


def sample_limits(batch: Batch, ratio: float) -> tuple[Int[Array, " B"], int]:
    """Where each example's samples are cut, which its batch-mates do not affect, and the room that they all need."""
    limits = [math.ceil(ratio * length) for length in range(batch.references.shape[-1] + 1)]
    return jnp.array(limits)[(batch.references != PAD).sum(axis=-1).max(axis=-1)], limits[-1]


def draw_samples(
    model: Model, batch: Batch, keys: Key[Array, " B"], config: SamplingConfig, gold_steps: Int[Array, ""] | int = 0
) -> Int[Array, "B K T"]:
    limits, length = sample_limits(batch, config.length_ratio)
    stepper = training_stepper(model, batch, dropout_keys(keys, config), config.samples, length)
    choose = sampler(branch(keys, "sample", config.samples), length, config.temperature)
    return continue_gold(stepper, choose, batch, limits, gold_steps)


def continue_gold(
    stepper: Stepper, choose: Chooser, batch: Batch, limits: Int[Array, " B"], gold_steps: Int[Array, ""] | int
) -> Int[Array, "B K T"]:
    """The target's first `gold_steps` tokens, and then what `choose` decides."""
    gold = padded_to(batch.target[:, None], stepper.length)
    # A target that ends within the prefix needs no step at all.
    all_gold = batch.gold.lengths <= gold_steps
    choose = guided(choose, gold, jnp.arange(stepper.length) < gold_steps)
    return jnp.where(all_gold[:, None, None], gold, rollout(stepper, choose, jnp.where(all_gold, 0, limits)).tokens)


def dropout_keys(keys: Key[Array, " B"], config: SamplingConfig) -> Key[Array, " B"] | None:
    return keys if config.dropout else None


def mixed_in_cross_entropy(model: Model, batch: Batch, keys: Key[Array, " B"], config: SamplingConfig) -> Array | float:
    if not config.xent_weight:
        return 0.0
    prediction = predict(model, batch, batch.target[:, None], dropout_keys(keys, config))
    return config.xent_weight * cross_entropy(prediction._replace(penalty=0.0), batch, config.label_smoothing).total


def padded_to(tokens: Int[Array, "... U"], length: int) -> Int[Array, "... length"]:
    return jnp.pad(tokens, [(0, 0)] * (tokens.ndim - 1) + [(0, length - tokens.shape[-1])], constant_values=PAD)


def sample_statistics(
    tokens: Int[Array, "B K T"], scores: Float[Array, "B K T V"], rewards: Float[Array, "B K"]
) -> dict[str, Mean]:
    """Outputs that are all PAD do not count. Entropy is per token, in nats."""
    real = tokens[..., 0] != PAD
    return {
        "reward": Mean.of(rewards, real),
        "length": Mean.of((tokens > EOS).sum(axis=-1), real),
        "entropy": Mean.of(entropy(jax.lax.stop_gradient(scores)), tokens != PAD),
        "eos_rate": Mean.of((tokens == EOS).any(axis=-1), real),
    }

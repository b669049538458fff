"""When the gold token is fed, in the losses that wean a model off it (Bengio et al. 2015)."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key
from scipy.special import lambertw

from seqlab.contracts.keys import uniforms
from seqlab.losses.configs import GoldScheduleConfig

_NEARLY_NEVER = 0.01  # what a curve that cannot reach 0 aims for instead


def gold_probability(config: GoldScheduleConfig, step: Int[Array, ""]) -> Float[Array, ""]:
    """ε at update i. Unless k is given, it is chosen so that ε reaches `min_gold` at `decay_steps`."""
    i, steps = jnp.asarray(step, float), config.decay_steps
    aim = min(max(config.min_gold, _NEARLY_NEVER), 1 - _NEARLY_NEVER)
    if config.schedule == "linear":
        curve = 1 - (1 - config.min_gold) * i / steps
    elif config.schedule == "exponential":
        curve = jnp.exp(i * (math.log(config.k) if config.k else math.log(aim) / steps))
    elif config.schedule == "inverse_sigmoid":
        k = config.k or steps / float(lambertw(steps * (1 - aim) / aim).real)
        curve = jax.nn.sigmoid(math.log(k) - i / k)  # k / (k + exp(i / k)), with no overflow
    else:
        curve = jnp.zeros_like(i)
    return jnp.maximum(curve, config.min_gold)


def gold_coins(
    config: GoldScheduleConfig, keys: Key[Array, " B"], step: Int[Array, ""], length: int
) -> Bool[Array, "B 1 T"]:
    """One coin per example and token: whether the gold token at that place is the next input."""
    return uniforms(keys, "coins", length)[:, None] < gold_probability(config, step)

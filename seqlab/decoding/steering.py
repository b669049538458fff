"""Offsets to a decoder's hidden state: annealed noise (Cho 2016) and a trained actor (Gu et al. 2017)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Key

from seqlab.contracts.keys import branch
from seqlab.decoding.stepper import Position, Steer

ActorWeights = dict[str, Array]


def annealed_noise(keys: Key[Array, "B K"], scales: Float[Array, " K"], size: int) -> Steer:
    """N(0, (σ / t)²) at step t = 1, 2, …, with a σ for each hypothesis."""

    def steer(features: Float[Array, "B K D"], position: Position) -> Float[Array, "B K offset"]:
        def draw(key: Key[Array, ""]) -> Float[Array, " offset"]:
            return jax.random.normal(jax.random.fold_in(key, position), (size,), jnp.float32)

        return jax.vmap(jax.vmap(draw))(keys) * scales[:, None] / (position + 1)

    return steer


def chain_noise(keys: Key[Array, " B"], width: int, scale: float, size: int) -> Steer:
    """Annealed noise for `width` chains of each example, of which the first has none."""
    return annealed_noise(branch(keys, "noise", width), jnp.where(jnp.arange(width) > 0, scale, 0), size)


def create_actor(key: Key[Array, ""], features: int, units: int, offset_size: int) -> ActorWeights:
    """Its output starts at zero, so that it first decodes as the model alone does."""
    input_key, bias_key = jax.random.split(key)
    return {
        "input": jax.random.normal(input_key, (features, units)) * features**-0.5,
        "bias": 0.5 * jax.random.normal(bias_key, (units,)),  # the first step has no features, so only this can move it
        "output": jnp.zeros((units, offset_size)),
    }


def actor(weights: ActorWeights) -> Steer:
    return lambda features, _: jnp.tanh(features @ weights["input"] + weights["bias"]) @ weights["output"]

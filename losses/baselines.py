"""What a return is measured against. None of these sees the token that it judges, so none adds bias."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

Regressor = dict[str, Array]

_POSITIONS = 128  # later ones share the last bias
# Inputs have a squared norm of at most 3, so descent at this rate is stable whatever the scale of the reward.
_REGRESSOR_RATE = 0.3


def leave_one_out(returns: Float[Array, "B K ..."]) -> Float[Array, "B K ..."]:
    """The mean over the other samples (Kool et al. 2019)."""
    return (returns.sum(axis=1, keepdims=True) - returns) / (returns.shape[1] - 1)


def create_regressor(features: int) -> Regressor:
    return {"weights": jnp.zeros(features), "positions": jnp.zeros(_POSITIONS), "bias": jnp.zeros(())}


def regress(regressor: Regressor, features: Float[Array, "B K T D"]) -> Float[Array, "B K T"]:
    """Linear in the direction of the state from which a token is drawn. No gradient reaches the model."""
    features = jax.lax.stop_gradient(features).astype(regressor["weights"].dtype)
    directions = features / jnp.maximum(jnp.linalg.norm(features, axis=-1, keepdims=True), 1e-6)
    positions = jnp.minimum(jnp.arange(features.shape[2]), _POSITIONS - 1)
    return directions @ regressor["weights"] + regressor["positions"][positions] + regressor["bias"]


def regression_error(errors: Float[Array, "B K T"], mask: Bool[Array, "B K T"]) -> Float[Array, ""]:
    """Half the squared error, averaged over each example's tokens and summed over examples."""
    return (jnp.where(mask, errors**2 / 2, 0).sum(axis=(1, 2)) / jnp.maximum(mask.sum(axis=(1, 2)), 1)).sum()


def improve(regressor: Regressor, gradient: Regressor) -> Regressor:
    return jax.tree.map(lambda value, slope: value - _REGRESSOR_RATE * slope, regressor, gradient)

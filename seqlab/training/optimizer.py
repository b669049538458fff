"""The update rule, its schedule, and the running average of the weights."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Int, PyTree

from seqlab.config.schema import TrainConfig


def learning_rate(config: TrainConfig) -> optax.Schedule:
    """The rate for the update that follows `count` earlier ones."""
    peak, warmup = config.learning_rate, config.warmup_steps
    remaining = max(1, config.steps - warmup)
    after_warmup = {
        "constant": optax.constant_schedule(peak),
        "inverse_sqrt": lambda count: peak * jnp.sqrt(max(1, warmup) / (max(1, warmup) + jnp.maximum(count, 0))),
        "linear": optax.linear_schedule(peak, 0, remaining),
        "cosine": optax.cosine_decay_schedule(peak, remaining),
    }[config.schedule]
    return optax.join_schedules([lambda count: peak * (count + 1) / (warmup + 1), after_warmup], [warmup])


def create_optimizer(
    config: TrainConfig, rate: optax.Schedule, trains: Callable[[str], bool]
) -> optax.GradientTransformation:
    """Parameters whose path `trains` rejects get no update, no decay and no optimiser state."""
    direction = {
        **{"adamw": optax.scale_by_adam(b2=0.98), "adagrad": optax.scale_by_rss()},
        **{"sgd": optax.identity(), "nesterov": optax.trace(0.99, nesterov=True)},
    }
    trained = optax.chain(
        optax.clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity(),
        direction[config.optimizer],
        optax.add_decayed_weights(config.weight_decay, lambda params: jax.tree.map(lambda x: x.ndim > 1, params)),
        optax.scale_by_learning_rate(rate),
    )

    def label(path: jax.tree_util.KeyPath, _: Array) -> str:
        return "trained" if trains(jax.tree_util.keystr(path, simple=True, separator="/")) else "frozen"

    return optax.partition(
        {"trained": trained, "frozen": optax.set_to_zero()}, lambda params: jax.tree.map_with_path(label, params)
    )


def update_average(average: PyTree, params: PyTree, updates: Int[Array, ""], share: float) -> PyTree:
    """Polynomial-decay averaging (Shamir and Zhang 2013): update t weighs about t^(1/share − 1).

    The window grows with the run and does not depend on its planned length, so a run can be stopped or extended at
    any step. With a constant rate, it does the job of a decay to zero.
    """
    if not share:
        return params
    rate = 1 / (1 + share * (updates - 1))
    return jax.tree.map(lambda old, new: old + rate.astype(old.dtype) * (new - old), average, params)

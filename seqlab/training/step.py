"""One update: ask the loss for its estimate, sum over micro-batches and devices, divide once, apply."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Int, PyTree

from seqlab.config.schema import TrainConfig
from seqlab.contracts.batch import Batch
from seqlab.contracts.keys import example_keys
from seqlab.contracts.loss import Estimate, Loss, LossState, Mean
from seqlab.contracts.model import Model
from seqlab.training.devices import distribute, split_rows
from seqlab.training.optimizer import create_optimizer, learning_rate, update_average


class TrainState(NamedTuple):
    step: Int[Array, ""]  # updates made so far
    params: PyTree
    average: PyTree  # of the parameters; these are validated and decoded
    optimizer: optax.OptState
    loss: LossState
    seed: Int[Array, ""]  # an input, so that all seeds share one compiled program


class Learner:
    """`learner.update(state, batch)` is the compiled step. It consumes `state`; it returns the next, and statistics.

    `update_several` is the same for several runs, which are along the first axis of the state and the second of the
    batch.
    """

    def __init__(self, model: Model, loss: Loss, config: TrainConfig, seed: int, devices: Sequence[Any]) -> None:
        self.model, self.loss, self._config, self._seed = model, loss, config, seed
        self._optimizer = create_optimizer(config, self.rate, self.trains)
        self.update = distribute(self._update, devices)
        self.update_several = distribute(self._update_several, devices)

    def rate(self, step: Any) -> Any:
        return learning_rate(self._config)(step) * self.loss.rate_share(step)

    def trains(self, path: str) -> bool:
        return self.loss.trains(path) and not path.startswith(self.model.module.frozen)

    def initial_state(self, batch: Batch) -> TrainState:
        def create(model: Model, batch: Batch, seed: Int[Array, ""]) -> TrainState:
            own, params = self.loss.init(model, batch, jax.random.fold_in(jax.random.key(seed), 1)), model.params
            return TrainState(jnp.int32(0), params, params, self._optimizer.init(params), own, seed)

        # Under jit every leaf gets a buffer of its own, which donation needs.
        return jax.jit(create)(self.model, batch, jnp.int32(self._seed))

    def _update_several(
        self, states: TrainState, batches: Batch, sum_over_devices: Callable[[PyTree], PyTree]
    ) -> tuple[TrainState, dict[str, Mean]]:
        return jax.vmap(lambda state, batch: self._update(state, batch, sum_over_devices), (0, 1))(states, batches)

    def _update(
        self, state: TrainState, batch: Batch, sum_over_devices: Callable[[PyTree], PyTree]
    ) -> tuple[TrainState, dict[str, Mean]]:
        estimate = sum_over_devices(self._accumulate(state, batch))
        weight = jnp.where(estimate.weight > 0, estimate.weight, 1)
        gradient, feedback = jax.tree.map(lambda x: x / weight.astype(x.dtype), (estimate.gradient, estimate.feedback))
        changes, optimizer = self._optimizer.update(gradient, state.optimizer, state.params)
        params = optax.apply_updates(state.params, changes)
        average = update_average(state.average, params, state.step + 1, self._config.average)
        own = self.loss.update(state.loss, feedback, state.step)
        statistics = {**estimate.statistics, "gradient_norm": Mean.of(optax.tree.norm(gradient), jnp.array(True))}
        return TrainState(state.step + 1, params, average, optimizer, own, state.seed), statistics

    def _accumulate(self, state: TrainState, batch: Batch) -> Estimate:
        key = jax.random.fold_in(jax.random.fold_in(jax.random.key(state.seed), 2), state.step)

        def estimate(part: Batch) -> Estimate:
            model = self.model.with_params(state.params)
            return self.loss.estimate(model, state.loss, part, example_keys(key, part.ids), state.step)

        if self._config.accumulate == 1:
            return estimate(batch)
        parts = split_rows(batch, self._config.accumulate)
        zeros = optax.tree.zeros_like(jax.eval_shape(estimate, jax.tree.map(lambda x: x[0], parts)))
        return jax.lax.scan(lambda total, part: (optax.tree.add(total, estimate(part)), None), zeros, parts)[0]

"""The training loop. Runs that differ only in their seed make their updates together."""

import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from seqlab.config.schema import TrainConfig
from seqlab.contracts.loss import Mean
from seqlab.training import hosts
from seqlab.training.trainee import Trainee

_STEPS_AHEAD = 4  # that the host may dispatch before it waits; enough to keep a device busy
_STEPS_BETWEEN_ASKING = 10  # whether any of several hosts was told to stop, which makes all wait for each other


class _Pause(NamedTuple):
    """What is due after an update. The first is true if any other is."""

    log: bool
    save: bool
    validate: bool
    stop: bool


def run(trainees: Sequence[Trainee], interrupted: threading.Event) -> None:
    for trainee in trainees:
        if trainee.setup.config.choices.init_from and trainee.progress.best_step is None:
            trainee.record(validating=True)  # the starting weights are the best until something beats them
    while left := [trainee for trainee in trainees if not trainee.finished]:
        # Some may have stopped early, or have been saved just before a kill.
        step = min(trainee.progress.step for trainee in left)
        group = [trainee for trainee in left if trainee.progress.step == step]
        pause = _stretch(group, interrupted)
        for trainee in group if pause.save else ():
            trainee.record(pause.validate)
        if pause.stop:
            return


def _stretch(group: Sequence[Trainee], interrupted: threading.Event) -> _Pause:
    """Updates up to the next row of the log, and writes that."""
    setup, step, alone = group[0].setup, group[0].progress.step, len(group) == 1
    state = group[0].state if alone else _stack([trainee.state for trainee in group])
    pending: list[dict[str, Mean]] = []  # still on the device
    tokens, started, pause = 0, time.perf_counter(), _Pause(False, False, False, False)
    while not pause.log:
        name, own_step = setup.turn(step)
        batches, learner = [one.setup.strands[name].batches[own_step] for one in group], setup.strands[name].learner
        if alone:
            state, statistics = learner.update(state, batches[0])
        else:
            state, statistics = learner.update_several(state, jax.tree.map(lambda *x: np.stack(x, 1), *batches))
        pending.append({**statistics, f"{name}/loss": statistics["loss"]} if name else statistics)
        if len(pending) > _STEPS_AHEAD:
            jax.block_until_ready(pending[-_STEPS_AHEAD])
        step, tokens = step + 1, tokens + sum(batch.size for batch in batches)
        for logs in filter(None, (trainee.logs for trainee in group)):
            logs.advance(step)
        pause = _due(setup.config.train, step, interrupted)
    pending = jax.device_get(pending)
    speed = round(sum(hosts.gather(tokens)) / len(group) / (time.perf_counter() - started))
    for index, trainee in enumerate(group):
        trainee.state, trainee.progress.step = state if alone else _take(state, index), step
        trainee.log(pending if alone else jax.tree.map(lambda x: x[index], pending), speed)  # noqa: B023
    return pause


def _due(train: TrainConfig, step: int, interrupted: threading.Event) -> _Pause:
    asking = hosts.share()[1] == 1 or step % _STEPS_BETWEEN_ASKING == 0
    stop = asking and any(hosts.gather(interrupted.is_set()))
    validate = step % train.validate_every == 0 or step == train.steps
    save = validate or stop or step % train.checkpoint_every == 0
    return _Pause(save or step % train.log_every == 0, save, validate, stop)


@jax.jit
def _stack(trees: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *x: jnp.stack(x), *trees)


@jax.jit
def _take(tree: PyTree, index: int) -> PyTree:
    return jax.tree.map(lambda x: x[index], tree)

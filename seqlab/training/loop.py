"""The training loop: update, and now and then log, validate and save."""

import math
import threading
import time
from typing import Any

import jax

from seqlab.config.schema import TrainConfig
from seqlab.contracts.loss import Mean
from seqlab.decoding.search import Member
from seqlab.errors import UserError
from seqlab.metrics.scoring import create_metric
from seqlab.report.console import say
from seqlab.training import hosts
from seqlab.training.checkpoints import Checkpoints, Progress
from seqlab.training.collapse import collapse_signs
from seqlab.training.devices import on_one_device
from seqlab.training.logs import Logs
from seqlab.training.problem import rule_at
from seqlab.training.setup import Setup
from seqlab.training.step import TrainState

_STEPS_AHEAD = 4  # that the host may dispatch before it waits; enough to keep a device busy
_STEPS_BETWEEN_ASKING = 10  # whether any of several hosts was told to stop, which makes all wait for each other


class Loop:
    def __init__(
        self, setup: Setup, state: TrainState, progress: Progress, checkpoints: Checkpoints, logs: Logs | None
    ) -> None:
        """Only the first host has `logs`."""
        self._setup, self._config, self._checkpoints, self._logs = setup, setup.config, checkpoints, logs
        self._state, self._progress = state, progress
        self._pending: list[dict[str, Mean]] = []  # statistics since the last row of the log, still on the device
        self._tokens, self._seconds = 0, 0.0

    def run(self, interrupted: threading.Event) -> None:
        train, progress = self._config.train, self._progress
        if self._config.choices.init_from and progress.best_step is None:
            # The starting weights are the best until something beats them.
            self._record(validating=True)
        while not is_finished(self._config.train, progress):
            self._update()
            asking = hosts.share()[1] == 1 or progress.step % _STEPS_BETWEEN_ASKING == 0
            stopping = asking and any(hosts.gather(interrupted.is_set()))
            validating = progress.step % train.validate_every == 0 or progress.step == train.steps
            saving = validating or stopping or progress.step % train.checkpoint_every == 0
            if saving or progress.step % train.log_every == 0:
                self._log()
            if saving:
                self._record(validating)
            if stopping:
                return

    def _record(self, validating: bool) -> None:
        """Every host learns the result, by which all stop early at the same step."""

        def record() -> dict[str, Any]:
            if validating:
                self._validate()
            self._checkpoints.save(self._state, self._progress)
            return vars(self._progress)

        vars(self._progress).update(hosts.together(record, leader_only=True))

    def _update(self) -> None:
        started = time.perf_counter()
        name, own_step = self._setup.turn(self._progress.step)
        strand = self._setup.strands[name]
        batch = strand.batches[own_step]
        self._state, statistics = strand.learner.update(self._state, batch)
        self._pending.append({**statistics, f"{name}/loss": statistics["loss"]} if name else statistics)
        if len(self._pending) > _STEPS_AHEAD:
            jax.block_until_ready(self._pending[-_STEPS_AHEAD])
        self._progress.step += 1
        self._tokens += batch.size
        self._seconds += time.perf_counter() - started
        if self._logs:
            self._logs.advance(self._progress.step)

    def _log(self) -> None:
        started, step = time.perf_counter(), self._progress.step
        sums: dict[str, tuple[float, float]] = {}
        for name, (total, size) in (item for row in jax.device_get(self._pending) for item in row.items()):
            before = sums.get(name, (0.0, 0.0))
            sums[name] = before[0] + float(total), before[1] + float(size)
        means = {name: total / size for name, (total, size) in sums.items() if size}
        if not all(math.isfinite(means[name]) for name in ("loss", "gradient_norm")):
            raise UserError(
                f"The loss or its gradient is not finite by step {step}; no checkpoint was replaced. "
                "Train again with a lower --train.learning_rate."
            )
        self._progress.loss = means.pop("loss")
        rate = float(self._setup.first.learner.rate(step - 1))
        speed = round(sum(hosts.gather(self._tokens)) / (self._seconds + time.perf_counter() - started))
        if self._logs:
            row = {"loss": self._progress.loss, **means, "learning_rate": rate, "tokens_per_second": speed}
            self._logs.write(step, "train", row)
        self._pending, self._tokens, self._seconds = [], 0, 0.0

    def _validate(self) -> None:
        config, progress = self._config, self._progress
        assert self._logs
        scores = self._scores()
        name = config.choices.metric[0]
        sign = 1 if create_metric(name, config.score).higher_is_better else -1
        if progress.best_score is None or sign * scores[name] > sign * progress.best_score:
            progress.best_step, progress.best_score, progress.validations_since_best = progress.step, scores[name], 0
        elif progress.step % config.train.validate_every == 0:
            progress.validations_since_best += 1
        self._logs.write(progress.step, "valid", scores, "best" if progress.best_step == progress.step else "")
        # A loss with a rule of its own starts from weights that do not suit it yet, which is no collapse.
        since = max(progress.best_step or 0, rule_at(config, 0) != rule_at(config, 1))
        if signs := collapse_signs(self._logs.history(), since, name, sign > 0):
            say(
                f"Training has collapsed: {', '.join(signs)}. The best checkpoint is still step {progress.best_step}. "
                "Try a lower --train.learning_rate."
            )

    def _scores(self) -> dict[str, Any]:
        config, setup = self._config, self._setup
        params, weights = on_one_device((self._state.average, self._state.loss.get("decoding")))
        rule = rule_at(config, self._progress.step)
        scores = {
            name: strand.problem.validate(Member(strand.learner.model.with_params(params), weights, rule))
            for name, strand in setup.strands.items()
        }
        return setup.problems.summarise(scores)


def is_finished(config: TrainConfig, progress: Progress) -> bool:
    return progress.step >= config.steps or 0 < config.patience <= progress.validations_since_best

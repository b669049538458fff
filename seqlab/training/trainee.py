"""What happens to a run between stretches of updates: it is logged, validated and saved."""

import math
from typing import Any

from seqlab.config.schema import TrainConfig
from seqlab.contracts.loss import Mean
from seqlab.decoding.search import Member
from seqlab.errors import Diverged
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


class Trainee:
    def __init__(
        self, setup: Setup, state: TrainState, progress: Progress, checkpoints: Checkpoints, logs: Logs | None
    ) -> None:
        """Only the first host has `logs`."""
        self.setup, self._config, self._checkpoints, self.logs = setup, setup.config, checkpoints, logs
        self.state, self.progress = state, progress

    @property
    def finished(self) -> bool:
        return is_finished(self._config.train, self.progress)

    def record(self, validating: bool) -> None:
        """Every host learns the result, by which all stop early at the same step."""

        def record() -> dict[str, Any]:
            if validating:
                self._validate()
            self._checkpoints.save(self.state, self.progress)
            return vars(self.progress)

        vars(self.progress).update(hosts.together(record, leader_only=True))

    def log(self, statistics: list[dict[str, Mean]], tokens_per_second: int) -> None:
        """Of the updates since the last row."""
        step = self.progress.step
        sums: dict[str, tuple[float, float]] = {}
        for name, (total, size) in (item for row in statistics for item in row.items()):
            before = sums.get(name, (0.0, 0.0))
            sums[name] = before[0] + float(total), before[1] + float(size)
        means = {name: total / size for name, (total, size) in sums.items() if size}
        if not all(math.isfinite(means[name]) for name in ("loss", "gradient_norm")):
            raise Diverged(
                f"The loss or its gradient is not finite by step {step}; no checkpoint was replaced. "
                "Train again with a lower --train.learning_rate."
            )
        self.progress.loss = means.pop("loss")
        rate = float(self.setup.first.learner.rate(step - 1))
        if self.logs:
            row = {"loss": self.progress.loss, **means, "learning_rate": rate, "tokens_per_second": tokens_per_second}
            self.logs.write(step, "train", row)

    def _validate(self) -> None:
        config, progress = self._config, self.progress
        assert self.logs
        scores = self._scores()
        name = config.choices.metric[0]
        sign = 1 if create_metric(name, config.score).higher_is_better else -1
        if progress.best_score is None or sign * scores[name] > sign * progress.best_score:
            progress.best_step, progress.best_score, progress.validations_since_best = progress.step, scores[name], 0
        elif progress.step % config.train.validate_every == 0:
            progress.validations_since_best += 1
        self.logs.write(progress.step, "valid", scores, "best" if progress.best_step == progress.step else "")
        # A loss with a rule of its own starts from weights that do not suit it yet, which is no collapse.
        since = max(progress.best_step or 0, rule_at(config, 0) != rule_at(config, 1))
        if signs := collapse_signs(self.logs.history(), since, name, sign > 0):
            say(
                f"Training has collapsed: {', '.join(signs)}. The best checkpoint is still step {progress.best_step}. "
                "Try a lower --train.learning_rate."
            )

    def _scores(self) -> dict[str, Any]:
        config, setup = self._config, self.setup
        params, weights = on_one_device((self.state.average, self.state.loss.get("decoding")))
        rule = rule_at(config, self.progress.step)
        scores = {
            name: strand.problem.validate(Member(strand.learner.model.with_params(params), weights, rule))
            for name, strand in setup.strands.items()
        }
        return setup.problems.summarise(scores)


def is_finished(config: TrainConfig, progress: Progress) -> bool:
    return progress.step >= config.steps or 0 < config.patience <= progress.validations_since_best

"""Prepares a task that predicts pictures, sound or video, and validates by likelihood."""

from pathlib import Path
from typing import Any

from seqlab.config.schema import Config
from seqlab.contracts.model import Architecture
from seqlab.contracts.signal import Signal
from seqlab.data.signals.corpus import Pieces
from seqlab.data.tasks.signal import SignalTask, load_signal, save_signal
from seqlab.decoding.density import likelihoods, pieces_of
from seqlab.decoding.search import Member
from seqlab.metrics.scoring import score


class SignalProblem:
    unit = "pieces"

    def __init__(self, task: SignalTask, config: Config, origin: Path | None) -> None:
        self._config, self._train = config, task.signals(config.data, "train", load_signal(origin) if origin else None)
        self.interface = self._train.signal
        self.validation = task.signals(config.data, "valid", self.interface)

    def items(self, module: Architecture) -> Pieces:
        return pieces_of(self._train, module, self._config)

    def fingerprint(self) -> str:
        return self._train.fingerprint()

    def loss_context(self) -> Signal:
        return self.interface

    def validate(self, member: Member) -> dict[str, Any]:
        outputs = {"likelihoods": likelihoods(member.model, self.validation, self._config)}
        return score(outputs, (), self._config.choices.metric, self._config.score)

    def save(self, workdir: Path) -> None:
        save_signal(self.interface, workdir)

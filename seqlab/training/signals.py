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
from seqlab.training.problem import Alone, Fingerprints


class SignalProblem(Alone):
    unit = "pieces"

    def __init__(self, task: SignalTask, config: Config, origin: Path | None) -> None:
        self.config, self._train = config, task.signals(config.data, "train", load_signal(origin) if origin else None)
        self.interface = self._train.signal
        self.validation = task.signals(config.data, "valid", self.interface)

    def items(self, module: Architecture) -> Pieces:
        return pieces_of(self._train, module, self.config)

    def fingerprints(self) -> Fingerprints:
        return Fingerprints(self._train.fingerprint(), self.validation.fingerprint())

    def loss_context(self) -> Signal:
        return self.interface

    def validate(self, member: Member) -> dict[str, Any]:
        outputs = {"likelihoods": likelihoods(member.model, self.validation, self.config)}
        return score(outputs, (), self.config.choices.metric, self.config.score)

    def save(self, workdir: Path) -> None:
        save_signal(self.interface, workdir)

"""Prepares --task=multitask: a text problem for each part, over one vocabulary."""

import contextlib
import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from seqlab.config.mix import read_mix, require_trained
from seqlab.config.resolve import component
from seqlab.config.schema import Config
from seqlab.contracts.task import Task
from seqlab.data.mix import Mix
from seqlab.errors import UserError
from seqlab.metrics.overall import combine
from seqlab.training.problem import Fingerprints, Problem, check_metrics
from seqlab.training.text import TextProblem, read_split


class MixProblem:
    def __init__(self, task: Task, config: Config, origin: Path | None) -> None:
        self._parts, train, valid = read_mix(config), {}, {}
        configs = {}
        for part in self._parts:
            with _inside(part.name):
                configs[part.name] = own = part.config(config)
                check_metrics(own, kind := component("task", own.choices.task)())
                train[part.name], valid[part.name] = (read_split(kind, own, split) for split in ("train", "valid"))
        self._mix = mix = Mix.load(config, origin) if origin else Mix.learn(self._parts, config, train)
        self._problems = {}
        for part in self._parts:
            if origin:
                require_trained(part, mix.parts, origin)
            with _inside(name := part.name):
                self._problems[name] = TextProblem(configs[name], mix.codecs[name], train[name], valid[name])
            mix.parts[name], mix.codecs[name] = part, self._problems[name].codec

    def parts(self) -> dict[str, tuple[Problem, int]]:
        return {part.name: (self._problems[part.name], part.weight) for part in self._parts}

    def summarise(self, scores: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
        return combine({name: (self._problems[name].config, own) for name, own in scores.items()})

    def fingerprints(self) -> Fingerprints:
        """They cover the order of the batches too."""
        own = [(part, self._problems[part.name].fingerprints()) for part in self._parts]
        training = [(part.name, part.weight, part.settings["train.batch_tokens"], of.training) for part, of in own]
        both = training, [of.validation for _, of in own]
        return Fingerprints(*(hashlib.sha256(repr(facts).encode()).hexdigest() for facts in both))

    def save(self, workdir: Path) -> None:
        self._mix.save(workdir)


@contextlib.contextmanager
def _inside(name: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"[{name}]: {error}") from None

"""A run of --task=multitask. Each of its parts is a run of that part's task, on the same weights."""

import functools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from seqlab import registry
from seqlab.config.mix import FOR_EACH_PART, read_mix
from seqlab.config.options import Settings
from seqlab.config.resolve import for_trained_run, matches
from seqlab.config.schema import Config
from seqlab.contracts.task import Example
from seqlab.data.codec import Codec
from seqlab.data.inputs import MediaInput
from seqlab.data.mix import Mix
from seqlab.errors import UserError, did_you_mean
from seqlab.metrics.overall import combine
from seqlab.runs import Run
from seqlab.runs.text import TextRun
from seqlab.training.text import read_split


def _whole(given: Settings, workdir: Path) -> Config:
    """Whether a search flag has an effect is for each part to say."""
    own = {name: x for name, x in given.items() if name in registry.BY_FLAG or not matches(name, FOR_EACH_PART)}
    return for_trained_run(own, workdir)


class PartRun(TextRun):
    def __init__(self, workdir: Path, checkpoint: str, given: Settings, mix: Mix, name: str, alone: bool) -> None:
        self._mix, self.name, self._alone = mix, name, alone
        super().__init__(workdir, checkpoint, given)

    def examples(self, split: str) -> list[Example]:
        """From the mix's file as it is now, so that data may move."""
        whole = _whole({**self._given, "data.parts": self.name}, self.workdir)
        return list(read_split(self.task, read_mix(whole)[0].config(whole), split))

    def file_name(self, name: str, content: bytes, *notes: str) -> str:
        return super().file_name(f"{self.name}-{name}", content, *notes)

    def _configure(self, given: Settings) -> Config:
        return self._mix.parts[self.name].config(_whole(given, self.workdir), given, self._alone)

    def _load_codec(self) -> Codec:
        return self._mix.codecs[self.name]


class MixRun(Run):
    def __init__(self, workdir: Path, checkpoint: str, given: Settings) -> None:
        super().__init__(workdir, checkpoint, given)
        self._mix = Mix.load(self.config, workdir)
        self.names = list(self._mix.parts)
        self._part = functools.cache(functools.partial(PartRun, workdir, checkpoint, given, self._mix))

    def select(self, to: str, inputs: Path | None = None) -> Any:
        """`to` is a part's name or a command. Of the parts with one command, the kind of `inputs` picks one."""
        if not to:
            return self
        parts = self._mix.parts
        found = sorted((name for name in parts if to in (name, parts[name].command)), key=lambda name: name != to)
        if not found:
            self.ask_for_part(f"{self.workdir} has no {to}.{did_you_mean(to, self._choices())}")
        if inputs is not None:
            kind = self._kind_of(inputs)
            suited = [name for name in found if kind == self._medium_kind(name)]
            if kind and not suited:
                raise UserError(f"No part of {self.workdir} has learned --to={to} from {kind}.")
            found = suited or found  # then it is a list of paths
        if found[0] != to and len(found) > 1 and (inputs is None or len({*map(self._medium_kind, found)}) > 1):
            raise UserError(f"--to={to} could mean {' or '.join(found)}. Name one of them.")
        return self._part(found[0], True)

    def decode(self, lines: Iterable[str], to: str = "", **options: Any) -> list[str]:
        """The best output of the command `to` for each line. All lines are text, or all paths of one kind."""
        lines = lines if isinstance(lines, str | Path) else list(lines)
        # Unlike Path.is_file, this takes a line of any length.
        first = Path(lines[0]) if lines and isinstance(lines, list) and os.path.isfile(lines[0]) else Path("-")  # noqa: PTH113
        return self.select(to or self.ask_for_part(), first).decode(lines, **options)

    def evaluate(
        self, split: str = "test", examples: Any = None, output: Path | None = None, **options: Any
    ) -> dict[str, Any]:
        """Every part that was trained. Each score is under "part/metric"."""
        if examples is not None or output:
            self.ask_for_part()
        scores = {run.name: (run.config, run.evaluate(split, **options)) for run in self.parts()}
        count = sum(own["examples"] for _, own in scores.values())
        return {**combine(scores), "step": self.step, "examples": count, "hypotheses": str(self.workdir / "hypotheses")}

    def parts(self) -> list[PartRun]:
        """Those that this run trained."""
        return [self._part(name, False) for name in self.config.flags()["data.parts"] or self.names]

    def metric_names(self) -> Sequence[str]:
        return [*(f"{run.name}/{metric}" for run in self.parts() for metric in run.metric_names()), "overall"]

    def examples(self, split: str) -> NoReturn:
        self.ask_for_part()

    def read(self, inputs: Path, references: Sequence[Path]) -> NoReturn:
        self.ask_for_part()

    def ask_for_part(self, problem: str = "--to is missing.") -> NoReturn:
        raise UserError(f"{problem} The choices: {', '.join(self._choices())}.")

    def _configure(self, given: Settings) -> Config:
        return _whole(given, self.workdir)

    def _choices(self) -> list[str]:
        return list(dict.fromkeys([*(part.command for part in self._mix.parts.values()), *self.names]))

    def _medium_kind(self, name: str) -> str:
        codec = self._mix.codecs[name]
        return codec.task.input if isinstance(codec.source, MediaInput) else ""

    def _kind_of(self, inputs: Path) -> str:
        """Blank for text."""
        suffixes = {path.suffix.lower() for path in (inputs.iterdir() if inputs.is_dir() else [inputs])}
        media = ((codec.task.input, codec.source) for codec in self._mix.codecs.values())
        return next(
            (kind for kind, one in media if isinstance(one, MediaInput) and suffixes & {*one.medium.suffixes}), ""
        )

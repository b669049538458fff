"""The flags that belong to one call of a command, and are not saved with a run."""

from dataclasses import dataclass
from typing import Literal

from seqlab.config.options import option


@dataclass(frozen=True)
class TrainArguments:
    workdir: str = option("", "The run's folder. If it holds a run, training resumes.")
    config: str = option("", "A saved config.json, which other flags override.")
    devices: int = option(0, "How many devices to use; 0 for all. A CPU simulates them.", at_least=0, at_most=256)


@dataclass(frozen=True)
class CheckpointArguments:
    checkpoint: Literal["best", "last"] = option("best", "Which weights to use.")


@dataclass(frozen=True)
class CompareArguments(CheckpointArguments):
    split: Literal["train", "valid", "test"] = option("test", "Which part of the run's data to score.")


@dataclass(frozen=True)
class EvaluateArguments(CompareArguments):
    workdir: str = option("", "The run's folder.")
    input: str = option("", "A file of sources, to score in place of a split.")
    references: tuple[str, ...] = option((), "The files of references for --input.")
    output: str = option("", "Where to save the hypotheses, in place of the run's folder.")


@dataclass(frozen=True)
class DecodeArguments(CheckpointArguments):
    workdir: str = option("", "The run's folder.")
    input: str = option("-", "A file with one input a line, or - for stdin.")


@dataclass(frozen=True)
class ScoreArguments:
    hypotheses: str = option("", "A file with one output a line.")
    references: tuple[str, ...] = option((), "One or more files with as many lines.")


@dataclass(frozen=True)
class NoArguments:
    pass

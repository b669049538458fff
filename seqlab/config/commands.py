"""The flags that belong to one call of a command, and are not saved with a run."""

from dataclasses import dataclass
from typing import Literal, get_args

from seqlab.config.options import option

Scale = Literal["smoke", "demo", "cpu", "gpu", "paper"]
SCALES = get_args(Scale)


@dataclass(frozen=True)
class TrainArguments:
    workdir: str = option("", "The run's folder. If it holds a run, training resumes.")
    config: str = option("", "A saved config.json, which other flags override.")
    seeds: tuple[str, ...] = option((), "Train these seeds together, each as a run in the folder seed-N of --workdir.")
    devices: int = option(
        0, "How many devices to use on each host; 0 for all. A CPU simulates them.", at_least=0, at_most=256
    )
    coordinator: str = option("", "For several hosts: HOST:PORT of host 0, or auto to let JAX find the cluster.")
    hosts: int = option(0, "How many processes train together. 1 trains alone, even under SLURM.", at_least=0)
    host: int = option(0, "This process's number, from 0.", at_least=0)


@dataclass(frozen=True)
class CheckpointArguments:
    checkpoint: Literal["best", "last"] = option("best", "Which weights to use.")


@dataclass(frozen=True)
class PartArguments(CheckpointArguments):
    to: str = option("", "For a run of --task=multitask: the command that picks the output, or a part's name.")


@dataclass(frozen=True)
class LoadArguments(PartArguments):
    ensemble: tuple[str, ...] = option((), "Other runs with the same vocabulary, whose probabilities are averaged in.")
    lm: str = option("", "A run of --task=lm to join the beam search, as --decode.lm_mode says.")


@dataclass(frozen=True)
class CompareArguments(PartArguments):
    split: Literal["train", "valid", "test"] = option("test", "Which part of the run's data to score.")


@dataclass(frozen=True)
class EvaluateArguments(CompareArguments, LoadArguments):
    workdir: str = option("", "The run's folder.")
    input: str = option("", "A file of sources, or pictures, sounds or clips, to score in place of a split.")
    references: tuple[str, ...] = option((), "The files of references for --input.")
    output: str = option("", "Where to save the hypotheses, in place of the run's folder.")


@dataclass(frozen=True)
class DecodeArguments(LoadArguments):
    workdir: str = option("", "The run's folder.")
    input: str = option("-", "A file with one input a line, or - for stdin; or a media file, or a folder of them.")
    references: tuple[str, ...] = option((), "Files of references: show a table of each n-best list, with its errors.")
    force: str = option("", "A file of outputs: write the log-probability of each, in place of searching.")
    attention: str = option("", "A folder for pictures of the attention behind each line's output.")


@dataclass(frozen=True)
class SampleArguments(PartArguments):
    workdir: str = option("", "The run's folder.")
    count: int = option(10, "How many to draw: in all, or for each class, embedding or input.", at_least=1)
    output: str = option("", "A folder to save them in. By default text goes to stdout, and the rest into the run.")
    input: str = option("", "A picture to complete, or a sound or a clip to continue; or a folder of them.")
    keep: float = option(0.5, "The share of a picture's rows that its completions keep.", at_least=0, at_most=1)
    pixel: tuple[str, ...] = option((), "ROW,COLUMN: also plot the softmax of this pixel, in the first picture.")
    label: str = option("", "The class to draw, in place of each in turn.")
    speaker: str = option("", "The speaker to draw, in place of each in turn.")
    embeddings: str = option("", "A .npy file of vectors, for a model that is conditioned on them.")
    seconds: float = option(0.0, "Of sound to draw; 0 for one second.", at_least=0, at_most=600)


@dataclass(frozen=True)
class DiagnoseArguments(CheckpointArguments):
    workdir: str = option("", "The run's folder.")
    output: str = option("", "A folder for the figures and the plot, in place of the run's own.")
    draws: int = option(16, "Gradients to draw for each measure of variance.", at_least=2)


@dataclass(frozen=True)
class ScoreArguments:
    hypotheses: str = option("", "A file with one output a line.")
    references: tuple[str, ...] = option((), "One or more files with as many lines.")


@dataclass(frozen=True)
class TableArguments:
    name: str = option("", "A table that `seqlab list` shows, or a TOML file of your own.")
    scale: Scale = option("cpu", "smoke only tries the machinery, and paper has the published sizes and data.")
    workdir: str = option("", "A folder for the runs and the reports. What it already holds is not done again.")
    data__root: str = option("", "The folder that holds the corpora; by default this one, or that of your own file.")
    rows: tuple[str, ...] = option((), "Do only these rows, and those that they start from.")
    columns: tuple[str, ...] = option((), "Do only these columns.")
    seeds: tuple[str, ...] = option((), "Do only these seeds, which count from 0.")
    split: Literal["valid", "test"] = option("test", "What to score. Use valid while you work on a table.")
    devices: int = option(0, "How many devices each run trains on; 0 for all.", at_least=0, at_most=256)
    plan: bool = option(False, "Show the plan, and stop.")


@dataclass(frozen=True)
class NoArguments:
    pass

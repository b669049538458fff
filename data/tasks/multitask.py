"""Several tasks at once, over one vocabulary. A TOML file names them: see `seqlab.config.mix`."""

from dataclasses import dataclass
from typing import ClassVar

from seqlab.config.options import Settings, option
from seqlab.config.schema import DataConfig
from seqlab.contracts.task import Task


@dataclass(frozen=True)
class MultitaskConfig(DataConfig):
    path: str = option("", "A TOML file with a table of flags for each part.")
    parts: tuple[str, ...] = option((), "Use only these parts of it.")


class Multitask(Task):
    input = "several"
    output = "mix"
    data_config = MultitaskConfig
    defaults: ClassVar[Settings] = {
        **{"model": "multimodel", "metric": ("overall",), "train.batch_tokens": 1000, "train.buckets": 3},
        **{"train.steps": 9000, "train.validate_every": 3000, "train.log_every": 300},
    }
    # These are set for each part.
    unused = ("reward", "data.source", "data.target", "data.source_vocab", "data.prefix", "data.max_length")

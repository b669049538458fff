"""A text to its summary, from parallel files or tensorflow-datasets."""

import dataclasses
from typing import ClassVar

from seqlab.config.options import Settings
from seqlab.config.schema import DataConfig
from seqlab.contracts.task import Task
from seqlab.data.parallel import Streamed, read_parallel


class Summarization(Task):
    defaults: ClassVar[Settings] = {
        **{"model": "transformer", "reward": "rouge2", "metric": ("rouge2", "rouge1", "rougeL")},
        **{"train.validate_every": 1000, "train.checkpoint_every": 1000, "decode.reward": "rouge2"},
    }

    def read(self, config: DataConfig, split: str) -> Streamed:
        source, target = ("document", "summary") if config.path.startswith("tfds:") else ("src", "tgt")
        sides = dataclasses.replace(config, source=config.source or source, target=config.target or target)
        return read_parallel(sides, split)

"""Text to text, from parallel files."""

from typing import ClassVar

from seqlab.config.options import Settings
from seqlab.config.schema import DataConfig
from seqlab.contracts.task import Task
from seqlab.data.parallel import Streamed, read_parallel


class Translation(Task):
    defaults: ClassVar[Settings] = {"model": "transformer", "reward": "bleu", "metric": ("bleu", "chrf")}

    def read(self, config: DataConfig, split: str) -> Streamed:
        return read_parallel(config, split)

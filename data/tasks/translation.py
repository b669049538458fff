"""Text to text, from parallel files."""

from collections.abc import Mapping
from typing import Any, ClassVar

from seqlab.config.schema import DataConfig
from seqlab.contracts.task import Example, Task
from seqlab.data.parallel import read_parallel


class Translation(Task):
    defaults: ClassVar[Mapping[str, Any]] = {"model": "transformer", "reward": "bleu", "metric": ("bleu", "chrf")}

    def read(self, config: DataConfig, split: str) -> list[Example]:
        return read_parallel(config, split)

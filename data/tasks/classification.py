"""Naming the class of a picture, as a sequence of one label."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from seqlab.config.options import Settings, option
from seqlab.config.schema import Presets
from seqlab.contracts.task import TEXT_SOURCE_FLAGS, Example
from seqlab.data.tasks.captioning import CaptioningConfig, PictureTask
from seqlab.errors import UserError

_SPACE = "␣"  # inside a label, so that it stays one token


@dataclass(frozen=True)
class ClassificationConfig(CaptioningConfig):
    path: str = option("", "A folder of idx files or of [SPLIT/]CLASS/pictures, a manifest, or tfds:NAME.")


class Classification(PictureTask):
    writes = "labels"
    data_config = ClassificationConfig
    defaults: ClassVar[Settings] = {
        **{"model": "multimodel", "reward": "exact", "metric": ("accuracy",), "decode.reward": "exact"},
        **{"data.vocab": "word", "data.vocab_size": 100_000, "data.encoder": "", "data.side": 32},
        **{"decode.constraint": "label", "decode.method": "greedy", "decode.max_length": 2},
        **{"train.batch_tokens": 128, "train.steps": 1500, "train.warmup_steps": 100},
    }
    # A model's size must not limit the classes.
    presets: ClassVar[Mapping[str, Presets]] = {"multimodel": {"paper": {"data.vocab_size": 100_000}}}
    unused = (*TEXT_SOURCE_FLAGS, "data.vocab")

    def read(self, config: ClassificationConfig, split: str) -> list[Example]:
        from seqlab.data.pictures import Pixels
        from seqlab.data.signals import arrays, files

        if arrays.holds_arrays(config.path):
            found = arrays.read_arrays(config.path, split)
            labelled = zip(arrays.as_files(found.values), found.classes, strict=True)
            examples = [Example(str(path), (label,)) for path, label in labelled]
        else:
            examples = [Example(str(e.path), (e.text,)) for e in files.find_split(config.path, Pixels.suffixes, split)]
        for path in (Path(example.source) for example in examples if not any(example.references)):
            raise UserError(f"{config.path}: {path.name} has no class, or several. Name one by a folder or a column.")
        return examples

    def prepare_target(self, text: str) -> str:
        return text.replace(" ", _SPACE)

    def present(self, source: str, written: str) -> str:
        return written.replace(_SPACE, " ")

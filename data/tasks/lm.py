"""Language modelling. Each line is a sequence; an input to `decode` is the start of one."""

from collections.abc import Iterable, Mapping
from typing import ClassVar

from seqlab.config.options import Settings
from seqlab.config.schema import DataConfig, Presets
from seqlab.contracts.task import Example, Task
from seqlab.data.parallel import Streamed, read_sides
from seqlab.data.tasks.speech import Speech, SpeechConfig


class LanguageModelling(Task):
    input = "nothing"
    defaults: ClassVar[Settings] = {
        **{"model": "transformer", "metric": ("perplexity", "bpc"), "loss.label_smoothing": 0.0},
        **{"decode.method": "sample", "decode.constraint": "continuation", "train.steps": 2000},
    }
    presets: ClassVar[Mapping[str, Presets]] = {"bytenet": {"paper": {"model.width": 512}}}
    unused: ClassVar[tuple[str, ...]] = ("data.source", "data.source_vocab", "data.prefix")

    def read(self, config: DataConfig, split: str) -> Iterable[Example]:
        side = config.target or ("text" if config.path.startswith("tfds:") else "txt")
        text = read_sides(config.path, split, target=side)
        return Streamed(lambda: (("", line) for (line,) in text.rows() if line), text.identify)


class SpeechLanguageModelling(LanguageModelling):
    """Of the transcripts of any corpus that --task=speech reads, with the same splits."""

    defaults: ClassVar[Settings] = {**LanguageModelling.defaults, "data.vocab": "char", "data.max_length": 512}
    unused = (*LanguageModelling.unused, "data.target")

    def read(self, config: DataConfig, split: str) -> list[Example]:
        clips = Speech().read(SpeechConfig(config.path), split)
        return [Example("", (text,)) for clip in clips for text in clip.references if text]

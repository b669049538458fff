"""A run's way between text and tokens, which training and decoding share."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from seqlab.config.schema import DataConfig, Vocabularies
from seqlab.contracts.batch import EOS
from seqlab.contracts.task import Example, Task
from seqlab.data import vocabulary
from seqlab.data.ragged import Ragged
from seqlab.data.vocabulary import Vocabulary
from seqlab.files import read_json, write_text

LENGTH_SLACK = 10  # tokens that an output may have beyond its share of the source's length


@dataclasses.dataclass(frozen=True)
class Codec:
    task: Task
    source: Vocabulary
    target: Vocabulary
    length_ratio: float = 2.0  # an output is cut at this many tokens per source token, plus the slack

    @classmethod
    def learn(cls, task: Task, config: DataConfig, examples: Sequence[Example]) -> "Codec":
        sources = [task.prepare_source(example.source) for example in examples]
        targets = [reference for example in examples for reference in example.references]
        if config.source_vocab == "shared":
            shared = vocabulary.create(config.vocab, sources + targets, config.vocab_size)
            return cls(task, shared, shared)
        source = vocabulary.create(config.source_vocab, sources, config.vocab_size)
        return cls(task, source, vocabulary.create(config.vocab, targets, config.vocab_size))

    @classmethod
    def load(cls, task: Task, folder: Path) -> "Codec":
        facts = read_json(folder / "codec.json")
        target = vocabulary.load(folder / "target")
        source = target if facts["shared"] else vocabulary.load(folder / "source")
        return cls(task, source, target, facts["length_ratio"])

    def save(self, folder: Path) -> None:
        self.target.save(folder / "target")
        if not self.sizes.shared:
            self.source.save(folder / "source")
        write_text(folder / "codec.json", json.dumps({"shared": self.sizes.shared, "length_ratio": self.length_ratio}))

    def fitted_to(self, source_lengths: np.ndarray, target_lengths: np.ndarray) -> "Codec":
        """Leaves room for twice the usual output, and for all but the oddest training pairs."""
        usual = target_lengths.sum() / source_lengths.sum()
        needed = np.quantile((target_lengths - LENGTH_SLACK) / source_lengths, 0.999)
        return dataclasses.replace(self, length_ratio=round(float(max(2 * usual, needed)), 2))

    @property
    def sizes(self) -> Vocabularies:
        return Vocabularies(len(self.source.spellings), len(self.target.spellings), self.source is self.target)

    def encode_sources(self, lines: Sequence[str]) -> Ragged:
        return _encode(self.source, [self.task.prepare_source(line) for line in lines])

    def encode_targets(self, lines: Sequence[str]) -> Ragged:
        return _encode(self.target, lines)

    def output_limits(self, source_lengths: np.ndarray) -> np.ndarray:
        return np.ceil(self.length_ratio * source_lengths).astype(np.int32) + LENGTH_SLACK


def _encode(words: Vocabulary, lines: Sequence[str], chunk: int = 10_000) -> Ragged:
    """In chunks, because lists of Python integers take several times the memory of the array."""
    chunks = (words.encode(lines[start : start + chunk]) for start in range(0, len(lines), chunk))
    return Ragged.of([*tokens, EOS] for encoded in chunks for tokens in encoded)

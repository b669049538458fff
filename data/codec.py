"""A run's way between text and tokens, which training and decoding share."""

import dataclasses
import functools
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from seqlab.config.schema import DataConfig, Vocabularies
from seqlab.contracts.batch import EOS
from seqlab.contracts.task import Example, Task
from seqlab.data import vocabulary
from seqlab.data.ragged import Ragged
from seqlab.data.text import clean
from seqlab.data.vocabulary import FOLDER, Vocabulary
from seqlab.files import read_json, write_text

LENGTH_SLACK = 10  # tokens that an output may have beyond its share of the source's length


@dataclasses.dataclass(frozen=True)
class Codec:
    task: Task
    source: Vocabulary
    target: Vocabulary
    length_ratio: float = 2.0  # an output is cut at this many tokens per source token, plus the slack
    prefix: str = ""

    @classmethod
    def learn(cls, task: Task, config: DataConfig, examples: Sequence[Example]) -> "Codec":
        sources = [_source_text(task, config.prefix, example.source) for example in examples]
        targets = [task.prepare_target(reference) for example in examples for reference in example.references]
        if config.source_vocab == "shared":
            source = target = vocabulary.create(config.vocab, [*filter(None, sources), *targets], config.vocab_size)
        else:
            source = vocabulary.create(config.source_vocab, sources, config.vocab_size)
            target = vocabulary.create(config.vocab, targets, config.vocab_size)
        return cls(task, source, target, prefix=config.prefix)

    @classmethod
    def load(cls, task: Task, config: DataConfig, run: Path) -> "Codec":
        facts = read_json(run / FOLDER / "codec.json")
        target = vocabulary.load(run / FOLDER / "target")
        source = target if facts["shared"] else vocabulary.load(run / FOLDER / "source")
        return cls(task, source, target, facts["length_ratio"], config.prefix)

    def save(self, run: Path) -> None:
        folder = run / FOLDER
        self.target.save(folder / "target")
        if not self.sizes.shared:
            self.source.save(folder / "source")
        write_text(folder / "codec.json", json.dumps({"shared": self.sizes.shared, "length_ratio": self.length_ratio}))

    def fitted_to(self, source_lengths: np.ndarray, target_lengths: np.ndarray) -> "Codec":
        """Leaves room for twice the usual output, and for all but the oddest training pairs."""
        usual = target_lengths.sum() / source_lengths.sum()
        needed = np.quantile((target_lengths - LENGTH_SLACK) / source_lengths, 0.999)
        return dataclasses.replace(self, length_ratio=round(float(max(2 * usual, needed)), 2))

    @functools.cached_property
    def sizes(self) -> Vocabularies:
        source, target = tuple(self.source.spellings), tuple(self.target.spellings)
        return Vocabularies(len(source), len(target), self.source is self.target, self.task.conditional, source, target)

    def encode_sources(self, lines: Sequence[str]) -> Ragged:
        return _encode(self.source, [_source_text(self.task, self.prefix, line) for line in lines])

    def encode_targets(self, lines: Sequence[str]) -> Ragged:
        return _encode(self.target, [self.task.prepare_target(line) for line in lines])

    def decode(self, source: str, tokens: Iterable[int]) -> str:
        return self.task.present(source, self.target.decode(tokens))

    def output_limits(self, source_lengths: np.ndarray) -> np.ndarray:
        """A language model was fitted on sources of EOS alone. Its prompt comes on top."""
        share = self.length_ratio * source_lengths if self.task.conditional else self.length_ratio + source_lengths
        return np.ceil(share).astype(np.int32) + LENGTH_SLACK


def _source_text(task: Task, prefix: str, line: str) -> str:
    """A line that is blank, or has the prefix already, does not get it."""
    text, prefix = task.prepare_source(line), prefix and clean(prefix)
    return f"{prefix} {text}" if text and prefix and not text.startswith(f"{prefix} ") else text


def _encode(words: Vocabulary, lines: Sequence[str], chunk: int = 10_000) -> Ragged:
    """In chunks, because lists of Python integers take several times the memory of the array."""
    chunks = (words.encode(lines[start : start + chunk]) for start in range(0, len(lines), chunk))
    return Ragged.of([*tokens, EOS] for encoded in chunks for tokens in encoded)

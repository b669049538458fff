"""The two kinds of source: a line of text, and the path of a media file."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from seqlab.contracts.batch import EOS, MOST_TOKENS, PAD, Batch
from seqlab.contracts.medium import Axis, Medium, RowRandom
from seqlab.contracts.task import Task
from seqlab.data import features
from seqlab.data.manifest import locate
from seqlab.data.ragged import Ragged, Sources
from seqlab.data.text import clean, stream_lines
from seqlab.data.vocabulary import Vocabulary
from seqlab.errors import UserError


class Input(Protocol):
    @property
    def vocabulary(self) -> Vocabulary | None: ...

    def read(self, path: Path) -> Iterable[str]:
        """The sources that --input=`path` stands for."""

    def clean(self, line: str) -> str:
        """A source as a user gave it, in the form that a corpus has."""

    def encode(self, lines: Sequence[str], keep: bool = False) -> Sources:
        """`keep` says that the same lines will be asked for again."""

    def excess(self, line: str, number: int, length: int) -> str:
        """Says that a source is past the limit."""

    def augment(self, batch: Batch, target: Vocabulary, step: int, random: RowRandom) -> None:
        """Varies a training batch in place."""

    def fingerprint(self, sources: Sources) -> Any:
        """Bytes that other data would change, and another machine would not."""

    def show(self, line: str) -> Axis: ...

    def identity(self) -> Any:
        """Equal for inputs that encode alike."""

    def save(self, folder: Path) -> None: ...


@dataclasses.dataclass(frozen=True)
class TextInput:
    task: Task
    vocabulary: Vocabulary
    prefix: str = ""

    def read(self, path: Path) -> Iterable[str]:
        return stream_lines(path)

    def clean(self, line: str) -> str:
        return clean(line)

    def encode(self, lines: Sequence[str], keep: bool = False) -> Sources:
        return text_sources(tokenise(self.vocabulary, [source_text(self.task, self.prefix, line) for line in lines]))

    def excess(self, line: str, number: int, length: int) -> str:
        return too_many_tokens(number, length)

    def augment(self, batch: Batch, target: Vocabulary, step: int, random: RowRandom) -> None:
        pass

    def fingerprint(self, sources: Sources) -> Any:
        return sources.streams["text"].tokens.data

    def show(self, line: str) -> Axis:
        return token_labels(self.vocabulary, self.encode([line]).streams["text"].tokens)

    def identity(self) -> Any:
        return self.vocabulary.spellings, self.prefix

    def save(self, folder: Path) -> None:
        self.vocabulary.save(folder / "source")


@dataclasses.dataclass(frozen=True)
class MediaInput:
    medium: Medium
    vocabulary: None = None

    def read(self, path: Path) -> Iterator[str]:
        """One media file, all those in a folder, or a list of them."""
        if path.is_dir():
            found = sorted(str(one) for one in path.iterdir() if self._is_media(one) and not one.name.startswith("."))
            if not found:
                raise UserError(f"{path} has no file that ends in {', '.join(self.medium.suffixes)}.")
            yield from found
        elif self._is_media(path):
            yield str(path)
        else:
            try:
                yield from (line and str(locate(path.parent, line)) for line in stream_lines(path, self.clean))
            except UserError as error:
                known = ", ".join(self.medium.suffixes)
                raise UserError(f"{path} is none of {known}, so it was read as a list of paths. {error}") from None

    def clean(self, line: str) -> str:
        return str(line).removeprefix("\ufeff").strip()

    def encode(self, lines: Sequence[str], keep: bool = False) -> Sources:
        streams = features.extract(self.medium, lines, keep)
        return Sources(streams, self.medium.rates, blank=np.array([not line for line in lines], bool))

    def excess(self, line: str, number: int, length: int) -> str:
        return f"{line} is longer than the limit of {self.medium.limit}. Split it."

    def augment(self, batch: Any, target: Vocabulary, step: int, random: RowRandom) -> None:
        name, rate = next(iter(self.medium.rates.items()))
        room = batch.source[name].values.shape[1] // max(rate, 1)
        for row in np.flatnonzero(batch.real).tolist():
            generator = random(row)
            own = {stream: values[row, : lengths[row]] for stream, (values, lengths) in batch.source.items()}
            words = target.decode(batch.target[row].tolist()).split()
            if excerpt := self.medium.excerpt(own, len(words), step, generator):
                own, said = excerpt
                tokens = tokenise(target, [" ".join(words[said])]).padded(np.array(0), batch.target.shape[1])[0]
                batch.references[row] = PAD
                batch.target[row] = batch.references[row, 0] = tokens
            for stream, frames in self.medium.augment(own, room, step, generator).items():
                batch.source[stream].values[row, : len(frames)], batch.source[stream].lengths[row] = frames, len(frames)

    def fingerprint(self, sources: Sources) -> Any:
        # The features themselves may differ in their last bit between builds of a codec or an FFT.
        return np.array([stream.lengths for stream in sources.streams.values()], np.int32).data

    def show(self, line: str) -> Axis:
        return self.medium.show(Path(line))

    def identity(self) -> Any:
        return repr(self.medium)

    def save(self, folder: Path) -> None:
        self.medium.save(folder)

    def _is_media(self, path: Path) -> bool:
        return path.suffix.lower() in self.medium.suffixes


def source_text(task: Task, prefix: str, line: str) -> str:
    """A line that is blank, or has the prefix already, does not get it."""
    text, prefix = task.prepare_source(line), prefix and clean(prefix)
    return f"{prefix} {text}" if text and prefix and not text.startswith(f"{prefix} ") else text


def text_sources(tokens: Ragged) -> Sources:
    return Sources({"text": tokens}, {"text": 1}, blank=tokens.lengths == 1)


def tokenise(vocabulary: Vocabulary, lines: Sequence[str], chunk: int = 10_000) -> Ragged:
    """In chunks, because lists of Python integers take several times the memory of the array."""
    chunks = (vocabulary.encode(lines[start : start + chunk]) for start in range(0, len(lines), chunk))
    return Ragged.of([*tokens, EOS] for encoded in chunks for tokens in encoded)


def too_many_tokens(number: int, length: int) -> str:
    return f"Line {number} has {length:,} tokens, and the limit is {MOST_TOKENS:,}. Split it into sentences."


def token_labels(vocabulary: Vocabulary, tokens: np.ndarray) -> list[str]:
    """A space is shown as it is in SentencePiece, except where every token starts with one."""
    spelled = [vocabulary.spellings[token] for token in tokens[:-1]]
    whole_words = all(text.startswith(" ") and text.strip() for text in spelled)
    return [*(text.replace(" ", "" if whole_words else "▁") for text in spelled), "<end>"]

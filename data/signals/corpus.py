"""A split of signals, and the pieces that it is cut into for training and scoring."""

import dataclasses
import hashlib
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from seqlab.contracts.batch import Source, Stream
from seqlab.contracts.medium import RowRandom
from seqlab.contracts.signal import MELS, WHITE, Signal, SignalBatch
from seqlab.data.ragged import Ragged
from seqlab.errors import UserError, did_you_mean

_LUMA = np.array([299, 587, 114], np.int32)  # ITU-R 601, in thousandths


class Frames(Protocol):
    """Stored as a `Ragged`, or made when they are asked for."""

    lengths: np.ndarray

    def padded(self, rows: np.ndarray, length: int, skip: np.ndarray | int = 0) -> tuple[np.ndarray, np.ndarray]: ...


@dataclasses.dataclass(frozen=True, eq=False)
class Signals:
    signal: Signal
    frames: Frames
    conditions: Mapping[str, Ragged]
    checksum: str  # which other data would change, and another machine would not
    endless: bool = False  # the frames of any row can be made, and training takes new ones every time

    def __len__(self) -> int:
        return len(self.frames.lengths)

    def __eq__(self, other: object) -> bool:
        """Whether likelihoods on the two compare. They may be conditioned differently."""
        return isinstance(other, Signals) and self._identity() == other._identity()

    def values(self, rows: np.ndarray, length: int, skip: np.ndarray | int = 0) -> np.ndarray:
        """[rows, length, *frame], as the model sees them. Converting here lets a corpus stay on disk."""
        values = self.frames.padded(rows, length, skip)[0]
        if values.shape[2:] != self.signal.frame:
            grey = self.signal.frame[-1] == 1
            values = ((values @ _LUMA[:, None] + 500) // 1000).astype(np.uint8) if grey else values.repeat(3, -1)
        # In a still picture, two levels mean black and white. Only video reads grey as a probability.
        for picture in values if self.signal.levels == 2 and not self.signal.given else ():
            # Seeded by the picture itself, so that it has one binary form, wherever it stands.
            chances = np.random.default_rng(zlib.crc32(picture.tobytes())).integers(WHITE, size=picture.shape)
            picture[...] = WHITE * (chances < picture)
        return values

    def source(self, rows: np.ndarray, length: int, skip: np.ndarray | int = 0) -> Source:
        spans: dict[str, Any] = {MELS: (length // self.signal.hop, skip // self.signal.hop)}
        return {name: Stream._make(one.padded(rows, *spans.get(name, (1,)))) for name, one in self.conditions.items()}

    def fingerprint(self) -> str:
        return checksum(self.checksum.encode(), *(self.conditions[kind].tokens for kind in self.signal.names))

    def _identity(self) -> tuple[Any, ...]:
        return self.checksum, self.signal.frame, self.signal.levels, self.signal.given, self.signal.rate


def checksum(*parts: bytes | np.ndarray) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part if isinstance(part, bytes) else np.ascontiguousarray(part).data)
    return digest.hexdigest()


def name_labels(labels: Mapping[str, Sequence[str]]) -> tuple[tuple[str, tuple[str, ...]], ...]:
    """`Signal.labels`, from those of each training example."""
    for kind, given in labels.items():
        if "" in given or len(set(given)) < 2:
            problem = (
                "some training examples have none, or several" if "" in given else "all training examples have the same"
            )
            raise UserError(f"--data.condition={kind}, but {problem}. Name it by a folder or a manifest's column.")
    return tuple((kind, tuple(sorted(set(given), key=_natural))) for kind, given in labels.items())


def _natural(name: str) -> tuple[int, str]:
    return len(name) if name.isdecimal() else 1 << 30, name


def encode_labels(signal: Signal, labels: Mapping[str, Sequence[str]]) -> dict[str, Ragged]:
    encoded = {}
    for kind, names in signal.labels:
        numbers = {name: number for number, name in enumerate(names)}
        for name in sorted(set(labels[kind]) - numbers.keys()):
            shown = ", ".join(names[:20]) + ", ..." * (len(names) > 20)
            raise UserError(f"The model knows no {kind} {name!r}.{did_you_mean(name, names)} It knows {shown}.")
        encoded[kind] = Ragged.even(np.array([numbers[name] for name in labels[kind]], np.int32)[:, None])
    return encoded


class Pieces:
    """Each holds `context` frames that the one before it has scored, and up to `stride` new ones.

    Where the context covers a model's receptive field, the pieces' likelihoods add up to exactly that of the whole.
    """

    def __init__(self, signals: Signals, context: int, stride: int) -> None:
        self.signals, signal, lengths = signals, signals.signal, signals.frames.lengths
        context, stride = (_rounded_up(frames, signal.hop) for frames in (context, stride))
        counts = np.maximum(1, -(-(lengths - context) // stride))
        self.examples = np.repeat(np.arange(len(lengths)), counts)
        self._starts = stride * (np.arange(counts.sum()) - (np.cumsum(counts) - counts)[self.examples])
        self._first = np.where(self._starts > 0, context, signal.given)
        self._ends = np.minimum(lengths[self.examples] - self._starts, context + stride)
        self.lengths = np.stack([_rounded_up(self._ends, signal.hop) * signal.pixels] * 2, axis=1)
        self.kept = np.arange(len(self.examples))

    def batch(self, pieces: np.ndarray, source_length: int, target_length: int) -> SignalBatch:
        rows, length = np.where(pieces >= 0, self.examples[pieces], -1), target_length // self.signals.signal.pixels
        places, skip = np.arange(length), self._starts[pieces]
        arrays: tuple[Any, ...] = (
            self.signals.source(rows, length, skip),
            self.signals.values(rows, length, skip),
            (places >= self._first[pieces, None]) & (places < self._ends[pieces, None]) & (pieces >= 0)[:, None],
            np.maximum(pieces, 0).astype(np.int32),
        )
        return SignalBatch(*arrays)

    def vary(self, batch: Any, step: int, random: RowRandom) -> None:
        if self.signals.endless:
            new = [random(row).integers(2**62) if real else -1 for row, real in enumerate(batch.scored.any(axis=1))]
            batch.values[...] = self.signals.values(np.array(new), batch.values.shape[1])


def _rounded_up(count: Any, multiple: int) -> Any:
    return -(-count // multiple) * multiple

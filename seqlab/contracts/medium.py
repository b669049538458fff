"""The medium contract: how a kind of media file becomes a model's input. Training and decoding share it."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

Features = dict[str, np.ndarray]  # of one file, by stream: [frames, ...]
RowRandom = Callable[[int], np.random.Generator]  # for each row of a batch, whichever host has that row


class Timeline(NamedTuple):
    """An input as it is shown beside attention."""

    picture: np.ndarray  # [rows from the bottom up, time]
    seconds: float
    film: bool = False  # a strip of frames, not a spectrogram


class Photo(NamedTuple):
    """Attention over it covers a square grid of regions, row by row."""

    pixels: np.ndarray  # [height, width, 3]


class Talk(NamedTuple):
    """Attention over it covers the frames of the lips, and then the sound. Either may be absent."""

    frames: int
    lips: Timeline | None
    sound: Timeline | None


Axis = list[str] | Timeline | Photo | Talk  # what attention is drawn against


class Medium:
    """A frozen dataclass. Cached features are found by its `repr`, which must hold all that they depend on."""

    suffixes: ClassVar[tuple[str, ...]]
    # The frames of each stream in one position, which counts as a token does in budgets and limits.
    # 0 is for a stream that always has one frame.
    rates: ClassVar[Mapping[str, int]]
    limit: ClassVar[str] = ""  # `MOST_TOKENS` positions, in words

    def features(self, path: Path) -> Features:
        """Raises a `UserError` that names an unreadable file. It may stop reading once the limit is passed."""
        raise NotImplementedError

    def files(self, path: Path) -> list[Path]:
        """All that `features` reads for `path`."""
        return [path]

    def excerpt(
        self, features: Features, words: int, step: int, random: np.random.Generator
    ) -> tuple[Features, slice] | None:
        """For a curriculum: the part to train on at this step, and which of the target's `words` it says."""
        return None

    def augment(self, features: Features, room: int, step: int, random: np.random.Generator) -> Features:
        """A variation to train on, of at most `room` positions."""
        return features

    def show(self, path: Path) -> Axis:
        raise NotImplementedError

    def save(self, folder: Path) -> None:
        """Writes what `Task.load_medium` needs beside the flags."""

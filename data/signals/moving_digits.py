"""Moving MNIST (Srivastava et al. 2015): two digits that bounce inside a frame."""

import zlib

import numpy as np

from seqlab.data.signals.pixels import fitted_arrays

SIDE = 64  # of the original frames, whose digits keep their own size
_SPEED = 0.1  # of the free range, in each frame


class MovingDigits:
    """A clip follows from the split's name and its own number, so none is stored and the test set is fixed."""

    def __init__(self, digits: np.ndarray, split: str, count: int, frames: int, side: int) -> None:
        size = tuple(max(1, round(own * side / SIDE)) for own in digits.shape[2:4])
        self._digits, self._side = fitted_arrays(digits, size, True, split)[:, 0], side
        self._seed = zlib.crc32(split.encode())
        self.lengths = np.full(count, frames, np.int32)

    def padded(self, rows: np.ndarray, length: int, skip: np.ndarray | int = 0) -> tuple[np.ndarray, np.ndarray]:
        clips = np.zeros((len(rows), length, self._side, self._side, self._digits.shape[-1]), np.uint8)
        for at, (row, first) in enumerate(np.broadcast(rows, skip)):
            if row >= 0:
                self._paint(clips[at], np.random.default_rng([self._seed, row]), first)
        return clips, np.where(rows >= 0, length, 0)

    def _paint(self, clip: np.ndarray, random: np.random.Generator, first: int) -> None:
        height, width = self._digits.shape[1:3]
        for digit in self._digits[random.integers(len(self._digits), size=2)]:
            corners = path(random, first + len(clip))[first:] * (self._side - height, self._side - width)
            for frame, (top, left) in zip(clip, corners.astype(int), strict=True):
                patch = frame[top : top + height, left : left + width]
                np.maximum(patch, digit, out=patch)


def path(random: np.random.Generator, frames: int) -> np.ndarray:
    """[frames, 2] in the unit square. At a wall it stops for that frame, and turns back."""
    place, angle = random.random(2), random.uniform(0, 2 * np.pi)
    velocity, places = _SPEED * np.array([np.sin(angle), np.cos(angle)]), np.empty((frames, 2))
    for frame in range(frames):
        places[frame] = place = (place + velocity).clip(0, 1)
        velocity = np.where((place == 0) | (place == 1), -velocity, velocity)
    return places

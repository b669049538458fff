"""Pictures and clips from files or arrays, brought to one size."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np
from PIL import Image, ImageOps

from seqlab.contracts.medium import Features, Medium
from seqlab.contracts.signal import WHITE
from seqlab.data import features, grid
from seqlab.data.pictures import Pixels, read_picture
from seqlab.data.ragged import Ragged
from seqlab.errors import UserError

MOST_SIDE = 256
MOST_FRAMES = 10_000  # in a file
Size = tuple[int, ...]  # height and width


@dataclasses.dataclass(frozen=True)
class PictureFile(Medium):
    suffixes: ClassVar[tuple[str, ...]] = Pixels.suffixes
    rates: ClassVar[Mapping[str, int]] = {"frames": 1}

    size: Size
    resize: bool

    @classmethod
    def read(cls, paths: Sequence[Path], size: Size | None, resize: bool, keep: bool) -> Ragged:
        """In RGB. With no `size`, that of the first file."""
        size = size or own_size(next(cls.pictures(paths[0])).size[::-1], str(paths[0]))
        return features.extract(cls(size, resize), list(map(str, paths)), keep)["frames"]

    @staticmethod
    def pictures(path: Path) -> Iterator[Image.Image]:
        yield read_picture(path)

    def features(self, path: Path) -> Features:
        pictures = itertools.islice(self.pictures(path), MOST_FRAMES + 1)
        frames = [fitted(picture, self.size, self.resize, str(path)) for picture in pictures]
        if len(frames) > MOST_FRAMES:
            raise UserError(f"{path} has more than the limit of {MOST_FRAMES:,} frames. Split it.")
        return {"frames": np.array(frames)}


@dataclasses.dataclass(frozen=True)
class ClipFile(PictureFile):
    suffixes: ClassVar[tuple[str, ...]] = (*grid.SUFFIXES, ".gif")

    @staticmethod
    def pictures(path: Path) -> Iterator[Image.Image]:
        """Every frame once, whatever the frame rate."""
        from seqlab.data.video import open_video, video_stream

        frame = None
        with open_video(path) as container:
            for frame in container.decode(video_stream(container, path)):
                yield frame.to_image().rotate(frame.rotation, expand=True)
        if frame is None:
            raise UserError(f"{path} has no pictures in it.")


def own_size(size: Size, name: str) -> Size:
    if max(size) > MOST_SIDE:
        raise UserError(f"{name} is {_spelled(size)}, and the limit is {MOST_SIDE} a side. Pass --data.size=32, say.")
    return size


def fitted(picture: Image.Image, size: Size, resize: bool, name: str) -> np.ndarray:
    """The middle of the picture, scaled to `size`."""
    if picture.size[::-1] != size and not resize:
        raise UserError(
            f"{name} is {_spelled(picture.size[::-1])}, where others are {_spelled(size)}. "
            "Train with --data.size to bring all to one size."
        )
    return np.atleast_3d(np.asarray(ImageOps.fit(picture, (size[1], size[0]), Image.Resampling.LANCZOS)))


def fitted_arrays(values: np.ndarray, size: Size, resize: bool, name: str) -> np.ndarray:
    """`values` is [examples, frames, height, width, channels]."""
    if values.shape[2:4] == size:
        return values
    result = np.empty((*values.shape[:2], *size, values.shape[-1]), np.uint8)
    for at in np.ndindex(values.shape[:2]):
        result[at] = fitted(as_picture(values[at]), size, resize, name)
    return result


def as_picture(values: np.ndarray) -> Image.Image:
    return Image.fromarray(values[..., 0] if values.shape[-1] == 1 else values)


def channels_in(frames: np.ndarray) -> int:
    return 1 if all((chunk == chunk[..., :1]).all() for chunk in _chunks(frames)) else 3


def is_binary(frames: np.ndarray) -> bool:
    return all(((chunk == 0) | (chunk == WHITE)).all() for chunk in _chunks(frames))


def _chunks(frames: np.ndarray) -> Iterable[np.ndarray]:
    return (frames[start : start + 256] for start in range(0, len(frames), 256))


def _spelled(size: Size) -> str:
    return f"{size[1]} × {size[0]}"

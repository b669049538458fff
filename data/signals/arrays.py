"""Corpora that come as arrays: MNIST's idx files, and pictures or clips in tensorflow-datasets."""

import math
import zlib
from collections.abc import Sequence
from lzma import LZMAError
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from seqlab.data.manifest import held_out_size
from seqlab.data.parallel import SPLIT_NAMES, open_tfds
from seqlab.data.signals.corpus import checksum
from seqlab.data.signals.pixels import as_picture
from seqlab.data.text import OPENERS
from seqlab.errors import UserError
from seqlab.files import cached_folder
from seqlab.report.console import track


class Arrays(NamedTuple):
    values: np.ndarray  # [examples, frames, height, width, channels]
    classes: Sequence[str]  # blank if there are none


def holds_arrays(name: str) -> bool:
    return name.startswith("tfds:") or bool(name and _idx_files(Path(name), "", 3))


def read_arrays(name: str, split: str) -> Arrays:
    """With no validation split, the end of train is held out."""
    read = _read_tfds if name.startswith("tfds:") else _read_idx_split
    if split == "test":
        return _required(read(name, "test"), name, split)
    valid = read(name, "valid")
    if valid and split == "valid":
        return valid
    values, classes = _required(read(name, "train"), name, split)
    cut = len(values) - (0 if valid else held_out_size(len(values)))
    part = slice(cut) if split == "train" else slice(cut, None)
    return _required(Arrays(values[part], classes[part]), name, split)


def as_files(values: np.ndarray) -> list[Path]:
    """The first frame of each example as a PNG in the cache, for a task whose sources are paths."""

    def write(folder: Path) -> None:
        for index in track(range(len(values)), "writing out pictures"):
            as_picture(values[index, 0]).save(folder / f"{index}.png", compress_level=1)

    folder = cached_folder(f"pictures/{checksum(repr(values.shape).encode(), values)[:32]}", write)
    return [folder / f"{index}.png" for index in range(len(values))]


def _required(found: Arrays | None, name: str, split: str) -> Arrays:
    if found is None or not len(found.values):
        raise UserError(f"The {split} split of {name} has no examples.")
    return found


def _idx_files(folder: Path, part: str, dimensions: int) -> list[Path]:
    names = (f"*{part}*idx{dimensions}?ubyte{suffix}".replace("**", "*") for suffix in OPENERS)
    return [path for name in names for path in sorted(folder.glob(name)) if path.is_file() and path.name[0] != "."]


def _read_idx_split(name: str, split: str) -> Arrays | None:
    arrays = []
    for dimensions in (3, 1):
        parts = (*SPLIT_NAMES[split], *["t10k"] * (split == "test"))
        # Unpacking often leaves the archive beside its content, which is no conflict.
        found = {_unpacked(path): path for part in parts for path in _idx_files(Path(name), part, dimensions)[::-1]}
        if len(found) > 1:
            raise UserError(f"{name} has both {' and '.join(sorted(found)[:2])}, and either could be meant. Keep one.")
        arrays.append(read_idx(found.popitem()[1], dimensions) if found else None)
    pictures, labels = arrays
    if pictures is None:
        return None
    if labels is not None and len(labels) != len(pictures):
        raise UserError(f"{name} has {len(pictures):,} {split} pictures, but {len(labels):,} labels.")
    return Arrays(pictures[:, None, :, :, None], [""] * len(pictures) if labels is None else list(map(str, labels)))


def _unpacked(path: Path) -> str:
    return path.name.rpartition("ubyte")[0].replace(".", "-") + "ubyte"


def read_idx(path: Path, dimensions: int) -> np.ndarray:
    try:
        with OPENERS.get(path.suffix, open)(path, "rb") as file:
            content = file.read()
    except (OSError, EOFError, LZMAError, zlib.error) as error:
        raise UserError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    start = 4 + 4 * dimensions
    if content[:4] != bytes([0, 0, 8, dimensions]) or len(content) < start:
        raise UserError(f"{path} is not an idx file of bytes in {dimensions} dimensions. Is it still compressed?")
    shape = np.frombuffer(content[4:start], ">u4").tolist()
    if len(content) - start != math.prod(shape):
        raise UserError(f"{path} has {len(content) - start:,} values, where its header says {math.prod(shape):,}.")
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)


def _read_tfds(name: str, split: str) -> Arrays | None:
    """A split is written out once, and memory-mapped."""
    splits = open_tfds(name.removeprefix("tfds:"))
    part = next((alias for alias in SPLIT_NAMES[split] if alias in splits), None)
    if part is None:
        return None
    rows, info = splits[part], splits[part].dataset_info
    feature = next((key for key in ("image", "image_sequence") if key in info.features), None)
    if feature is None or None in info.features[feature].shape:
        raise UserError(f"--data.path={name} has no `image` or `image_sequence` of one fixed size.")

    def write(folder: Path) -> None:
        shape = (len(rows), *(1, *info.features[feature].shape)[-4:])
        values: Any = np.lib.format.open_memmap(folder / "values.npy", "w+", np.uint8, shape)
        labels = np.zeros(len(rows), np.int64)
        for index in track(range(len(rows)), f"writing out {part}"):
            row = rows[index]
            values[index], labels[index] = row[feature], row.get("label", 0)
        if values.max() == 1:  # as binarized_mnist has them
            values *= 255
        values.flush()
        np.save(folder / "labels.npy", labels)

    folder = cached_folder(f"tfds/{checksum(f'arrays {info.data_dir} {part} {len(rows)}'.encode())[:32]}", write)
    names = info.features["label"].names if "label" in info.features else [""]
    return Arrays(np.load(folder / "values.npy", "r"), [names[label] for label in np.load(folder / "labels.npy")])

"""Extracts the features of media files in parallel. Those of a corpus are kept on disk and memory-mapped."""

import hashlib
import io
import json
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from seqlab.contracts.medium import Medium
from seqlab.data.ragged import Ragged
from seqlab.errors import UserError
from seqlab.files import cache_path, cached_folder, read_json
from seqlab.report.console import track

_AT_A_TIME = 64  # files whose features are in memory before they are written
_INDEX = "index.json"


def extract(medium: Medium, paths: Sequence[str], keep: bool) -> dict[str, Ragged]:
    """The streams of each file; a blank path has no frames. With `keep`, a later call finds them on disk."""
    entry = f"features/{_key(medium, paths)}"
    folder = cached_folder(entry, partial(_store, medium, paths)) if keep and any(paths) else cache_path(entry)
    if folder.exists():
        index = read_json(folder / _INDEX)
        return {name: _stream(np.memmap(folder / name, np.uint8, "r"), **facts) for name, facts in index.items()}
    buffers = {name: io.BytesIO() for name in medium.rates}
    index = _write(medium, paths, buffers)
    return {name: _stream(np.frombuffer(buffers[name].getbuffer(), np.uint8), **index[name]) for name in index}


def _key(medium: Medium, paths: Sequence[str]) -> str:
    """Changes when a file does."""
    digest = hashlib.sha256(repr(medium).encode())
    for path in paths:
        try:
            facts = [(str(file.absolute()), file.stat()) for file in medium.files(Path(path))] if path else []
        except OSError as error:
            raise UserError(f"Cannot read {path}: {error.strerror}.") from None
        digest.update(repr([(name, stat.st_size, stat.st_mtime_ns) for name, stat in facts]).encode())
    return digest.hexdigest()[:32]


def _store(medium: Medium, paths: Sequence[str], folder: Path) -> None:
    with ExitStack() as stack:
        files = {name: stack.enter_context((folder / name).open("wb")) for name in medium.rates}
        (folder / _INDEX).write_text(json.dumps(_write(medium, paths, files)))


def _write(medium: Medium, paths: Sequence[str], files: Mapping[str, BinaryIO]) -> dict[str, Any]:
    index: dict[str, Any] = {name: {"dtype": "uint8", "frame": [], "lengths": [0] * len(paths)} for name in files}
    rows = [row for row, path in enumerate(paths) if path]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for start in track(range(0, len(rows), _AT_A_TIME), "reading media"):
            chunk = rows[start : start + _AT_A_TIME]
            for row, found in zip(chunk, pool.map(medium.features, (Path(paths[row]) for row in chunk)), strict=True):
                for name, frames in found.items():
                    files[name].write(frames.tobytes())
                    index[name].update(dtype=frames.dtype.str, frame=frames.shape[1:])
                    index[name]["lengths"][row] = len(frames)
    for name, file in files.items():  # one frame more, because an empty file cannot be mapped
        file.write(np.zeros(index[name]["frame"], index[name]["dtype"]).tobytes())
    return index


def _stream(data: np.ndarray, dtype: str, frame: Sequence[int], lengths: Sequence[int]) -> Ragged:
    return Ragged(data.view(dtype).reshape(-1, *frame), np.array(lengths, np.int32))

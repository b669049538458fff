"""Extracts the features of media files in parallel. Those of a corpus are kept on disk and memory-mapped."""

import hashlib
import io
import json
import os
import shutil
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import filelock
import numpy as np
import platformdirs

from seqlab.contracts.medium import Medium
from seqlab.data.ragged import Ragged
from seqlab.errors import UserError
from seqlab.files import read_json
from seqlab.report.console import track

_AT_A_TIME = 64  # files whose features are in memory before they are written
_INDEX = "index.json"


def extract(medium: Medium, paths: Sequence[str], keep: bool) -> dict[str, Ragged]:
    """The streams of each file; a blank path has no frames. With `keep`, a later call finds them on disk."""
    folder = platformdirs.user_cache_path("seqlab") / "features" / _key(medium, paths)
    if keep and any(paths) and not folder.exists():
        _store(medium, paths, folder)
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
            facts = Path(path).stat() if path else None
        except OSError as error:
            raise UserError(f"Cannot read {path}: {error.strerror}.") from None
        digest.update(repr(facts and (str(Path(path).absolute()), facts.st_size, facts.st_mtime_ns)).encode())
    return digest.hexdigest()[:32]


def _store(medium: Medium, paths: Sequence[str], folder: Path) -> None:
    """The folder appears whole or not at all. A second run on the same corpus waits for the first."""
    draft = folder.with_suffix(".draft")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder.with_suffix(".lock")):
        if folder.exists():
            return
        draft.mkdir(exist_ok=True)
        try:
            with ExitStack() as stack:
                files = {name: stack.enter_context((draft / name).open("wb")) for name in medium.rates}
                (draft / _INDEX).write_text(json.dumps(_write(medium, paths, files)))
            draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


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
    return index


def _stream(data: np.ndarray, dtype: str, frame: Sequence[int], lengths: Sequence[int]) -> Ragged:
    return Ragged(data.view(dtype).reshape(-1, *frame), np.array(lengths, np.int32))

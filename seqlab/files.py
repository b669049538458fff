"""Files and folders that are written whole or not at all."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import platformdirs

from seqlab.errors import UserError


def write_bytes(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_bytes(content)
        _sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, content: str) -> None:
    write_bytes(path, content.encode())


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from None


def digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def cache_path(name: str) -> Path:
    return platformdirs.user_cache_path("seqlab") / name


def cached_folder(name: str, fill: Callable[[Path], None]) -> Path:
    """A folder in the cache, which `fill` writes if it is not there yet. A second process waits for the first."""
    import filelock

    folder = cache_path(name)
    draft = folder.with_suffix(".draft")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            draft.mkdir(exist_ok=True)
            try:
                fill(draft)
                for file in draft.iterdir():
                    _sync(file)
                draft.rename(folder)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    return folder


def _sync(path: Path) -> None:
    """Before a rename, or a machine that loses power could keep the new name without the content."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())

"""Finds the files of a split, in a manifest or in folders, with the labels that those give them."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from seqlab.data import manifest
from seqlab.data.manifest import SPLIT_OF, Entry
from seqlab.data.signals.corpus import checksum
from seqlab.data.text import clean
from seqlab.errors import UserError


def find_split(name: str, suffixes: tuple[str, ...], split: str) -> list[Entry]:
    """A validation or test split that is missing is held out of train."""
    entries = find_all(Path(name), suffixes) if manifest.find(name) or Path(name).is_dir() else []
    for missing in sorted({"test", "valid"} - {entry.split for entry in entries}):
        # By files: a speaker or a class that training never saw could not be conditioned on.
        entries = manifest.hold_out(entries, missing, whole_groups=False)
    if split == "train":
        manifest.report_other_splits(entries)
    if not (chosen := [entry for entry in entries if entry.split == split]):
        raise UserError(f"The {split} split of {name} has no examples.")
    return chosen


def find_all(path: Path, suffixes: tuple[str, ...]) -> list[Entry]:
    """One file, those in a manifest, or those under [SPLIT/][LABEL/] in a folder."""
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    if path.is_file() and path.suffix.lower() not in (".tsv", ".csv"):
        return [Entry(path, label := clean(path.absolute().parent.name), "train", label)]
    if found := manifest.find(path):
        entries = _one_for_each_file(manifest.read_manifest(found, needed=("path",)))
    else:
        entries = [_entry(path, file) for file in _walk(path, suffixes)]
        in_splits = [entry for entry in entries if entry.path.relative_to(path).parts[0].lower() in SPLIT_OF]
        for stray in sorted(set(entries) - set(in_splits))[:1] if in_splits else ():
            raise UserError(f"{stray.path} is outside the folders train, valid and test, so its split is unknown.")
    if not entries:
        raise UserError(f"{found or path} has no file that ends in {', '.join(suffixes)}.")
    return entries


def _one_for_each_file(rows: Sequence[Entry]) -> list[Entry]:
    """A file with several texts, as in a manifest of captions, has no class."""
    entries: dict[Path, Entry] = {}
    for row in rows:
        if entries.setdefault(row.path, row).text != row.text:
            entries[row.path] = row._replace(text="")
    return list(entries.values())


def _walk(root: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Without what editors and archivers leave behind."""
    found = []
    for folder, folders, names in os.walk(root, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        found += [Path(folder, name) for name in names if name.lower().endswith(suffixes) and name[0] != "."]
    return sorted(found)


def _entry(root: Path, file: Path) -> Entry:
    folders = list(file.relative_to(root).parts[:-1])
    split = SPLIT_OF[folders.pop(0).lower()] if folders and folders[0].lower() in SPLIT_OF else "train"
    label = clean(folders[0]) if folders else ""
    return Entry(file, label, split, label)


def labels_of(entries: Sequence[Entry], kinds: Sequence[str]) -> dict[str, list[str]]:
    known = {"class": [entry.text for entry in entries], "speaker": [entry.group for entry in entries]}
    return {kind: given for kind, given in known.items() if kind in kinds}


def checksum_of(entries: Sequence[Entry]) -> str:
    """Decoded values may differ in their last bit between builds of a codec, so they are left out."""
    return checksum(repr([(clean(entry.path.name), entry.path.stat().st_size) for entry in entries]).encode())


def read_vectors(path: Path, size: int = 0) -> np.ndarray:
    """[vectors, size], from a .npy file of one vector or several."""
    try:
        vectors = np.atleast_2d(np.load(path, allow_pickle=False)).astype(np.float32)
    except (OSError, ValueError, EOFError, TypeError) as error:
        raise UserError(f"Cannot read {path} as a .npy array: {getattr(error, 'strerror', None) or error}") from None
    return checked_vectors(vectors, size, str(path))


def checked_vectors(vectors: np.ndarray, size: int, name: str) -> np.ndarray:
    if vectors.ndim != 2 or not vectors.size or vectors.shape[1] != (size or vectors.shape[1]):
        raise UserError(f"{name} has the shape {vectors.shape}. Expected vectors of {size or 'some'} numbers.")
    if not np.isfinite(vectors).all():
        raise UserError(f"{name} has values that are not numbers.")
    return vectors

"""Parallel text, from line-aligned files or from tensorflow-datasets."""

from collections.abc import Sequence
from pathlib import Path

from seqlab.config.schema import DataConfig
from seqlab.contracts.task import Example
from seqlab.data.text import OPENERS, clean, read_aligned
from seqlab.errors import UserError

_SPLIT_NAMES = {"train": ("train",), "valid": ("valid", "validation", "val", "dev"), "test": ("test",)}


def read_parallel(config: DataConfig, split: str) -> list[Example]:
    for name in ("path", "source", "target"):
        if not getattr(config, name):
            raise UserError(f"--data.{name} is missing, as in --data.path=DIR --data.source=de --data.target=en.")
    if config.path.startswith("tfds:"):
        return _read_tfds(config.path.removeprefix("tfds:"), config.source, config.target, split)
    folder = Path(config.path)
    if not folder.is_dir():
        raise UserError(f"--data.path={folder} is not a folder.")
    return read_examples(_find(folder, split, config.source), [_find(folder, split, config.target)])


def read_examples(source: Path, references: Sequence[Path]) -> list[Example]:
    return [Example(first, tuple(rest)) for first, *rest in zip(*read_aligned([source, *references]), strict=True)]


def _find(folder: Path, split: str, side: str) -> Path:
    candidates = [folder / f"{name}.{side}{suffix}" for name in _SPLIT_NAMES[split] for suffix in OPENERS]
    found = [path for path in candidates if path.exists()]
    if not found:
        raise UserError(f"{candidates[0]} is missing (as plain text, .gz or .xz).")
    if len(found) > 1:
        raise UserError(f"Both {found[0]} and {found[1]} exist, and either could be meant. Keep one.")
    return found[0]


def _read_tfds(name: str, source: str, target: str, split: str) -> list[Example]:
    """Downloads and prepares the data set on first use, under $TFDS_DATA_DIR."""
    import tensorflow_datasets as tfds

    try:
        splits = tfds.data_source(name)
    except Exception as error:  # TFDS has no common base class for its failures
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"--data.path=tfds:{name} cannot be loaded: {type(error).__name__}: {cause}") from error
    found = [splits[alias] for alias in _SPLIT_NAMES[split] if alias in splits]
    if not found:
        raise UserError(f"--data.path=tfds:{name} has no {split} split, only {', '.join(splits)}.")
    features = list(found[0].dataset_info.features.keys())
    for flag, feature in (("source", source), ("target", target)):
        if feature not in features:
            raise UserError(f"--data.{flag}={feature} is not a feature of {name}, which has {', '.join(features)}.")
    return [Example(clean(row[source].decode()), (clean(row[target].decode()),)) for row in found[0]]

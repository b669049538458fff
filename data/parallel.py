"""Text with one or more sides, from line-aligned files or from tensorflow-datasets."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from seqlab.config.schema import DataConfig
from seqlab.contracts.task import Example
from seqlab.data.text import OPENERS, align, clean, stream_lines
from seqlab.errors import UserError

SPLIT_NAMES = {"train": ("train",), "valid": ("valid", "validation", "val", "dev"), "test": ("test",)}


def read_parallel(config: DataConfig, split: str) -> list[Example]:
    return _examples(read_sides(config.path, split, source=config.source, target=config.target))


def read_examples(
    source: Path,
    references: Sequence[Path],
    records: Callable[[Iterable[str], str], Iterable[str]],
    read_sources: Callable[[Path], Iterable[str]] = stream_lines,
) -> list[Example]:
    """`records` finds the references in their files' lines, as `Task.records` does."""
    columns = [read_sources(source), *(records(stream_lines(path), str(path)) for path in references)]
    return _examples(align([source, *references], list(map(list, columns))))


def read_sides(path: str, split: str, **sides: str) -> list[list[str]]:
    """The lines of each side: a file suffix or a TFDS feature, given under the name of its flag."""
    for flag, value in {"path": path, **sides}.items():
        if not value:
            usual = " --data.source=de" * ("source" in sides)
            raise UserError(f"--data.{flag} is missing, as in --data.path=DIR{usual} --data.target=en.")
    if path.startswith("tfds:"):
        return _read_tfds(path.removeprefix("tfds:"), split, sides)
    files = [find_file(path, split, side) for side in sides.values()]
    return align(files, [list(stream_lines(file)) for file in files])


def find_file(folder: str, split: str, side: str) -> Path:
    if not Path(folder).is_dir():
        raise UserError(f"--data.path={folder} is not a folder.")
    candidates = [Path(folder, f"{name}.{side}{suffix}") for name in SPLIT_NAMES[split] for suffix in OPENERS]
    found = [path for path in candidates if path.exists()]
    if not found:
        raise UserError(f"{candidates[0]} is missing (as plain text, .gz or .xz).")
    if len(found) > 1:
        raise UserError(f"Both {found[0]} and {found[1]} exist, and either could be meant. Keep one.")
    return found[0]


def _examples(columns: Iterable[Sequence[str]]) -> list[Example]:
    return [Example(first, tuple(rest)) for first, *rest in zip(*columns, strict=True)]


def open_tfds(name: str, encoded: Sequence[str] = ()) -> Mapping[str, Any]:
    """The splits by name. The data set is downloaded and prepared on first use, under $TFDS_DATA_DIR.

    The features that `encoded` names are given as the bytes of their files.
    """
    import tensorflow_datasets as tfds

    try:
        return tfds.data_source(name, decoders=dict.fromkeys(encoded, tfds.decode.SkipDecoding()) or None)
    except Exception as error:  # TFDS has no common base class for its failures
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"--data.path=tfds:{name} cannot be loaded: {type(error).__name__}: {cause}") from error


def _read_tfds(name: str, split: str, sides: Mapping[str, str]) -> list[list[str]]:
    splits = open_tfds(name)
    found = [splits[alias] for alias in SPLIT_NAMES[split] if alias in splits]
    if not found:
        raise UserError(f"--data.path=tfds:{name} has no {split} split, only {', '.join(splits)}.")
    features = list(found[0].dataset_info.features.keys())
    for flag, feature in sides.items():
        if feature not in features:
            raise UserError(f"--data.{flag}={feature} is not a feature of {name}, which has {', '.join(features)}.")
    rows = [[clean(row[feature].decode()) for feature in sides.values()] for row in found[0]]
    return [[row[index] for row in rows] for index in range(len(sides))]

"""Text with one or more sides, from line-aligned files or from tensorflow-datasets."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from seqlab.config.schema import DataConfig
from seqlab.contracts.task import Example
from seqlab.data.text import OPENERS, align, clean, stream_lines
from seqlab.errors import UserError
from seqlab.files import digest

SPLIT_NAMES = {"train": ("train",), "valid": ("valid", "validation", "val", "dev"), "test": ("test",)}


@dataclasses.dataclass(frozen=True)
class Streamed:
    """Examples that are read again for each pass over them, and so take no memory."""

    rows: Callable[[], Iterable[Sequence[str]]]  # a source, and then its references
    identify: Callable[[], str]  # text that changes when the rows do, and is far quicker to get

    def __iter__(self) -> Iterator[Example]:
        return map(_example, self.rows())


def read_parallel(config: DataConfig, split: str) -> Streamed:
    return read_sides(config.path, split, source=config.source, target=config.target)


def read_examples(
    source: Path,
    references: Sequence[Path],
    records: Callable[[Iterable[str], str], Iterable[str]],
    read_sources: Callable[[Path], Iterable[str]] = stream_lines,
) -> list[Example]:
    """`records` finds the references in their files' lines, as `Task.records` does."""
    columns = [read_sources(source), *(records(stream_lines(path), str(path)) for path in references)]
    return list(map(_example, align([source, *references], columns)))


def read_sides(path: str, split: str, **sides: str) -> Streamed:
    """A side is a file suffix or a TFDS feature, given under the name of its flag."""
    for flag, value in {"path": path, **sides}.items():
        if not value:
            usual = " --data.source=de" * ("source" in sides)
            raise UserError(f"--data.{flag} is missing, as in --data.path=DIR{usual} --data.target=en.")
    if path.startswith("tfds:"):
        return _read_tfds(path.removeprefix("tfds:"), split, sides)
    files = [find_file(path, split, side) for side in sides.values()]
    return Streamed(lambda: align(files, list(map(stream_lines, files))), lambda: " ".join(map(digest, files)))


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


def _example(row: Sequence[str]) -> Example:
    return Example(row[0], tuple(row[1:]))


def open_tfds(name: str, encoded: Sequence[str] = ()) -> Mapping[str, Any]:
    """The splits by name. The data set is downloaded and prepared on first use, under $TFDS_DATA_DIR.

    The features that `encoded` names are given as the bytes of their files.
    """
    # TFDS would download the builder of NAMESPACE:NAME and run it, and anyone's run folder can name a data set.
    if re.match(r"[\w-]+:[^\d*]", name):
        raise UserError(
            f"--data.path=tfds:{name} is a community data set, which runs its author's code. Export it to files."
        )
    import tensorflow_datasets as tfds

    import seqlab.data.builders  # noqa: F401

    try:
        return tfds.data_source(name, decoders=dict.fromkeys(encoded, tfds.decode.SkipDecoding()) or None)
    except Exception as error:  # TFDS has no common base class for its failures
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"--data.path=tfds:{name} cannot be loaded: {type(error).__name__}: {cause}") from error


def _read_tfds(name: str, split: str, sides: Mapping[str, str]) -> Streamed:
    splits = open_tfds(name)
    found = [splits[alias] for alias in SPLIT_NAMES[split] if alias in splits]
    if not found:
        raise UserError(f"--data.path=tfds:{name} has no {split} split, only {', '.join(splits)}.")
    features = list(found[0].dataset_info.features.keys())
    for flag, feature in sides.items():
        if feature not in features:
            raise UserError(f"--data.{flag}={feature} is not a feature of {name}, which has {', '.join(features)}.")
    return Streamed(
        lambda: ([clean(row[feature].decode()) for feature in sides.values()] for row in found[0]),
        lambda: f"{found[0].dataset_info.data_dir} {split} {len(found[0])} {list(sides.values())}",
    )

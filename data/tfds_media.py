"""Sound and pictures from tensorflow-datasets. A split is written out once, as ordinary files with a manifest."""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from seqlab.data.manifest import NAMES, Entry, read_manifest
from seqlab.data.parallel import open_tfds
from seqlab.data.text import clean
from seqlab.errors import UserError
from seqlab.files import cached_folder
from seqlab.report.console import track

# Saves a row's media under a name that lacks its suffix. Returns the file, its texts and its speaker.
Export = Callable[[Mapping[str, Any], Any, Path], tuple[Path, list[bytes], Any]]
_STARTS = {"train": "train", "restval": "train", "dev": "valid", "val": "valid", "test": "test"}


def read_speech(path: str, split: str) -> list[Entry]:
    """From an entry with `speech` and `text`, as librispeech and ljspeech have."""
    import soundfile

    def export(row: Mapping[str, Any], features: Any, stem: Path) -> tuple[Path, list[bytes], Any]:
        file = stem.with_suffix(".flac")
        soundfile.write(file, row["speech"].astype("int16"), features["speech"].sample_rate)
        return file, [row.get("text_normalized", row["text"])], row.get("speaker_id", "")

    return _read(path, split, ("speech", "text"), export)


def read_captions(path: str, split: str) -> list[Entry]:
    """From an entry with `image` and `captions`, as coco_captions has."""

    def export(row: Mapping[str, Any], features: Any, stem: Path) -> tuple[Path, list[bytes], Any]:
        file = stem.with_suffix(".jpg")  # Pillow goes by the content, so a PNG may have this name too
        file.write_bytes(row["image"])
        return file, list(row["captions"]["text"]), ""

    return _read(path, split, ("image", "captions"), export, encoded=("image",))


def _read(path: str, split: str, needed: tuple[str, ...], export: Export, encoded: tuple[str, ...] = ()) -> list[Entry]:
    """`path` is tfds:NAME, or tfds:NAME#SPLIT+SPLIT to use only some of its splits."""
    name, _, chosen = path.removeprefix("tfds:").partition("#")
    parts = open_tfds(name, encoded)
    names = chosen.split("+") if chosen else list(parts)
    for missing in {*names} - {*parts} or {*needed} - {*next(iter(parts.values())).dataset_info.features.keys()}:
        raise UserError(f"--data.path={path}: it has no {missing}. Its splits are {', '.join(parts)}.")
    roles = {part: role for part in sorted(names) for start, role in _STARTS.items() if part.startswith(start)}
    wanted = [part for part, role in roles.items() if (role == "test") == (split == "test")]
    if split == "test" and len(wanted) > 1:
        raise UserError(f"{path} has {len(wanted)} test sets. Choose one, as in --data.path=tfds:{name}#{wanted[0]}.")
    return [entry for part in wanted for entry in _exported(parts[part], part, roles[part], export)]


def _exported(rows: Any, part: str, role: str, export: Export) -> list[Entry]:
    def write(folder: Path) -> None:
        with (folder / NAMES[0]).open("w", encoding="utf-8") as manifest:
            manifest.write("path\ttext\tsplit\tspeaker\n")
            for index in track(range(len(rows)), f"writing out {part}"):
                file, texts, speaker = export(rows[index], rows.dataset_info.features, folder / str(index))
                quoted = (clean(text.decode()).replace('"', '""') for text in texts)
                manifest.writelines(f'{file.name}\t"{text}"\t{role}\t{speaker}\n' for text in quoted)

    key = hashlib.sha256(f"{rows.dataset_info.data_dir} {part} {len(rows)}".encode()).hexdigest()[:32]
    return read_manifest(cached_folder(f"tfds/{key}", write) / NAMES[0])

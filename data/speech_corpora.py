"""Finds the transcripts in a folder: a manifest, or the layout of LibriSpeech or LJ Speech."""

from collections.abc import Iterator
from pathlib import Path

from seqlab.data import manifest
from seqlab.data.manifest import Entry
from seqlab.data.text import stream_lines
from seqlab.errors import UserError

_SUBSETS = {"train": "train", "dev": "valid", "test": "test"}


def read_entries(name: str | Path, split: str) -> list[Entry]:
    """Those of `split`, and of any split that it may have to be held out of."""
    if found := manifest.find(name):
        return manifest.read_manifest(found)
    path = Path(name)
    # An archive unpacks to a folder of its own, and users name either that or the one around it.
    folders = [path, path / "LibriSpeech", *sorted(path.glob("LJSpeech-*"))]
    for folder in folders:
        if (folder / "metadata.csv").is_file() and (folder / "wavs").is_dir():
            return manifest.hold_out(list(_ljspeech(folder)), "test")
    subsets = [one for folder in folders for one in [folder, *sorted(folder.glob("*-*"))] if _is_subset(one)]
    if not subsets:
        raise UserError(f"{path} has no {manifest.NAMES[0]}, and is not laid out as LibriSpeech or LJ Speech is.")
    tests = [subset for subset in subsets if subset.name.startswith("test")]
    if split == "test" and len(tests) > 1:
        raise UserError(f"{path} has {len(tests)} test sets. Choose one, as in --data.path={tests[0]}.")
    return [entry for subset in subsets if (subset in tests) == (split == "test") for entry in _librispeech(subset)]


def _is_subset(folder: Path) -> bool:
    return folder.name.partition("-")[0] in _SUBSETS and any(folder.glob("*/*/*.trans.txt"))


def _librispeech(subset: Path) -> Iterator[Entry]:
    for transcripts in sorted(subset.glob("*/*/[!.]*.trans.txt")):
        for line in filter(None, stream_lines(transcripts)):
            name, _, text = line.partition(" ")
            split, speaker = _SUBSETS[subset.name.partition("-")[0]], transcripts.parent.parent.name
            yield Entry(transcripts.with_name(f"{name}.flac"), text, split, speaker)


def _ljspeech(folder: Path) -> Iterator[Entry]:
    """A row is a name, the text as printed, and the text as spoken. Quotes are part of the text."""
    for line in filter(None, stream_lines(folder / "metadata.csv")):
        name, *texts = map(str.strip, line.split("|"))
        yield Entry(folder / "wavs" / f"{name}.wav", next(filter(None, texts[::-1]), ""), "train", "")

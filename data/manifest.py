"""A table of media files with their text, as a person types it or a spreadsheet saves it."""

import csv
import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from seqlab.contracts.task import Example
from seqlab.data.parallel import SPLIT_NAMES
from seqlab.data.text import clean, stream_lines
from seqlab.errors import UserError
from seqlab.report.console import say

NAMES = ("manifest.tsv", "manifest.csv")
_HELD_OUT, _MOST_HELD_OUT = 0.05, 2000
_ENOUGH_GROUPS = 20  # for whole groups to be held out
_SPLITS = {alias: split for split, aliases in SPLIT_NAMES.items() for alias in aliases}


class Entry(NamedTuple):
    path: Path
    text: str
    split: str
    group: str  # the speaker, say


def find(path: Path) -> Path | None:
    """The manifest that --data.path=`path` means, if there is one."""
    if not path.exists():
        raise UserError(f"--data.path={path} does not exist.")
    found = [one for one in (path, *(path / name for name in NAMES)) if one.is_file()]
    if len(found) > 1:
        raise UserError(f"Both {found[0]} and {found[1]} exist, and either could be meant. Name one as --data.path.")
    return next(iter(found), None)


def read_manifest(path: Path) -> list[Entry]:
    rows = ((number, cells) for number, cells in _rows(path) if any(cell.strip() for cell in cells))
    header = [cell.strip().lower() for cell in next(rows, (0, []))[1]]
    for column in ("path", "text", "split"):
        if header.count(column) != 1:
            raise UserError(f"{path} needs a header row with one column each of path, text and split.")
    entries = []
    for number, cells in rows:
        if len(cells) < len(header) - header.count("") or any(cell.strip() for cell in cells[len(header) :]):
            raise UserError(f"{path}, line {number}: {len(cells)} columns, where the header has {len(header)}.")
        row = dict(zip(header, map(str.strip, cells), strict=False))
        split = row["split"].lower()
        if not row["path"] or not split:
            raise UserError(f"{path}, line {number}: the {'split' if row['path'] else 'path'} is blank.")
        group = row.get("speaker") or str(Path(row["path"]).parent)
        entries.append(Entry(locate(path.parent, row["path"]), clean(row["text"]), _SPLITS.get(split, split), group))
    return entries


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    lines = list(stream_lines(path, lambda line: line.removeprefix("\ufeff").rstrip("\r\n").replace("\r", " ")))
    delimiter = max("\t,;", key=next(filter(str.strip, lines), "").count)
    if delimiter == "\t":
        # Most programs write no quotes here, so a text may start with one. Only a whole quoted cell is unquoted.
        for number, line in enumerate(lines, 1):
            cells = line.split("\t")
            yield number, [c[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', c) else c for c in cells]
        return
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        yield from ((reader.line_num, cells) for cells in reader)
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}: {error}.") from None


def locate(folder: Path, written: str) -> Path:
    """The file that a list in `folder` means. Windows writes backslashes, and macOS may decompose accents."""
    if written.isascii() and "\\" not in written:
        return folder / written
    spellings = [written, *(unicodedata.normalize(form, written.replace("\\", "/")) for form in ("NFC", "NFD"))]
    return next((folder / one for one in spellings if (folder / one).exists()), folder / written)


def select(entries: Sequence[Entry], split: str) -> list[Example]:
    """One example for each file, with all its texts. With no validation split, one is held out of train."""
    if split != "test" and not any(entry.split == "valid" for entry in entries):
        entries = hold_out(entries, "valid")
    if split == "train":
        for name, count in Counter(entry.split for entry in entries if entry.split not in SPLIT_NAMES).items():
            say(f"Left out {count:,} rows whose split is {name!r}, not train, valid or test.")
    texts: dict[Path, list[str]] = {}
    for entry in entries:
        if entry.split == split:
            texts.setdefault(entry.path, []).append(entry.text)
    return [Example(str(path), tuple(several)) for path, several in texts.items()]


def hold_out(entries: Sequence[Entry], split: str) -> list[Entry]:
    """Moves about 5% of train to `split`, by a hash of names: whole groups if there are enough, or else files."""
    train = [entry for entry in entries if entry.split == "train"]
    by_group = len({entry.group for entry in train}) >= _ENOUGH_GROUPS

    def unit(entry: Entry) -> str:
        return entry.group if by_group else f"{entry.group}/{unicodedata.normalize('NFC', entry.path.name)}"

    sizes, moved, count = Counter(map(unit, train)), set(), 0
    for name in sorted(sizes, key=lambda name: hashlib.sha256(f"{split} {name}".encode()).digest()):
        if count >= min(_HELD_OUT * len(train), _MOST_HELD_OUT):
            break
        moved.add(name)
        count += sizes[name]
    return [e._replace(split=split) if e.split == "train" and unit(e) in moved else e for e in entries]

"""A table of media files with their text, as a person types it or a spreadsheet saves it."""

import csv
import hashlib
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from seqlab.contracts.task import Example
from seqlab.data.parallel import SPLIT_NAMES
from seqlab.data.text import clean, stream_lines
from seqlab.errors import UserError
from seqlab.report.console import say

NAMES = ("manifest.tsv", "manifest.csv")
_COLUMNS = ("path", "text", "split")
_HELD_OUT, _MOST_HELD_OUT = 0.05, 2000
_ENOUGH_GROUPS = 20  # for whole groups to be held out
SPLIT_OF = {alias: split for split, aliases in SPLIT_NAMES.items() for alias in aliases}


class Entry(NamedTuple):
    path: Path
    text: str
    split: str
    group: str  # the speaker, say


def find(given: str | Path) -> Path | None:
    """The manifest that --data.path=`given` means, if there is one."""
    if not given:
        raise UserError("--data.path is missing: name a manifest, or the folder of a corpus.")
    if not (path := Path(given)).exists():
        raise UserError(f"--data.path={path} does not exist.")
    found = [one for one in (path, *(path / name for name in NAMES)) if one.is_file()]
    if len(found) > 1:
        raise UserError(f"Both {found[0]} and {found[1]} exist, and either could be meant. Name one as --data.path.")
    return next(iter(found), None)


def read_manifest(path: Path, needed: tuple[str, ...] = _COLUMNS) -> list[Entry]:
    """Where `needed` allows it, a row with no split is for training, and its text may be named class or label."""
    (_, names), *rows = _rows(path, needed)
    header, entries = [name.strip().lower() for name in names], []
    splits: dict[str, str] = {}
    for name in {name for name in _COLUMNS if header.count(name) > 1}:
        raise UserError(f"{path} has two columns named {name}.")
    for number, cells in rows:
        if not _fits(cells, header):
            raise UserError(f"{path}, line {number}: {len(cells)} columns, where the header has {len(header)}.")
        row = {"split": "train", **dict(zip(header, map(str.strip, cells), strict=False))}
        split = SPLIT_OF.get(row["split"].lower(), row["split"])
        if not row["path"] or not split:
            raise UserError(f"{path}, line {number}: the {'split' if row['path'] else 'path'} is blank.")
        if splits.setdefault(row["path"], split) != split:
            raise UserError(f"{path}, line {number}: {row['path']} is in both {splits[row['path']]} and {split}.")
        group = row.get("speaker") or str(Path(row["path"]).parent)
        text = next((row[name] for name in ("text", "class", "label") if name in row), "")
        entries.append(Entry(locate(path.parent, row["path"]), clean(text), split, group))
    return entries


def _rows(path: Path, needed: tuple[str, ...]) -> list[tuple[int, list[str]]]:
    """The header and what follows it, with line numbers and without the empty rows."""
    lines = list(stream_lines(path, lambda line: line.removeprefix("\ufeff").rstrip("\r\n").replace("\r", " ")))
    named = ({cell.strip(' "') for cell in re.split("[\t,;]", line.lower())} for line in lines)
    start = next((index for index, names in enumerate(named) if names.issuperset(needed)), None)
    if start is None:
        listed = f"columns {', '.join(needed[:-1])} and {needed[-1]}" if needed[1:] else f"column {needed[0]}"
        raise UserError(f"{path} needs a header row that names the {listed}.")
    delimiter = max("\t,;", key=lines[start].count)
    # Most programs write tabs with no quoting, so a text may start with a quote that never closes.
    rows = [(n, line.split("\t")) for n, line in enumerate(lines[start:], start + 1) if line.strip()]
    if delimiter == "\t" and all(_fits(cells, rows[0][1]) for _, cells in rows):
        return [(number, [_unquoted(cell) for cell in cells]) for number, cells in rows]
    reader = csv.reader(
        (f"{line}\n" for line in lines[start:]), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    try:
        return [(start + reader.line_num, cells) for cells in reader if any(map(str.strip, cells))]
    except csv.Error as error:
        raise UserError(f"{path}, line {start + reader.line_num}: {error}.") from None


def _fits(cells: Sequence[str], header: Sequence[str]) -> bool:
    """Empty columns at the end do not count."""
    needed = max(index for index, name in enumerate(header) if name.strip()) + 1
    return len(cells) >= needed and not any(map(str.strip, cells[len(header) :]))


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', cell) else cell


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
        report_other_splits(entries)
    texts: dict[Path, list[str]] = {}
    for entry in entries:
        if entry.split == split:
            texts.setdefault(entry.path, []).append(entry.text)
    return [Example(str(path), tuple(several)) for path, several in texts.items()]


def report_other_splits(entries: Sequence[Entry]) -> None:
    for name, count in Counter(entry.split for entry in entries if entry.split not in SPLIT_NAMES).items():
        say(f"Left out {count:,} rows whose split is {name!r}, not train, valid or test.")


def held_out_size(train: int) -> int:
    return min(math.ceil(_HELD_OUT * train), _MOST_HELD_OUT)


def hold_out(entries: Sequence[Entry], split: str, whole_groups: bool = True) -> list[Entry]:
    """Moves about 5% of train to `split`, by a hash of names: whole groups if there are enough, or else files."""
    train = [entry for entry in entries if entry.split == "train"]
    groups = len({entry.group for entry in train})
    # Where each folder holds one word, say, holding a folder out would hide that word from training.
    by_group = groups >= _ENOUGH_GROUPS and len({(entry.group, entry.text) for entry in train}) >= 2 * groups
    by_group &= whole_groups

    def unit(entry: Entry) -> str:
        return entry.group if by_group else f"{entry.group}/{unicodedata.normalize('NFC', entry.path.name)}"

    sizes, moved, count = Counter(map(unit, train)), set(), 0
    for name in sorted(sizes, key=lambda name: hashlib.sha256(f"{split} {name}".encode()).digest()):
        if count >= held_out_size(len(train)):
            break
        moved.add(name)
        count += sizes[name]
    return [e._replace(split=split) if e.split == "train" and unit(e) in moved else e for e in entries]

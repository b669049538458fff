"""Reads text with one example a line."""

import gzip
import itertools
import lzma
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from seqlab.errors import UserError

OPENERS: dict[str, Callable[..., Any]] = {"": open, ".gz": gzip.open, ".xz": lzma.open}


def clean(text: str) -> str:
    """One spelling for text that looks the same: composed accents, single spaces and no byte-order marks."""
    return " ".join(unicodedata.normalize("NFC", text.replace("\ufeff", "")).split())


def decode_lines(lines: Iterable[bytes], name: str, tidy: Callable[[str], str] = clean) -> Iterator[str]:
    """Only a line feed ends a line. Other separators (U+2028, a form feed, a stray CR) are spaces inside one."""
    for number, raw in enumerate(lines, 1):
        try:
            line = raw.decode("utf-8")
        except UnicodeDecodeError as error:
            raise UserError(
                f"{name}, line {number}: byte 0x{raw[error.start]:02x} is not UTF-8. Save the file as UTF-8."
            ) from None
        if "\0" in line:
            raise UserError(f"{name}, line {number}: a NUL byte, so this is not UTF-8 text. Save the file as UTF-8.")
        if number == 1 and not line.endswith("\n") and "\r" in line.rstrip():
            raise UserError(f"{name} ends its lines with CR alone. Save it with LF or CRLF line endings.")
        yield tidy(line)


def stream_lines(path: Path, tidy: Callable[[str], str] = clean) -> Iterator[str]:
    try:
        with OPENERS.get(path.suffix, open)(path, "rb") as file:
            yield from decode_lines(file, str(path), tidy)
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise UserError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def align(paths: Sequence[Path], columns: Sequence[Iterable[str]]) -> Iterator[tuple[str, ...]]:
    """A line of each file at a time. They must have equally many, but blank lines at the end do not count."""
    rows, blanks, shortest = enumerate(itertools.zip_longest(*columns), 1), 0, 0
    for number, row in rows:
        shortest += None not in row
        if not any(row):
            blanks += 1
        elif None in row:
            long = next(index for index, line in enumerate(row) if line)
            count = number + sum(later[long] is not None for _, later in rows)
            raise UserError(
                f"{paths[long]} has {count:,} lines but {paths[row.index(None)]} has {shortest:,}. "
                "They must match line by line."
            )
        else:
            yield from itertools.repeat(("",) * len(paths), blanks)
            yield row
            blanks = 0

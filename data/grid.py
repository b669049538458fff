"""The GRID corpus (Cooke et al. 2006): clips, and .align files that time each of their words."""

from collections.abc import Iterator
from pathlib import Path

from seqlab.data.manifest import Entry
from seqlab.data.text import stream_lines
from seqlab.errors import UserError
from seqlab.report.console import say

SUFFIXES = (".mp4", ".mpg", ".mpeg", ".mov", ".m4v", ".avi", ".mkv", ".webm")
_SILENCES = ("sil", "sp")
_TICKS_PER_PICTURE = 1000


def find_alignment(clip: Path) -> Path | None:
    """Beside the clip, in an align folder there, or in one beside the speakers' folders."""
    speaker = clip.absolute().parent
    folders = [speaker, speaker / "align", *(speaker.parent / name / speaker.name for name in ("align", "alignments"))]
    return next((path for folder in folders if (path := folder / f"{clip.stem}.align").is_file()), None)


def read_alignment(path: Path) -> list[tuple[float, float, str]]:
    """Each word, with its start and end in pictures."""
    words = []
    for number, line in enumerate(stream_lines(path), 1):
        match line.split():
            case [start, end, word] if start.isdecimal() and end.isdecimal() and int(start) <= int(end):
                words.append((int(start) / _TICKS_PER_PICTURE, int(end) / _TICKS_PER_PICTURE, word))
            case [_, *_]:
                raise UserError(f"{path}, line {number}: expected a start, an end and a word.")
    return [timed for timed in words if timed[2] not in _SILENCES]


def read_grid(folder: Path) -> Iterator[Entry]:
    """Every clip that has an alignment, as training data."""
    clips = sorted(path for path in folder.rglob("[!.]*") if path.suffix.lower() in SUFFIXES)
    aligned = {clip: path for clip in clips if (path := find_alignment(clip))}
    if not aligned:
        raise UserError(f"{folder} has no manifest.tsv, and no clip with an .align file.")
    if len(aligned) < len(clips):
        say(f"Left out {len(clips) - len(aligned):,} of {len(clips):,} clips, which have no .align file.")
    for clip, path in aligned.items():
        text = " ".join(word for *_, word in read_alignment(path))
        yield Entry(clip, text, "train", str(clip.parent.relative_to(folder)))

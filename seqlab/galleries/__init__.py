"""What `seqlab sample` makes for each task: a function from a run and the command's flags to files, by name."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from seqlab.config.commands import SampleArguments
from seqlab.data.signals.corpus import Signals
from seqlab.data.signals.files import find_all
from seqlab.data.signals.pixels import PictureFile, as_picture

Files = dict[str, bytes]
_GAP, _GAP_GREY = 1, 96


def lines(run: Any, arguments: SampleArguments) -> Files:
    return {"samples.txt": "".join(f"{line}\n" for line in run.sample(arguments.count)).encode()}


def chosen_labels(arguments: SampleArguments) -> dict[str, Any]:
    return {kind: name for kind, name in (("class", arguments.label), ("speaker", arguments.speaker)) if name}


def input_paths(run: Any, arguments: SampleArguments) -> list[Path]:
    return [entry.path for entry in find_all(Path(arguments.input).expanduser(), run.task.suffixes())]


def open_pixels(run: Any, kind: type[PictureFile], paths: list[Path]) -> Signals:
    """A user's files, cropped and scaled to what the model knows."""
    return Signals(run.signal, kind.read(paths, run.signal.frame[:2], resize=True, keep=False), {}, "")


def sheet(cells: np.ndarray) -> bytes:
    """A PNG of [rows, columns, height, width, channels], with a line between neighbours."""
    framed = np.pad(cells, ((0, 0), (0, 0), (_GAP, 0), (_GAP, 0), (0, 0)), constant_values=_GAP_GREY)
    rows, columns, height, width, channels = framed.shape
    whole = framed.swapaxes(1, 2).reshape(rows * height, columns * width, channels)[_GAP:, _GAP:]
    as_picture(whole).save(file := io.BytesIO(), "PNG", optimize=True)
    return file.getvalue()

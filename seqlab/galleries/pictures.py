"""A grid of samples, completions of a user's pictures, and the softmax of one pixel."""

import io
import math
from pathlib import Path
from typing import Any

import numpy as np

from seqlab.config.commands import SampleArguments
from seqlab.contracts.signal import EMBEDDING, WHITE
from seqlab.data.signals.files import read_vectors
from seqlab.data.signals.pixels import PictureFile, as_picture
from seqlab.errors import UserError
from seqlab.galleries import Files, chosen_labels, input_paths, open_pixels, sheet
from seqlab.report.console import say
from seqlab.runs.signals import SignalRun

_HIDDEN = 128  # the grey of what is occluded


def pictures(run: SignalRun, arguments: SampleArguments) -> Files:
    pixel, conditions = _pixel(arguments.pixel, run.signal.frame), chosen_labels(arguments)
    if arguments.embeddings:
        conditions[EMBEDDING] = read_vectors(Path(arguments.embeddings).expanduser(), run.signal.embedding)
    elif run.signal.embedding:
        raise UserError(f"--embeddings is missing: {run.workdir} needs a .npy file of vectors to draw from.")
    name, cells, shown = (_completions if arguments.input else _grid)(run, arguments, conditions)
    files = {name: sheet(cells)}
    if pixel:
        own = {kind: np.atleast_1d(given)[:1] for kind, given in conditions.items()}
        files["softmax.png"] = _plot(shown, pixel, run.probabilities(shown[None], own)[0][pixel])
    return files


def _grid(run: SignalRun, arguments: SampleArguments, conditions: dict[str, Any]) -> tuple[str, np.ndarray, np.ndarray]:
    """`count` samples for each embedding or class; or, with neither, `count` in all."""
    names = run.signal.names.get("class") if "class" not in conditions else None
    if names and EMBEDDING not in conditions:
        conditions = {"class": names}
        say(f"The rows are {', '.join(names)}.")
    rows = max((len(given) for given in conditions.values() if not isinstance(given, str)), default=1)
    run.check_count(rows * arguments.count)
    drawn = run.sample(rows * arguments.count, _repeated(conditions, arguments.count))
    columns = arguments.count if rows > 1 else max(min(arguments.count, 10), math.isqrt(arguments.count))
    cells = np.pad(drawn, [(0, -len(drawn) % columns)] + [(0, 0)] * 3, constant_values=_HIDDEN)
    return "samples.png", cells.reshape(-1, columns, *drawn.shape[1:]), drawn[0]


def _completions(
    run: SignalRun, arguments: SampleArguments, conditions: dict[str, Any]
) -> tuple[str, np.ndarray, np.ndarray]:
    """A row for each picture: occluded, its completions, the original."""
    paths, kept = input_paths(run, arguments), round(arguments.keep * run.signal.frame[0])
    run.check_count(len(paths) * arguments.count)
    originals = open_pixels(run, PictureFile, paths).values(np.arange(len(paths)), 1)
    start = originals[:, 0, :kept].repeat(arguments.count, axis=0)
    drawn = run.sample(len(start), _repeated(conditions, arguments.count), start)
    occluded = originals.copy()
    occluded[:, :, kept:] = _HIDDEN
    cells = np.concatenate([occluded, drawn.reshape(len(paths), -1, *drawn.shape[1:]), originals], axis=1)
    return "completions.png", cells, originals[0, 0]


def _repeated(conditions: dict[str, Any], count: int) -> dict[str, Any]:
    """From one for each row to one for each cell."""
    return {kind: x if isinstance(x, str) or len(x) == 1 else np.repeat(x, count, 0) for kind, x in conditions.items()}


def _pixel(given: tuple[str, ...], frame: tuple[int, ...]) -> tuple[int, ...]:
    if given and (len(given) != 2 or not all(n.isdecimal() and int(n) < side for n, side in zip(given, frame[:2]))):  # noqa: B905
        raise UserError(f"--pixel={','.join(given)}: expected ROW,COLUMN, from 0,0 to {frame[0] - 1},{frame[1] - 1}.")
    return tuple(map(int, given))


def _plot(picture: np.ndarray, pixel: tuple[int, ...], probabilities: np.ndarray) -> bytes:
    """`probabilities` is [channels, levels]."""
    from matplotlib.figure import Figure

    figure = Figure((7, 2.4), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(1, 2.2))
    left.imshow(as_picture(picture).convert("RGB"), interpolation="nearest")
    left.plot(pixel[1], pixel[0], "s", markersize=9, markerfacecolor="none", markeredgecolor="orange")
    left.set_axis_off()
    levels = np.linspace(0, WHITE, probabilities.shape[1])
    colours = ["tab:red", "tab:green", "tab:blue"] if len(probabilities) == 3 else ["black"]
    for colour, softmax, value in zip(colours, probabilities, picture[pixel], strict=True):
        right.bar(levels, softmax, width=1 if len(levels) > 2 else 40, color=colour, alpha=0.5)
        right.axvline(value, color=colour, linestyle=":")
    right.set(xlabel=f"value at row {pixel[0]}, column {pixel[1]} (dotted: the picture's own)", ylabel="probability")
    figure.savefig(file := io.BytesIO(), format="png")
    return file.getvalue()

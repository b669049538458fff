"""Draws attention: a picture for each layer, with a panel for each head; or heat maps on a photograph."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from seqlab.contracts.medium import Photo, Talk, Timeline
from seqlab.report.console import say

Axis = list[str] | Timeline

MOST_LABELS = 150  # along an axis
_INCHES_PER_TOKEN = 0.16
_INCHES_PER_SECOND, _MOST_INCHES = 1.5, 12
_SPECTROGRAM_INCHES = 1.0
# The title, and what lies along the rows and the columns.
_WORDING = {
    "source": ("Attention over the source", "Output", "Source"),
    "lips": ("Attention over the lips", "Output", "Video"),
    "sound": ("Attention over the sound", "Output", "Sound"),
    "encoder": ("Self-attention of the encoder", "Source", "Attends to"),
    "decoder": ("Self-attention of the decoder", "Output", "Attends to"),
}


def save_attention(maps: Mapping[str, Any], folder: Path, name: str) -> None:
    """`maps` are those of `Run.attention`."""
    folder.mkdir(parents=True, exist_ok=True)
    for kind, (weights, queries, keys) in _by_stream(maps).items():
        if any(isinstance(axis, list) and len(axis) > MOST_LABELS for axis in (queries, keys)):
            say(f"No picture of {name}-{kind}: it has more than {MOST_LABELS} tokens on a side.")
            continue
        for layer, heads in enumerate(weights, 1):
            title, *sides = _WORDING[kind]
            title, stem = (f"{title}, layer {layer}", f"{kind}-layer{layer}") if len(weights) > 1 else (title, kind)
            if isinstance(keys, Photo):
                figure = _heat_maps(heads.mean(axis=0), queries, keys)
            else:
                figure = _figure(heads, queries, keys, title, *sides)
            figure.savefig(folder / f"{name}-{stem}.png", dpi=100)


def _by_stream(maps: Mapping[str, Any]) -> Mapping[str, Any]:
    if "source" not in maps or not isinstance(maps["source"][2], Talk):
        return maps
    weights, queries, (frames, *shown) = maps["source"]
    parts = zip(("lips", "sound"), np.split(weights, [frames], axis=-1), shown, strict=True)
    return {kind: (part / part.sum(-1, keepdims=True), queries, axis) for kind, part, axis in parts if axis}


def _heat_maps(weights: np.ndarray, words: list[str], photo: Photo) -> Any:
    """The photograph, and then a copy for each word that is bright where the model looks."""
    from matplotlib.figure import Figure

    height, width, _ = photo.pixels.shape
    columns = min(len(words) + 1, 7)
    rows, side = -(-(len(words) + 1) // columns), math.isqrt(weights.shape[1])
    figure = Figure(figsize=(1.6 * columns, (1.6 * min(height / width, 2) + 0.3) * rows), layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False).flatten()
    for axes in panels:
        axes.set_axis_off()
    panels[0].imshow(photo.pixels)
    for axes, word, looked in zip(panels[1:], words, weights, strict=False):
        shade = np.zeros((side, side, 4))
        shade[..., 3] = 0.85 * (1 - looked / looked.max()).reshape(side, side)
        extent = axes.imshow(photo.pixels).get_extent()
        axes.imshow(shade, extent=extent, interpolation="bicubic")
        axes.set_title(word, fontsize=11, parse_math=False)
    return figure


def _figure(heads: np.ndarray, queries: Axis, keys: Axis, title: str, down: str, across: str) -> Any:
    from matplotlib.figure import Figure

    columns = next(count for count in (4, 3, 2, 1) if len(heads) % count == 0)
    rows, above = len(heads) // columns, [_strip_inches(keys)] if isinstance(keys, Timeline) else []
    heights = above + [_inches(queries)] * rows
    size = columns * (_inches(keys) + 0.2) + _margin(queries) + 1.4, sum(heights) + 0.3 * rows + _margin(keys) + 0.8
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(len(heights), columns, squeeze=False, height_ratios=heights)
    if isinstance(keys, Timeline):
        for axes in grid[0]:
            axes.imshow(keys.picture, origin="lower", aspect="auto", cmap="gray" if keys.film else "magma")
            axes.set(xticks=[], yticks=[])
        grid[0, 0].set_ylabel("Lips" if keys.film else "Frequency")
    panels = grid[len(above) :]
    for head, (axes, weights) in enumerate(zip(panels.flat, heads, strict=True)):
        extent = 0, _span(keys), _span(queries), 0
        image = axes.imshow(weights, cmap="Blues", vmin=0, vmax=heads.max(), aspect="auto", extent=extent)
        _label(axes.xaxis, keys, across, shown=head // columns == rows - 1, rotation=90)
        _label(axes.yaxis, queries, down, shown=head % columns == 0)
        axes.set_title(f"Head {head + 1}" if len(heads) > 1 else "", fontsize=9)
    figure.suptitle(title)
    figure.colorbar(image, ax=grid, shrink=0.8, aspect=30, label="Weight")
    return figure


def _label(side: Any, axis: Axis, name: str, shown: bool, rotation: int = 0) -> None:
    if not shown:
        side.set_ticks([])
    elif isinstance(axis, Timeline):
        side.set_label_text(f"{name} (seconds)")
    else:
        # A token may have a dollar sign.
        side.set_ticks(np.arange(len(axis)) + 0.5, axis, fontsize=8, rotation=rotation, parse_math=False)
        side.set_label_text(name)


def _span(axis: Axis) -> float:
    return axis.seconds if isinstance(axis, Timeline) else len(axis)


def _inches(axis: Axis) -> float:
    if isinstance(axis, Timeline):
        return float(np.clip(_INCHES_PER_SECOND * axis.seconds, 2.5, _MOST_INCHES))
    return max(2.0, _INCHES_PER_TOKEN * len(axis))


def _strip_inches(strip: Timeline) -> float:
    height, width = strip.picture.shape
    return _inches(strip) * height / width if strip.film else _SPECTROGRAM_INCHES


def _margin(axis: Axis) -> float:
    return 0.3 if isinstance(axis, Timeline) else 0.07 * max(map(len, axis))

"""Draws attention: a picture for each layer, with a panel for each head."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from seqlab.report.console import say

MOST_LABELS = 150  # along an axis
_INCHES_PER_TOKEN = 0.16
# The title, and what lies along the rows and the columns.
_WORDING = {
    "source": ("Attention over the source", "Output", "Source"),
    "encoder": ("Self-attention of the encoder", "Source", "Attends to"),
    "decoder": ("Self-attention of the decoder", "Output", "Attends to"),
}


def save_attention(maps: Mapping[str, Any], folder: Path, name: str) -> None:
    """`maps` are those of `Run.attention`."""
    folder.mkdir(parents=True, exist_ok=True)
    for kind, (weights, queries, keys) in maps.items():
        if max(len(queries), len(keys)) > MOST_LABELS:
            say(f"No picture of {name}-{kind}: it has more than {MOST_LABELS} tokens on a side.")
            continue
        for layer, heads in enumerate(weights, 1):
            title, *sides = _WORDING[kind]
            title, stem = (f"{title}, layer {layer}", f"{kind}-layer{layer}") if len(weights) > 1 else (title, kind)
            _figure(heads, queries, keys, title, *sides).savefig(folder / f"{name}-{stem}.png", dpi=100)


def _figure(heads: np.ndarray, queries: Sequence[str], keys: Sequence[str], title: str, down: str, across: str) -> Any:
    from matplotlib.figure import Figure

    columns = next(count for count in (4, 3, 2, 1) if len(heads) % count == 0)
    rows, margin = len(heads) // columns, 0.07 * max(map(len, [*queries, *keys]))
    width, height = (max(1.5, _INCHES_PER_TOKEN * len(labels)) for labels in (keys, queries))
    size = columns * (width + 0.2) + margin + 1.6, rows * (height + 0.3) + margin + 1
    figure = Figure(figsize=size, layout="compressed")
    grid = figure.subplots(rows, columns, squeeze=False)
    for head, (axes, weights) in enumerate(zip(grid.flat, heads, strict=True)):
        image = axes.imshow(weights, cmap="Blues", vmin=0, vmax=1)
        style = {"fontsize": 8, "parse_math": False}  # a token may have a dollar sign
        bottom, left = keys if head // columns == rows - 1 else [], queries if head % columns == 0 else []
        axes.set_xticks(range(len(bottom)), bottom, rotation=90, **style)
        axes.set_yticks(range(len(left)), left, **style)
        axes.set(xlabel=across if bottom else "", ylabel=down if left else "")
        axes.set_title(f"Head {head + 1}" if len(heads) > 1 else "", fontsize=9)
    figure.suptitle(title)
    figure.colorbar(image, ax=grid, shrink=0.8, aspect=30, label="Weight")
    return figure

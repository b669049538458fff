"""A table's report as one HTML file that needs no other: grids, learning curves, example outputs and attention."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
from matplotlib import colormaps
from matplotlib.figure import Figure

from seqlab.report import tables

Exhibit = Mapping[str, Any]


def render(results: tables.Results, exhibits: Sequence[Exhibit]) -> str:
    columns: dict[str, list[Exhibit]] = {}
    for exhibit in exhibits:
        columns.setdefault(exhibit["column"], []).append(exhibit)
    source = Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
    return jinja2.Template(source, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined).render(
        results=results,
        grids=tables.grids(results),
        remarks=tables.remarks(results),
        sweeps=tables.sweeps(results),
        columns=columns,
        curves={name: _curves(shown) for name, shown in columns.items()},
    )


def _curves(exhibits: Sequence[Exhibit]) -> str:
    """Validation scores, as base64 PNG. Rows with the same start share a panel."""
    starts = list(dict.fromkeys(exhibit["from"] for exhibit in exhibits))
    figure = Figure(figsize=(6 * len(starts), 3.8), layout="constrained")
    for axes, start in zip(figure.subplots(1, len(starts), squeeze=False)[0], starts, strict=True):
        group, lines = [exhibit for exhibit in exhibits if exhibit["from"] == start], []
        colours = colormaps["tab10" if len(group) <= 10 else "tab20"]
        for index, exhibit in enumerate(group):
            rows = [row for row in exhibit["history"] if row["split"] == "valid"]
            name = next(key for key in rows[0] if key not in ("step", "split"))
            lines += axes.plot(
                *zip(*((row["step"], row[name]) for row in rows), strict=True), ".-", c=colours(index % 20)
            )
        axes.set_xlabel(f"Updates after {start}" if start else "Updates", parse_math=False)
        axes.set_ylabel(f"Validation {name}", parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
        names = [exhibit["row"] for exhibit in group]
        for text in axes.legend(lines, names, fontsize=8, frameon=False, loc="upper left", bbox_to_anchor=(1, 1)).texts:
            text.set_parse_math(False)
    figure.savefig(file := io.BytesIO(), format="png", dpi=130)
    return base64.b64encode(file.getvalue()).decode()

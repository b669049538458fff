"""Lays out the results of a table, and writes them for the terminal and as Markdown, LaTeX and CSV."""

import csv
import io
import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from seqlab.report.console import print_table

Results = Mapping[str, Any]

_TITLES = {
    **{"bleu": "BLEU", "bleu1": "BLEU-1", "bleu_length_ratio": "length ratio", "chrf": "chrF", "meteor": "METEOR"},
    **{"cider": "CIDEr", "rouge1": "ROUGE-1", "rouge2": "ROUGE-2", "rougeL": "ROUGE-L", "bracket_f1": "F1"},
    **{"wer": "WER", "cer": "CER", "per": "PER", "nats_per_frame": "nats a frame"},
    "tokens_per_second": "tokens a second",
}
_FORMATS = {"parameters": ",.0f", "tokens_per_second": ",.0f", "minutes": ".1f", "bleu_length_ratio": ".3f"}
_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "-": "-{}", "\n": " "},
    **{"±": r"$\pm$", "→": r"$\to$"},
}


class Grid(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def grids(results: Results) -> list[Grid]:
    """Neighbouring columns that have the same rows share a grid."""
    columns: dict[str, list[Any]] = {}
    for cell in results["cells"]:
        columns.setdefault(cell["column"], []).append(cell)
    found: list[Grid] = []
    for name, cells in columns.items():
        rows = [cell["row"] for cell in cells]
        if not found or [row[0] for row in found[-1].rows] != rows:
            found.append(Grid([""], [[row] for row in rows]))
        for title, texts in _fields(name, cells):
            found[-1].header.append(title)
            for row, text in zip(found[-1].rows, texts, strict=True):
                row.append(text)
    return found


def remarks(results: Results) -> list[str]:
    """How to read the grids, the table's own notes, and where it ran."""
    cells, lines = results["cells"], []
    counts = " or ".join(map(str, sorted({len(cell["seeds"]) for cell in cells})))
    spread = "one seed" if counts == "1" else f"mean ± standard deviation over {counts} seeds"
    lines.append(f"Scores on the {results['split']} split: {spread}.")
    against: dict[str, dict[str, None]] = {}
    for cell in (cell for cell in cells if cell["p_value"] is not None):
        against.setdefault(cell["baseline"], {})[cell["row"]] = None
    usual = max(against, key=lambda name: len(against[name]), default="")
    if others := [f"{' and '.join(rows)} against {name}" for name, rows in against.items() if name != usual]:
        lines.append(f"p tests {'; '.join(others)}; and the other rows against {usual}.")
    elif usual:
        lines.append(f"p tests each row against {usual}.")
    if results["missing"]:
        lines.append(f"Unfinished: {results['missing']} scores are still missing.")
    where = f"on {' and '.join(results['hardware'])}, at {' and '.join(results['commit'])}"
    return [*lines, *results["notes"], f"The runs shown trained for {results['minutes']:,.0f} minutes {where}."]


def sweeps(results: Results) -> list[Grid]:
    """What was tried, with the validation score of seed 0. None if nothing was."""
    rows = [
        [cell["row"], cell["column"], "; ".join(map(_trial, cell["sweep"]))]
        for cell in results["cells"]
        if cell["sweep"]
    ]
    return [Grid(["Sweep", "", "Validation scores; * was chosen"], rows)] * bool(rows)


def n_best_lists(exhibits: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """The first example of each cell that keeps several outputs."""
    lists = [{"row": one["row"], **one["texts"][0]} for one in exhibits if one["texts"]]
    return [one for one in lists if len(one["outputs"]) > 1]


def print_results(results: Results) -> None:
    for grid in (*grids(results), *sweeps(results)):
        print_table(*grid)
        print()
    for one in results["n_best"]:
        found = [[rank, out["text"], out["score"], out["wer"]] for rank, out in enumerate(one["outputs"], 1)]
        print_table([one["row"], one["source"], "score", "WER"], [["truth", one["references"][0], "", ""], *found])
        print()
    print("\n".join(remarks(results)))


def markdown(results: Results, level: int = 1) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&#~$]", r"\\\g<0>", " ".join(text.split()))

    def table(grid: Grid) -> str:
        rows = _joined([grid.header, ["---"] * len(grid.header), *grid.rows], " | ", escape)
        return "\n".join(f"| {row} |" for row in rows)

    parts = [f"{'#' * level} {escape(results['title'])}", f"    {results['command']}", *map(table, grids(results))]
    parts += ["\n".join(f"- {escape(line)}" for line in remarks(results)), *map(table, sweeps(results))]
    return "\n\n".join(parts) + "\n"


def latex(results: Results) -> str:
    def escape(text: str) -> str:
        return text.translate(str.maketrans(_LATEX))

    lines = [r"% Needs \usepackage{booktabs}.", r"\begin{table}", r"\centering"]
    for grid in grids(results):
        header, *rows = (rf"{row} \\" for row in _joined([grid.header, *grid.rows], " & ", escape))
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(grid.header) - 1)}}}", r"\toprule", header, r"\midrule", *rows]
        lines += [r"\bottomrule", r"\end{tabular}", ""]
    caption = escape(" ".join([f"{results['title']}.", *remarks(results)]))
    return "\n".join([*lines, rf"\caption{{{caption}}}", r"\end{table}", ""])


def csv_text(results: Results) -> str:
    """A line for each figure of each seed."""
    writer = csv.writer(file := io.StringIO())
    writer.writerow(["row", "column", "measure", "seed", "value", "published", "baseline", "p_value"])
    for cell in results["cells"]:
        for index, (name, values) in enumerate(cell["values"].items()):
            rest = [cell["published"].get(name), cell["baseline"], None if index else cell["p_value"]]
            for seed, value in zip(cell["seeds"], values, strict=True):
                writer.writerow(map(_no_formula, [cell["row"], cell["column"], name, seed, value, *rest]))
    return file.getvalue()


def _fields(column: str, cells: Sequence[Any]) -> list[tuple[str, list[str]]]:
    """The title and the texts of each measure, of its published figures, and of the first one's p-values."""
    fields = []
    for index, name in enumerate(max((cell["values"] for cell in cells), key=len)):
        own = [[*cell["values"], *[None] * index][index] for cell in cells]  # a row may show measures of its own
        title = " ".join([column * (index == 0), _TITLES.get(name, name)]).strip()
        fields.append((title, [_summary(cell, key) if key else "" for cell, key in zip(cells, own, strict=True)]))
        if index == 0:
            fields.append(("p", [_p_value(cell["p_value"]) for cell in cells]))
        fields.append(
            ("published", [str(cell["published"].get(key, "")) for cell, key in zip(cells, own, strict=True)])
        )
    return [field for field in fields if any(field[1])]


def _summary(cell: Mapping[str, Any], name: str) -> str:
    values, style = [x for x in cell["values"][name] if x is not None], _FORMATS.get(name, ".2f")
    text = f"{statistics.mean(values):{style}}" if values else "–"
    if len(values) > 1 and name not in _FORMATS:
        text += f" ± {statistics.stdev(values):{style}}"
    return text + f" ({cell['diverged']} diverged)" * bool(cell["diverged"])


def _p_value(value: float | None) -> str:
    return "" if value is None else "<0.001" if value < 0.001 else f"{value:.3f}"


def _trial(trial: Mapping[str, Any]) -> str:
    flags = " ".join(f"--{name}={value}" for name, value in trial["flags"].items())
    return f"{flags}: " + ("diverged" if trial["valid"] is None else f"{trial['valid']:.2f}") + "*" * trial["chosen"]


def _joined(rows: Sequence[Sequence[str]], between: str, escape: Callable[[str], str]) -> list[str]:
    return [between.join(map(escape, row)) for row in rows]


def _no_formula(value: Any) -> Any:
    """A spreadsheet would run text that starts so."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value

"""Prints scores and comparisons."""

from collections.abc import Mapping, Sequence
from typing import Any

from seqlab.contracts.task import Example
from seqlab.report.console import print_table


def print_scores(scores: Mapping[str, Any], metrics: Sequence[str]) -> None:
    for name in metrics:
        line = f"{name:<{max(6, *map(len, metrics))}} {scores[name]:6.2f}"
        if f"{name}_malformed" in scores:
            line += "".join(f"  {part} {scores[f'{name}_{part}']:.2f}" for part in ("precision", "recall"))
            line += f"  malformed {scores[f'{name}_malformed']:,}"
        if f"{name}_bound" in scores:
            line += f"  lower bound {scores[f'{name}_bound']:.2f}  above it {scores[f'{name}_above_bound']:.2f}"
        if f"{name}_length_ratio" in scores:
            line += f"  length ratio {scores[f'{name}_length_ratio']:.3f}"
        print(f"{line}  {scores.get(f'{name}_signature', '')}".rstrip())


def print_n_best(example: Example, outputs: Sequence[Any], error_rates: Sequence[float]) -> None:
    """`outputs` are a search's, best first."""
    raw = outputs[0].log_prob is None
    rows = [
        [rank, output.text, output.score if raw else output.log_prob, error]
        for rank, (output, error) in enumerate(zip(outputs, error_rates, strict=True), 1)
    ]
    print(example.source)
    header = ["rank", "text", "score" if raw else "log p", "WER"]
    print_table(header, [*(["truth", text, "", ""] for text in example.references), *rows])
    print()


def print_comparison(rows: Sequence[Mapping[str, Any]]) -> None:
    """The first row is the baseline."""
    metrics = rows[0]["metrics"]
    ratios = [f"{name}_length_ratio" for name in metrics if f"{name}_length_ratio" in rows[0]][:1]
    print_table(
        ["run", "step", *metrics, *("length ratio" for _ in ratios), f"p ({metrics[0]})"],
        [
            [
                *(row[name] for name in ("run", "step", *metrics)),
                *(f"{row[name]:.3f}" for name in ratios),
                "baseline" if row["p_value"] is None else f"{row['p_value']:.4f}",
            ]
            for row in rows
        ],
    )
    for name in metrics:
        if f"{name}_signature" in rows[0]:
            print(f"{name}: {rows[0][f'{name}_signature']}")

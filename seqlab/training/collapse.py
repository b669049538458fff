"""Notices when training has wrecked a model that was better before."""

from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

# For each statistic of the samples, the range that is normal as a multiple of its value at the best checkpoint.
_NORMAL = {"length": (0.5, 2.0), "eos_rate": (0.5, float("inf")), "entropy": (0.1, float("inf"))}


def collapse_signs(
    history: Sequence[Mapping[str, Any]], best_step: int, metric: str, higher_is_better: bool
) -> list[str]:
    """How the latest rows of metrics.jsonl differ alarmingly from those of `best_step`."""
    worse = (0.5, float("inf")) if higher_is_better else (0.0, 2.0)
    signs = []
    # One row of training statistics may come from a few batches of unusual length, so several are taken together.
    for split, ranges, span in (("valid", {metric: worse}, 1), ("train", _NORMAL, 5)):
        rows = [row for row in history if row["split"] == split and row["step"] >= best_step]
        for name, (low, high) in ranges.items():
            values = [row[name] for row in rows if name in row]
            then, now = (median(part or [0]) for part in (values[:span], values[-span:]))
            if then > 0 and not low <= now / then <= high:
                signs.append(f"{name} went from {then:.3g} to {now:.3g}")
    return signs

"""Prints and plots what `diagnose` found."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from seqlab.report.console import print_table

_CURVES = {
    "teacher_forced": "teacher-forced",
    "free_running": "free-running",
    "free_running_aligned": "free-running, aligned",
}


def print_diagnosis(result: Mapping[str, Any]) -> None:
    bias, variance, exposure = result["bias"], result["variance"], result["exposure"]
    print(f"{result['loss']} at step {result['step']}\n")
    if bias is None:
        print("Bias: not measured, because the loss declares no exact objective.")
    else:
        print(
            f"Bias: {'FOUND' if bias['biased'] else 'none found'} (z = {bias['z']:.1f}). On a tiny problem, the mean "
            f"of {bias['draws']:,} estimates is {bias['error']:.2%} from the exact gradient; "
            f"chance explains {bias['expected_error']:.2%}."
        )
    print(f"\nVariance of the gradient, from {variance['draws']} draws for {variance['examples']} examples:")
    rows = [_variance_row(name.replace("_", " "), **variance[name]) for name in ("same_batch", "across_batches")]
    print_table(["", "variance", "‖mean‖²", "ratio"], rows)
    print("\nToken error of greedy search on the validation data:")
    counts = exposure["references"]
    means = [100 * sum(n * error for n, error in zip(counts, exposure[name], strict=True)) for name in _CURVES]
    print_table([f"{label} (%)" for label in _CURVES.values()], [[mean / sum(counts) for mean in means]])
    print(f"By position: {result['plot']}")


def _variance_row(name: str, variance: float, signal: float) -> list[str]:
    if signal <= 0:
        return [name, f"{variance:.3g}", "too small to measure", ""]
    return [name, f"{variance:.3g}", f"{signal:.3g}", f"{variance / signal:.3g}"]


def plot_exposure_bias(result: Mapping[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    figure, exposure = Figure(figsize=(6.5, 4), layout="constrained"), result["exposure"]
    axes = figure.subplots()
    for (name, label), marker in zip(_CURVES.items(), "os^", strict=True):
        errors = [100 * error for error in exposure[name]]
        axes.plot(range(1, len(errors) + 1), errors, marker=marker, markersize=4, label=label)
    axes.set(
        xlabel="Position in the reference", ylabel="Token error (%)", title=f"Exposure bias at step {result['step']}"
    )
    axes.set_ylim(bottom=0)
    axes.locator_params(axis="x", integer=True)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=150)

"""Scores a set of hypotheses by name, and tests whether two sets differ by more than chance."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from seqlab import registry
from seqlab.config.schema import ScoreConfig
from seqlab.contracts.metric import Metric, References
from seqlab.errors import UserError

_TRIALS = 10_000
Outputs = Mapping[str, Sequence[Any]]  # of a model on some examples, under each `Metric.reads` that is needed


def create_metric(name: str, config: ScoreConfig) -> Metric:
    return registry.find("metric", name)(config)


def needs(names: Sequence[str], config: ScoreConfig) -> set[str]:
    return {create_metric(name, config).reads for name in names}


def gather(names: Sequence[str], config: ScoreConfig, **makers: Callable[[], Sequence[Any]]) -> Outputs:
    """Makes only the outputs that these metrics read."""
    return {kind: makers[kind]() for kind in needs(names, config)}


def score(outputs: Outputs, references: References, names: Sequence[str], config: ScoreConfig) -> dict[str, Any]:
    """Each metric under its name, and what goes with it under longer ones: "bleu_signature"."""
    results = {}
    for name in names:
        metric = create_metric(name, config)
        if metric.reads not in outputs:
            raise UserError(f"--metric={name} measures a model, not its output. Use it with `seqlab evaluate`.")
        totals = statistics(metric, outputs[metric.reads], references).sum(axis=0)
        results[name] = metric.score(totals)
        results |= {f"{name}_{key}": value for key, value in metric.details(totals).items()}
    return results


def paired_p_value(metric: Metric, first: Sequence[Any], second: Sequence[Any], references: References) -> float:
    return randomisation_test(metric, *(statistics(metric, outputs, references)[None] for outputs in (first, second)))


def randomisation_test(metric: Metric, first: np.ndarray, second: np.ndarray) -> float:
    """Two-sided approximate randomisation (Riezler and Maxwell 2005), on statistics [seeds, sentences, ...].

    The share of trials, each swapping the two systems' outputs on a random half of the sentences, whose mean scores lie
    at least as far apart as the real ones. A sentence is swapped under all seeds at once, as they are not independent.
    """
    a, b = first.astype(float), second.astype(float)
    totals, differences = (a.sum(axis=1), b.sum(axis=1)), (b - a)[:, (a != b).any(axis=(0, 2))]

    def distance(moved: Any) -> float:
        pairs = zip(totals[0] + moved, totals[1] - moved, strict=True)
        return abs(sum(metric.score(x) - metric.score(y) for x, y in pairs))

    observed, random = distance(0), np.random.default_rng(0)
    trials = (distance(random.integers(2, size=differences.shape[1]) @ differences) for _ in range(_TRIALS))
    return (sum(trial >= observed - 1e-9 for trial in trials) + 1) / (_TRIALS + 1)


def statistics(metric: Metric, hypotheses: Sequence[Any], references: References) -> np.ndarray:
    if not hypotheses:
        raise UserError("There is nothing to score: the files are empty.")
    # A blank reference beside a real one is a gap in that file, not a right answer.
    return metric.statistics(hypotheses, [[text for text in several if text] or [""] for several in references])

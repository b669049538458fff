"""One figure for a mix of tasks, by which its best checkpoint is chosen."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from seqlab.config.schema import Config, ScoreConfig
from seqlab.contracts.metric import Metric, References
from seqlab.metrics.scoring import create_metric, score


class Overall(Metric):
    """The mean of each part's first metric. One for which lower is better counts as 100 less its score."""

    reads = "parts"

    def statistics(self, hypotheses: Sequence[float], references: References) -> np.ndarray:
        return np.array([(figure / 100, 1) for figure in hypotheses])


def combine(parts: Mapping[str, tuple[Config, Mapping[str, Any]]]) -> dict[str, Any]:
    """From each part's config and scores to "overall", and every score as "part/metric"."""

    def figure(config: Config, scores: Mapping[str, Any]) -> float:
        name = config.choices.metric[0]
        return scores[name] if create_metric(name, config.score).higher_is_better else 100 - scores[name]

    named = {f"{part}/{name}": value for part, (_, scores) in parts.items() for name, value in scores.items()}
    return score({"parts": [figure(*part) for part in parts.values()]}, (), ("overall",), ScoreConfig()) | named

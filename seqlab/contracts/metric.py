"""The metric contract: statistics per sentence that add up, and a corpus score of their sum."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from seqlab.config.schema import ScoreConfig

References = Sequence[Sequence[str]]  # for each hypothesis, one or more


class Metric:
    """Splitting the score in two lets a significance test rescore thousands of resampled corpora."""

    higher_is_better: ClassVar[bool] = True

    def __init__(self, config: ScoreConfig) -> None:
        self.config = config

    def statistics(self, hypotheses: Sequence[str], references: References) -> np.ndarray:
        """One row per hypothesis."""
        raise NotImplementedError

    def score(self, totals: np.ndarray) -> float:
        """The score × 100 of summed rows. By default they hold a numerator and a denominator."""
        return float(100 * totals[0] / max(totals[1], 1))

    def details(self, totals: np.ndarray) -> dict[str, Any]:
        """What should be reported beside the score."""
        return {}

    def fold_case(self, text: str) -> str:
        return text.lower() if self.config.lowercase else text

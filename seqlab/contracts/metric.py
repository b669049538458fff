"""The metric contract: statistics per sentence that add up, and a corpus score of their sum."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from seqlab.config.schema import ScoreConfig

References = Sequence[Sequence[str]]  # for each hypothesis, one or more


class Metric:
    """Splitting the score in two lets a significance test rescore thousands of resampled corpora."""

    higher_is_better: ClassVar[bool] = True
    # What it is given of each example: the model's output, the log-probability of the first reference, or the
    # `Likelihood` of a signal. Or it is given a score for each part of a mix.
    reads: ClassVar[Literal["texts", "log_probs", "likelihoods", "parts"]] = "texts"

    def __init__(self, config: ScoreConfig) -> None:
        self.config = config

    def statistics(self, hypotheses: Sequence[Any], references: References) -> np.ndarray:
        """One row per hypothesis."""
        raise NotImplementedError

    def score(self, totals: np.ndarray) -> float:
        """The score × 100 of summed rows. By default they hold a numerator and a denominator."""
        return float(100 * totals[0] / max(totals[1], 1))

    def details(self, totals: np.ndarray) -> dict[str, Any]:
        """What should be reported beside the score."""
        return {}

    def records(self, lines: Iterable[str], name: str) -> Iterable[str]:
        """The references in the lines of the file `name`, as in `Task.records`."""
        return lines

    def fold_case(self, text: str) -> str:
        return text.lower() if self.config.lowercase else text

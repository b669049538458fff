"""How well a model predicts the references. Both count units of the text, so they compare across vocabularies."""

import math
from collections.abc import Sequence

import numpy as np

from seqlab.contracts.metric import Metric, References


class BitsPerCharacter(Metric):
    """The end of a line counts as a character."""

    higher_is_better = False
    reads = "log_probs"

    def statistics(self, hypotheses: Sequence[float], references: References) -> np.ndarray:
        pairs = zip(hypotheses, references, strict=True)
        return np.array([(-log_prob, self.count(several[0]) + 1) for log_prob, several in pairs])

    def count(self, text: str) -> int:
        return len(text)

    def score(self, totals: np.ndarray) -> float:
        return float(totals[0] / totals[1] / math.log(2))


class Perplexity(BitsPerCharacter):
    """Per word between spaces. The end of a line counts as a word."""

    def count(self, text: str) -> int:
        return len(text.split())

    def score(self, totals: np.ndarray) -> float:
        return 2 ** min(super().score(totals), 1000)  # text with no spaces has words that would overflow a float

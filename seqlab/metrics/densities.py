"""How well a model predicts pictures, sound or video, each value given the true ones before it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from seqlab.contracts.metric import Metric, References
from seqlab.contracts.signal import Likelihood


class NatsPerExample(Metric):
    higher_is_better = False
    reads = "likelihoods"

    def statistics(self, hypotheses: Sequence[Likelihood], references: References) -> np.ndarray:
        return np.array([(one.nats, self.count(one), one.bound) for one in hypotheses])

    def count(self, example: Likelihood) -> float:
        return 1

    def score(self, totals: np.ndarray) -> float:
        return float(totals[0] / totals[1])


class BitsPerValue(NatsPerExample):
    """A value is one channel of a pixel, or one sample."""

    def count(self, example: Likelihood) -> float:
        return example.values * math.log(2)


class NatsPerFrame(NatsPerExample):
    def count(self, example: Likelihood) -> float:
        return example.frames

    def details(self, totals: np.ndarray) -> dict[str, Any]:
        return {"bound": float(totals[2] / totals[1]), "above_bound": float((totals[0] - totals[2]) / totals[1])}

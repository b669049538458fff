"""BLEU and chrF, as sacreBLEU computes them (Post 2018)."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, ClassVar

import numpy as np
import sacrebleu

from seqlab.config.schema import ScoreConfig
from seqlab.contracts.metric import Metric, References


class _Sacre(Metric):
    """Calls the two halves of `corpus_score`, as sacreBLEU's own significance tests do."""

    scorer: Any

    def statistics(self, hypotheses: Sequence[str], references: References) -> np.ndarray:
        # sacreBLEU wants one stream per reference, with None where a sentence has fewer.
        return np.array(self.scorer._extract_corpus_statistics(hypotheses, list(zip_longest(*references))))

    def score(self, totals: np.ndarray) -> float:
        return float(self.scorer._compute_score_from_stats(totals.tolist()).score)

    def details(self, totals: np.ndarray) -> dict[str, Any]:
        return {"signature": str(self.scorer.get_signature())}


class Bleu(_Sacre):
    order: ClassVar[int] = 4

    def __init__(self, config: ScoreConfig) -> None:
        super().__init__(config)
        self.scorer = sacrebleu.BLEU(config.lowercase, force=True, tokenize=config.tokenize, max_ngram_order=self.order)

    def details(self, totals: np.ndarray) -> dict[str, Any]:
        return {"length_ratio": float(totals[0] / max(totals[1], 1)), **super().details(totals)}


class UnigramBleu(Bleu):
    order = 1


class BigramBleu(Bleu):
    order = 2


class TrigramBleu(Bleu):
    order = 3


class Chrf(_Sacre):
    def __init__(self, config: ScoreConfig) -> None:
        super().__init__(config)
        self.scorer = sacrebleu.CHRF(lowercase=config.lowercase)

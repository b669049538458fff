"""Error rates from jiwer, and exact match. Of several references, the one that needs the fewest edits counts."""

from collections.abc import Sequence

import jiwer
import numpy as np

from seqlab.contracts.metric import Metric, References


class WordErrorRate(Metric):
    """Edits over reference length, both summed over the corpus. It can exceed 100."""

    higher_is_better = False
    align = staticmethod(jiwer.process_words)

    def statistics(self, hypotheses: Sequence[str], references: References) -> np.ndarray:
        pairs = zip(hypotheses, references, strict=True)
        return np.array([min(self._edits(hypothesis, one) for one in several) for hypothesis, several in pairs])

    def _edits(self, hypothesis: str, reference: str) -> tuple[int, int]:
        found = self.align(self.fold_case(reference), self.fold_case(hypothesis))
        lost = found.substitutions + found.deletions
        return lost + found.insertions, lost + found.hits


class CharacterErrorRate(WordErrorRate):
    align = staticmethod(jiwer.process_characters)  # type: ignore[assignment]


class ExactMatch(Metric):
    def statistics(self, hypotheses: Sequence[str], references: References) -> np.ndarray:
        pairs = zip(hypotheses, references, strict=True)
        return np.array([(self.fold_case(text) in map(self.fold_case, several), 1) for text, several in pairs])

"""ROUGE F-measures from rouge-score (Lin 2004): lower-cased, unstemmed, against the best reference, averaged."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import ClassVar

import numpy as np
from rouge_score.rouge_scorer import RougeScorer

from seqlab.contracts.metric import Metric, References
from seqlab.errors import UserError
from seqlab.metrics.words import ROUGE_KEEPS_ITS_TOKENIZER, word_splitter


class Rouge1(Metric):
    kind: ClassVar[str] = "rouge1"

    def statistics(self, hypotheses: Sequence[str], references: References) -> np.ndarray:
        if self.config.tokenize in ROUGE_KEEPS_ITS_TOKENIZER:
            _require_latin_script(references)
            scorer = RougeScorer([self.kind])
        else:
            tokenizer = SimpleNamespace(tokenize=word_splitter(self.config.tokenize, lowercase=True))
            scorer = RougeScorer([self.kind], tokenizer=tokenizer)
        pairs = zip(hypotheses, references, strict=True)
        return np.array([(scorer.score_multi(several, text)[self.kind].fmeasure, 1) for text, several in pairs])


class Rouge2(Rouge1):
    kind = "rouge2"


class RougeL(Rouge1):
    kind = "rougeL"


def _require_latin_script(references: References) -> None:
    letters = [character.isascii() for several in references for character in several[0] if character.isalpha()]
    if 2 * sum(letters) < len(letters):
        raise UserError("ROUGE's own tokenizer would drop most of this text. Pass --score.tokenize=intl, zh or char.")

"""The COCO caption scorers (Chen et al. 2015), from the optional package pycocoevalcap."""

import functools
import importlib.util
import pkgutil
import shutil
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from seqlab.config.schema import ScoreConfig
from seqlab.contracts.metric import Metric, References
from seqlab.errors import UserError
from seqlab.metrics.words import word_splitter


class _Coco(Metric):
    def __init__(self, config: ScoreConfig) -> None:
        super().__init__(config)
        if importlib.util.find_spec("pycocoevalcap") is None:
            raise UserError("meteor, cider and rouge_coco need the package pycocoevalcap: pip install pycocoevalcap")


class _MeanOfSentences(_Coco):
    scorer: ClassVar[str]

    def statistics(self, hypotheses: Sequence[str], references: References) -> np.ndarray:
        split = word_splitter(self.config.tokenize, self.config.lowercase)

        def by_index(groups: References) -> dict[int, list[str]]:
            return {index: [" ".join(split(text)) for text in group] for index, group in enumerate(groups)}

        scorer = pkgutil.resolve_name(self.scorer)()
        _, scores = scorer.compute_score(by_index(references), by_index([[text] for text in hypotheses]))
        return np.stack([scores, np.ones(len(scores))], axis=1)


class Cider(_MeanOfSentences):
    """CIDEr-D. Document frequencies come from the references that are scored."""

    scorer = "pycocoevalcap.cider.cider:Cider"

    def statistics(self, hypotheses: Sequence[str], references: References) -> np.ndarray:
        if sum(map(any, references)) < 2:
            raise UserError("cider needs two or more examples: with one, every n-gram has a weight of zero.")
        return super().statistics(hypotheses, references)


class CocoRouge(_MeanOfSentences):
    """The ROUGE-L of captioning papers: β = 1.2, with the best precision and the best recall over references."""

    scorer = "pycocoevalcap.rouge.rouge:Rouge"


class Meteor(_Coco):
    """METEOR 1.5 for English (Denkowski and Lavie 2014). It tokenises and lower-cases by itself."""

    def __init__(self, config: ScoreConfig) -> None:
        super().__init__(config)
        if shutil.which("java") is None:
            raise UserError("meteor needs Java, and there is no `java` on the PATH.")

    def statistics(self, hypotheses: Sequence[str], references: References) -> np.ndarray:
        pairs = zip(hypotheses, references, strict=True)
        rows = np.array([_ask_meteor("SCORE", [*several, text]).split() for text, several in pairs], float)
        # As METEOR sums a corpus: a sentence that is matched whole, in one chunk, adds no chunk.
        lengths, chunks, matched = rows[:, :2], rows[:, -3], rows[:, -2:]
        chunks[(matched == lengths).all(axis=1) & (chunks == 1)] = 0
        return rows

    def score(self, totals: np.ndarray) -> float:
        return 100 * float(_ask_meteor("EVAL", [" ".join(map(str, totals.tolist()))], answers=2))


def _ask_meteor(command: str, fields: Sequence[str], answers: int = 1) -> str:
    """The last line of the answer. Bars separate fields, so the text may not keep its own."""
    process = _meteor().meteor_p
    process.stdin.write((" ||| ".join([command, *(text.replace("|||", " ") for text in fields)]) + "\n").encode())
    process.stdin.flush()
    *_, answer = (process.stdout.readline().decode().strip() for _ in range(answers))
    if not answer:
        raise UserError("METEOR's Java process stopped. It needs 2 GB of memory.")
    return answer


@functools.cache
def _meteor() -> Any:
    """One process for the whole program, because it takes seconds to load its paraphrases."""
    from pycocoevalcap.meteor.meteor import Meteor as Scorer

    return Scorer()

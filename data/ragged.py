"""Token sequences of different lengths, stored end to end."""

import array
from collections.abc import Iterable, Sequence

import numpy as np

from seqlab.contracts.batch import PAD


class Ragged:
    def __init__(self, tokens: np.ndarray, lengths: np.ndarray) -> None:
        self.tokens, self.lengths = tokens, lengths
        self._starts = np.cumsum(lengths, dtype=np.int64) - lengths

    @classmethod
    def of(cls, sequences: Iterable[Sequence[int]]) -> "Ragged":
        tokens, lengths = array.array("i"), array.array("i")
        for sequence in sequences:
            tokens.extend(sequence)
            lengths.append(len(sequence))
        return cls(np.asarray(tokens, np.int32), np.asarray(lengths, np.int32))

    def padded(self, rows: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
        """The tokens [*rows.shape, length] and lengths of `rows`, where -1 stands for an empty row."""
        lengths = np.where(rows >= 0, self.lengths[rows], 0)
        positions = np.arange(length)
        tokens = self.tokens.take(self._starts[rows][..., None] + positions, mode="clip")
        return np.where(positions < lengths[..., None], tokens, PAD), lengths

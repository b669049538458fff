"""Text in, text out: groups lines into a few fixed shapes, searches, and restores their order."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Int, PyTree

from seqlab.config.schema import DecodeConfig
from seqlab.contracts.batch import EOS, Source, Stream
from seqlab.contracts.keys import example_keys
from seqlab.contracts.model import Model
from seqlab.data.codec import Codec
from seqlab.data.ragged import Ragged
from seqlab.decoding.rules import Rule
from seqlab.decoding.stepper import Hypotheses
from seqlab.errors import UserError

MOST_SOURCE_TOKENS = 1024
_SHORTEST_SHAPE = 16
_FULL_BATCH_UP_TO = 64  # source tokens; longer lines go in proportionally smaller batches, to bound memory


class Output(NamedTuple):
    text: str
    score: float  # what the search ranked by
    complete: bool  # false if the length limit cut it


@jax.jit(static_argnames=("rule", "options", "length"))
def search(
    rule: Rule,
    model: Model,
    weights: PyTree,
    source: Source,
    limits: Int[Array, " B"],
    ids: Int[Array, " B"],
    seed: int,
    options: DecodeConfig,
    length: int,
) -> Hypotheses:
    return rule.search(model, weights, source, limits, example_keys(jax.random.key(seed), ids), options, length)


class Decoder(NamedTuple):
    codec: Codec
    rule: Rule
    model: Model
    weights: PyTree  # the rule's own

    def decode(self, lines: Sequence[str], options: DecodeConfig, seed: int, first: int = 0) -> list[list[Output]]:
        """The outputs for each line, best first. `first` counts the lines of the same input that came before."""
        sources = encode_within_limit(self.codec, lines, first)
        # Every batch is dispatched before any is read back, so the device never waits for the host.
        pending = [
            (rows, self._search(sources, rows, length, options, seed, first))
            for rows, length in plan_batches(sources.lengths, options.batch_size)
        ]
        outputs = [[Output("", 0.0, True)] for _ in lines]  # a blank line stays blank
        for rows, found in jax.device_get(pending):
            for row, tokens, scores in zip(rows.tolist(), found.tokens.tolist(), found.scores.tolist(), strict=True):
                if row >= 0:
                    if not np.isfinite(scores[0]):
                        raise UserError(f"Line {first + row + 1} has no output with a finite score.")
                    outputs[row] = [
                        Output(self.codec.target.decode(path), score, EOS in path)
                        for path, score in zip(tokens, scores, strict=True)
                        if np.isfinite(score)
                    ]
        return outputs

    def _search(
        self, sources: Ragged, rows: np.ndarray, length: int, options: DecodeConfig, seed: int, first: int
    ) -> Hypotheses:
        def limits_for(lengths: Any) -> np.ndarray:
            natural = np.maximum(self.codec.output_limits(lengths), options.min_length + 1)
            return np.where(lengths > 0, options.max_length or natural, 0).astype(np.int32)

        tokens, lengths = sources.padded(rows, length)
        source, ids = {"text": Stream._make((tokens, lengths))}, (first + np.maximum(rows, 0)).astype(np.int32)
        longest = int(limits_for(np.array(length)))
        return search(self.rule, self.model, self.weights, source, limits_for(lengths), ids, seed, options, longest)


def encode_within_limit(codec: Codec, lines: Sequence[str], first: int = 0) -> Ragged:
    sources = codec.encode_sources(lines)
    for row in np.flatnonzero(sources.lengths > MOST_SOURCE_TOKENS)[:1]:
        raise UserError(
            f"Line {first + row + 1} has {sources.lengths[row]:,} tokens, and the limit is {MOST_SOURCE_TOKENS:,}. "
            "Split it into sentences."
        )
    return sources


def plan_batches(lengths: np.ndarray, batch_size: int) -> Iterator[tuple[np.ndarray, int]]:
    """Rows (-1 for an empty one) and their padded length, longest first. Lines that are only EOS are left out."""
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths > 1)]
    batch_size = min(batch_size, _power_of_two(len(order)))
    while len(order):
        length = max(_SHORTEST_SHAPE, _power_of_two(lengths[order[0]]))
        size = max(1, batch_size * _FULL_BATCH_UP_TO // max(length, _FULL_BATCH_UP_TO))
        rows, order = order[:size], order[size:]
        yield np.pad(rows, (0, size - len(rows)), constant_values=-1), length


def _power_of_two(at_least: int) -> int:
    return 1 << int(at_least - 1).bit_length()

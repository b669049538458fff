"""Exposure bias: how much more often a model errs at each position when it reads its own output."""

from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Array, Int
from rapidfuzz.distance import Levenshtein

from seqlab.contracts.batch import MOST_TOKENS, PAD, Source
from seqlab.contracts.task import Example
from seqlab.data.codec import Codec
from seqlab.decoding.decoder import plan_batches
from seqlab.decoding.sampling import likeliest, rollout
from seqlab.decoding.search import Member
from seqlab.decoding.stepper import follow

_FEWEST = 20  # references that must reach a position for it to be shown


def errors_by_position(member: Member, codec: Codec, examples: Sequence[Example], batch_size: int) -> dict[str, list]:
    """The share of reference tokens that greedy search gets wrong, against each example's first reference.

    One dropped token shifts all later ones, so free-running errors are also counted after a Levenshtein alignment.
    """
    sources = codec.source.encode([example.source for example in examples])
    targets = codec.encode_targets([example.references[0] for example in examples])
    totals = np.zeros((4, targets.lengths.max()))
    longer = np.maximum(sources.lengths, targets.lengths)
    for rows, length in plan_batches(np.where((longer <= MOST_TOKENS) & (longer > 1), longer, 0), batch_size):
        gold, lengths = targets.padded(rows, length)
        limits = np.where(lengths > 0, 2 * lengths, 0)
        forced, free = jax.device_get(_guesses(member, sources.padded(rows, length), gold, limits))
        for row, size in enumerate(lengths[rows >= 0]):
            wanted = gold[row, :size]
            unmatched = _unmatched(wanted.tolist(), free[row][free[row] != PAD].tolist())
            totals[:, :size] += [np.ones(size), forced[row, :size] != wanted, free[row, :size] != wanted, unmatched]
    counts, *errors = totals[:, totals[0] >= min(_FEWEST, totals[0, 0])]
    names = ("teacher_forced", "free_running", "free_running_aligned")
    return {"references": counts.astype(int).tolist()} | {
        n: (e / counts).tolist() for n, e in zip(names, errors, strict=True)
    }


@jax.jit
def _guesses(member: Member, source: Source, gold: Int[Array, "B T"], limits: Int[Array, " B"]) -> tuple[Array, Array]:
    stepper = member.stepper(source, 1, 2 * gold.shape[1])
    return follow(stepper, gold[:, None]).scores.argmax(axis=-1)[:, 0], rollout(stepper, likeliest, limits).tokens[:, 0]


def _unmatched(reference: list[int], hypothesis: list[int]) -> np.ndarray:
    """Marks each reference token that an edit touches. An insertion counts against the token that it displaces."""
    places = [min(edit.src_pos, len(reference) - 1) for edit in Levenshtein.editops(reference, hypothesis)]
    return np.isin(np.arange(len(reference)), places)

"""Length buckets under a token budget. The batch of a step is a pure function of the seed and that step."""

import functools
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from seqlab.contracts.batch import Batch
from seqlab.contracts.medium import RowRandom
from seqlab.contracts.task import Example
from seqlab.data.codec import Codec

# A further bucket costs a compilation, so it must save this share of all padded tokens.
_WORTHWHILE_SAVING = 0.01


class Items(Protocol):
    """What batches are made of."""

    lengths: np.ndarray  # [items, 2]: of the source and the target
    kept: np.ndarray

    def batch(self, items: np.ndarray, source_length: int, target_length: int, /) -> Any:
        """-1 in `items` makes an empty row."""

    def vary(self, batch: Any, step: int, random: RowRandom) -> None:
        """Changes a training batch in place."""


class Corpus:
    """Tokenised training pairs: one for each reference of each example."""

    def __init__(self, examples: Sequence[Example], codec: Codec, max_length: int) -> None:
        self.codec = codec
        self.sources = codec.source.encode([example.source for example in examples], keep=True)
        self.targets = codec.encode_targets([text for example in examples for text in example.references])
        self._counts = np.array([len(example.references) for example in examples])
        self._first = np.cumsum(self._counts) - self._counts
        self._example = np.repeat(np.arange(len(examples)), self._counts)
        self._slots = np.arange(self._counts.max())
        # A pair is as long as its longest reference, so that a reward sees every one of them whole.
        longest = np.maximum.reduceat(self.targets.lengths, self._first)
        self.lengths = np.stack([self.sources.lengths, longest], axis=1)[self._example]
        self.empty = (self.sources.blank[self._example] & codec.task.conditional) | (self.targets.lengths == 1)
        self.too_long = ~self.empty & (self.lengths.max(axis=1) > max_length)
        self.kept = np.flatnonzero(~self.empty & ~self.too_long)

    def batch(self, pairs: np.ndarray, source_length: int, target_length: int) -> Batch:
        examples = np.where(pairs >= 0, self._example[pairs], -1)
        present = (self._slots < self._counts[examples, None]) & (pairs >= 0)[:, None]
        references = np.where(present, self._first[examples, None] + self._slots, -1)
        arrays: tuple[Any, ...] = (
            self.sources.padded(examples, source_length),
            self.targets.padded(pairs, target_length)[0],
            self.targets.padded(references, target_length)[0],
            np.maximum(pairs, 0).astype(np.int32),
        )
        return Batch(*arrays)

    def vary(self, batch: Batch, step: int, random: RowRandom) -> None:
        self.codec.source.augment(batch, self.codec.target, step, random)

    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.codec.source.fingerprint(self.sources))
        digest.update(self.targets.tokens.data)
        return digest.hexdigest()


class Bucket(NamedTuple):
    pairs: np.ndarray
    lengths: tuple[int, int]  # padded source and target
    batches: int  # per epoch

    @property
    def rows(self) -> int:
        return -(-len(self.pairs) // self.batches)


class Batches:
    """Every kept pair once an epoch. `row_multiple` only appends empty rows, so it never changes the order.

    With a `share` of (i, n), a batch is the i-th of n equal parts of its rows, and the others are never read.
    """

    def __init__(
        self,
        corpus: Items,
        batch_tokens: int,
        most_buckets: int,
        seed: int,
        row_multiple: int = 1,
        share: tuple[int, int] = (0, 1),
    ) -> None:
        self._corpus, self._seed, self._row_multiple, self._share = corpus, seed, row_multiple, share
        self.buckets = []
        for members in partition(corpus.lengths[corpus.kept], most_buckets):
            pairs = corpus.kept[members]
            source, target = map(int, corpus.lengths[pairs].max(axis=0))
            most_rows = max(1, batch_tokens // max(source, target))
            self.buckets.append(Bucket(pairs, (source, target), -(-len(pairs) // most_rows)))
        self.per_epoch = sum(bucket.batches for bucket in self.buckets)
        self._epoch = functools.lru_cache(maxsize=1)(self._plan_epoch)

    def __getitem__(self, step: int) -> Any:
        epoch, index = divmod(step, self.per_epoch)
        batch = self._batch(*self._epoch(epoch)[index])
        first = self._share[0] * len(batch.ids)
        self._corpus.vary(batch, step, lambda row: np.random.default_rng([self._seed, epoch, index + 1, first + row]))
        return batch

    def unvaried(self) -> Iterator[Any]:
        """One epoch, as the data is."""
        return (self._batch(*planned) for planned in self._epoch(0))

    def alike(self, count: int) -> list[Batch]:
        """Independent random batches of the commonest shape."""
        bucket, random = max(self.buckets, key=lambda bucket: bucket.batches), np.random.default_rng(self._seed)
        return [self._batch(bucket, random.choice(bucket.pairs, bucket.rows, replace=False)) for _ in range(count)]

    def _batch(self, bucket: Bucket, pairs: np.ndarray) -> Any:
        index, hosts = self._share
        rows = bucket.rows + -bucket.rows % (self._row_multiple * hosts)
        own = np.split(np.pad(pairs, (0, rows - len(pairs)), constant_values=-1), hosts)[index]
        return self._corpus.batch(own, *bucket.lengths)

    @property
    def padding(self) -> float:
        """The share of padded positions in an epoch."""
        padded = sum(bucket.batches * bucket.rows * sum(bucket.lengths) for bucket in self.buckets)
        return 1 - self._corpus.lengths[self._corpus.kept].sum() / padded

    def _plan_epoch(self, epoch: int) -> list[tuple[Bucket, np.ndarray]]:
        random = np.random.default_rng([self._seed, epoch])
        # Equal parts: a leftover batch of a few pairs would make a full-sized update from a noisy gradient.
        plan = [(b, pairs) for b in self.buckets for pairs in np.array_split(random.permutation(b.pairs), b.batches)]
        return [plan[index] for index in random.permutation(len(plan))]


def partition(lengths: np.ndarray, most: int) -> list[np.ndarray]:
    """Groups the rows of `lengths` [N, sides] by repeatedly making the cut that saves the most padding."""
    groups = [np.arange(len(lengths))]
    cuts = [_best_cut(lengths)]
    while len(groups) < most:
        best = max(range(len(groups)), key=lambda index: cuts[index][0])
        padded = sum(len(group) * lengths[group].max(axis=0).sum() for group in groups)
        if cuts[best][0] <= _WORTHWHILE_SAVING * padded:
            break
        group, (_, is_short) = groups.pop(best), cuts.pop(best)
        for part in (group[is_short], group[~is_short]):
            groups.append(part)
            cuts.append(_best_cut(lengths[part]))
    return groups


def _best_cut(lengths: np.ndarray) -> tuple[int, np.ndarray]:
    """The padding saved by the best threshold on one side's length or on the longer side's, and the rows below it."""
    count = len(lengths)
    best = (0, np.zeros(count, bool))
    for key in (lengths.max(axis=1), *lengths.T):
        order = np.argsort(key, kind="stable")
        below = np.maximum.accumulate(lengths[order]).sum(axis=1)
        above = np.maximum.accumulate(lengths[order[::-1]]).sum(axis=1)[::-1]
        sizes = np.flatnonzero(np.diff(key[order])) + 1
        savings = count * below[-1] - sizes * below[sizes - 1] - (count - sizes) * above[sizes]
        if len(sizes) and savings.max() > best[0]:
            best = (int(savings.max()), key < key[order[sizes[savings.argmax()]]])
    return best

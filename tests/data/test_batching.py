import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqlab.contracts.batch import EOS, PAD
from seqlab.contracts.task import Example, Task
from seqlab.data.batching import Batches, partition
from seqlab.data.codec import Codec
from seqlab.data.corpus import Corpus
from seqlab.data.inputs import TextInput
from seqlab.data.vocabulary import Symbols

CODEC = Codec(Task(), TextInput(Task(), Symbols("char", "ab")), Symbols("char", "ab"))
TEXT = st.text("ab", min_size=1, max_size=12)
EXAMPLES = st.lists(
    st.builds(Example, TEXT, st.lists(TEXT, min_size=1, max_size=3).map(tuple)), min_size=1, max_size=30
)


def text(tokens):
    assert tokens[tokens != PAD][-1] == EOS
    return CODEC.target.decode(tokens)


@given(EXAMPLES, st.integers(1, 100), st.integers(1, 5), st.integers(0, 2))
def test_an_epoch_has_every_pair_once_within_the_budget(examples, budget, buckets, epoch):
    batches = Batches(Corpus(examples, CODEC, 100), budget, buckets, seed=0)
    seen, shapes = [], set()
    for step in range(epoch * batches.per_epoch, (epoch + 1) * batches.per_epoch):
        batch = batches[step]
        sources = batch.source["text"].values
        assert len(sources) == 1 or max(sources.size, batch.target.size) <= budget
        shapes.add((sources.shape, batch.target.shape))
        for row in np.flatnonzero(batch.real):
            references = tuple(text(tokens) for tokens in batch.references[row] if tokens[0] != PAD)
            seen.append((text(sources[row]), text(batch.target[row]), references))
    assert sorted(seen) == sorted((e.source, target, e.references) for e in examples for target in e.references)
    assert len(shapes) <= buckets


@given(EXAMPLES, st.integers(0, 50), st.integers(2, 8))
def test_the_device_count_only_appends_empty_rows(examples, step, devices):
    one, many = (Batches(Corpus(examples, CODEC, 100), 40, 3, 0, multiple)[step] for multiple in (1, devices))
    assert len(many.ids) % devices == 0
    assert many.ids[many.real].tolist() == one.ids[one.real].tolist()


def test_the_order_follows_the_seed_and_changes_every_epoch():
    corpus = Corpus([Example("a", ("b",))] * 50, CODEC, 100)
    orders = [Batches(corpus, 100, 1, seed)[step].ids.tolist() for seed, step in ((0, 0), (0, 0), (0, 1), (1, 0))]
    assert orders[0] == orders[1] != orders[2] != orders[3] != orders[0]


def test_blank_and_overlong_pairs_are_dropped_and_counted():
    corpus = Corpus(
        [Example("", ("a",)), Example("a", ("",)), Example("aaaa", ("b",)), Example("aaa", ("b",))], CODEC, 4
    )
    assert (corpus.empty.sum(), corpus.too_long.sum(), corpus.kept.tolist()) == (2, 1, [3])


@given(EXAMPLES, st.integers(0, 50))
def test_all_seeds_meet_the_same_shape_at_a_step(examples, step):
    batches = [Batches(Corpus(examples, CODEC, 100), 40, 4, seed)[step] for seed in range(3)]
    assert len({(batch.source["text"].values.shape, batch.target.shape) for batch in batches}) == 1


@pytest.mark.parametrize(("tail", "counts"), [(0.4, {8}), (0.8, range(9, 17))])
def test_by_default_there_are_more_buckets_only_where_padding_needs_them(tail, counts):
    random = np.random.default_rng(0)
    lengths = random.lognormal(3, tail, (5000, 1)).astype(int) + random.integers(1, 4, (5000, 2))
    groups = partition(lengths, 0)
    assert len(groups) in counts
    assert lengths.sum() >= 0.85 * sum(len(group) * lengths[group].max(axis=0).sum() for group in groups)

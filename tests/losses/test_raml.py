import itertools
import math
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

from seqlab.contracts.batch import EOS, PAD
from seqlab.losses.edits import edit_sample, script_log_weights
from tests.tiny import (
    assert_close,
    assert_frequencies,
    estimate,
    flat,
    irregular_reward,
    keys_for,
    make_batch,
    make_loss,
    make_model,
    padded,
    uneven_batch,
)

pytestmark = pytest.mark.usefixtures("float64")

TOKENS, GOLD = (2, 3, 4), (3, 2)
STRINGS = np.array([(*words, EOS, PAD) for words in itertools.product(TOKENS, repeat=2)], np.int32)
DISTANCES = (STRINGS[:, :2] != GOLD).sum(axis=1)


def copies(count):
    return make_batch([[2]] * count, [GOLD] * count, target_length=4)


@pytest.mark.parametrize("sampler", ["hamming", "edit", "importance"])
def test_at_no_temperature_it_is_cross_entropy(sampler):
    model, batch = make_model(), uneven_batch()
    found = estimate(make_loss("raml", sampler=sampler, temperature=1e-3), model, batch)
    assert_close(flat(found[:2]), flat(estimate(make_loss("xent"), model, batch)[:2]))


@pytest.mark.parametrize(("scaling", "factor"), [("plain", 1), ("published", 1 + math.log(3))])
def test_hamming_samples_follow_the_payoff_distribution(scaling, factor):
    loss, batch = make_loss("raml", size=5, temperature=1.5, scaling=scaling), copies(10_000)
    drawn = jax.jit(loss.draw)(None, {}, batch, keys_for(batch), 0)[:, 0]
    assert_frequencies(drawn, dict(zip(map(tuple, STRINGS.tolist()), softmax(-factor * DISTANCES / 1.5), strict=True)))


def test_importance_weights_turn_the_proposal_into_the_payoff_distribution():
    loss = make_loss("raml", size=5, temperature=0.8, scaling="plain", sampler="importance")
    corrected = softmax(-DISTANCES / 0.8) * loss.importance_weights(copies(1), STRINGS[None])[0]
    assert_close(corrected / corrected.sum(), softmax(irregular_reward(STRINGS, None) / 0.8))


def test_published_scaling_measures_any_reward_in_edits():
    def scaled_hamming(hypotheses, references):
        return 0.25 + 7 * ((hypotheses == references) & (references > EOS)).sum(axis=-1)

    loss = make_loss("raml", size=5, sampler="importance", reward=scaled_hamming)
    assert_close(loss.importance_weights(copies(1), STRINGS[None]), np.full((1, 9), 1 / 9))


def test_a_flexible_model_converges_to_the_payoff_distribution():
    loss = make_loss("raml", size=5, temperature=1, scaling="plain", label_smoothing=0)
    model, batch = make_model(size=5), copies(256)

    @jax.jit
    def update(model, step):
        found = loss.estimate(model, {}, batch, keys_for(batch, step), step)
        rate = (1 - step / 300) / found.weight
        return model.with_params(jax.tree.map(lambda x, g: x - rate * g, model.params, found.gradient))

    for step in range(300):
        model = update(model, step)
    scores = model.predict(model.encode(copies(1).source), STRINGS[None]).scores[0, :, :3]
    learned = np.take_along_axis(softmax(scores, axis=-1), STRINGS[:, :3, None], axis=-1).prod(axis=(1, 2))
    assert np.abs(learned - softmax(-DISTANCES)).max() < 0.02


def scripts(words, most_insertions):
    """The edit count and result of every script: each word is kept, deleted or replaced, and tokens are inserted."""
    if most_insertions and (not words or isinstance(words[0], int)):
        for token, (edits, rest) in itertools.product(TOKENS, scripts(words, most_insertions - 1)):
            yield edits + 1, (token, *rest)
    if not words:
        yield 0, (EOS,)
        return
    for edits, rest in scripts(words[1:], most_insertions):
        if isinstance(words[0], int):
            yield edits, (words[0], *rest)
        else:  # marked as changed
            yield from ((edits + 1, (*(() if token in words[0] else (token,)), *rest)) for token in TOKENS)


def every_script(words, most_insertions):
    for marked in itertools.product(*((word, {word}) for word in words)):
        yield from scripts(marked, most_insertions)


def test_script_counts_are_the_published_ones():
    counts = Counter(edits for edits, _ in every_script((2, 3, 4), 3))
    table = np.exp(script_log_weights(jnp.array(3), 4, 4, 3, 0.0))
    ours = [sum(table[s, edits - s] for s in range(edits + 1)) for edits in range(4)]
    assert ours == pytest.approx([counts[edits] for edits in range(4)]) == [1, 21, 198, 1215]


@pytest.mark.parametrize(("temperature", "mean_edits"), [(0.6, 0.49), (0.7, 1.63), (0.8, 3.89), (0.9, 7.62)])
def test_published_temperatures_give_the_published_numbers_of_edits(temperature, mean_edits):
    loss = make_loss("raml", size=63, temperature=temperature)
    chances = softmax(script_log_weights(jnp.array(20), 21, 41, 61, -loss.edit_cost))
    assert (chances * np.add.outer(np.arange(21), np.arange(41))).sum() == pytest.approx(mean_edits, abs=0.006)


@pytest.mark.parametrize(("words", "insertions"), [((3, 2), 1), ((2, 4, 4), 0.3), ((), 1)])
def test_edit_samples_follow_the_enumerated_scripts(words, insertions):
    target, keys = padded([[*words, EOS]], 5)[0], jax.random.split(jax.random.key(0), 30_000)
    drawn = jax.jit(jax.vmap(lambda key: edit_sample(key, target, 3, -1.3, insertions)))(keys)
    weights = Counter()
    for edits, result in every_script(words, math.ceil(insertions * len(words))):
        weights[(*result, *[PAD] * (drawn.shape[1] - len(result)))] += math.exp(-1.3 * edits)
    assert_frequencies(drawn, {result: weight / weights.total() for result, weight in weights.items()})

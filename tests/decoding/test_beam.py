import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax

from seqlab.contracts.batch import EOS, PAD
from seqlab.contracts.model import FORBIDDEN
from seqlab.decoding import stepper as steppers
from seqlab.decoding.beam import LastScore, LogProbability, beam_search, best_extensions
from seqlab.decoding.sampling import likeliest, rollout
from seqlab.decoding.stepper import model_stepper, normalised
from tests.tiny import (
    FAMILIES,
    OUTPUTS,
    assert_close,
    make_model,
    prefix_code,
    step_log_probs,
    table_stepper,
    uneven_batch,
)

pytestmark = pytest.mark.usefixtures("float64")

SIZE, LENGTH = 4, 6
LIMITS = np.array([6, 6, 6, 6, 5, 4, 2, 1] * 2)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_full_width_beam_equals_enumeration(name):
    source = uneven_batch().source

    @jax.jit
    def both(model):
        stepper = normalised(model_stepper(model, model.encode(source), 15, 3))
        found = beam_search(stepper, jnp.array([3, 3, 0, 3]), LogProbability(0.8), 15)
        return found, step_log_probs(model, source, OUTPUTS).sum(axis=-1)

    found, log_probs = jax.device_get(both(make_model(name)))
    scores = log_probs / ((5 + (OUTPUTS != PAD).sum(axis=1)) / 6) ** 0.8
    for row in (0, 1, 3):
        order = np.argsort(-scores[row])
        assert found.tokens[row].tolist() == OUTPUTS[order].tolist()
        assert_close(found.scores[row], scores[row, order])
        assert_close(found.log_probs[row], log_probs[row, order])
    assert np.isneginf(found.scores[2]).all()


@pytest.mark.parametrize("size", [7, 1001, 4000])
def test_the_best_extensions_are_those_of_a_full_sort(size):
    scores = np.random.default_rng(0).normal(size=(3, 5, size))
    scores[0, 4, -6:] += 9  # all in one block, the last
    scores[1, 1:] = -np.inf
    best, parents, tokens = jax.jit(best_extensions, static_argnums=1)(scores, 6)
    assert (parents * size + tokens).tolist() == np.argsort(-scores.reshape(3, -1))[:, :6].tolist()
    assert_close(best, scores[np.arange(3)[:, None], parents, tokens])


def random_tables():
    random = np.random.default_rng(0)
    scores = 2 * random.normal(size=(len(LIMITS), SIZE**LENGTH, SIZE))
    scores[..., PAD] = FORBIDDEN
    # The last source position is padding.
    return log_softmax(scores, axis=-1), np.pad(random.dirichlet([1] * 3, scores.shape[:2]), [(0, 0), (0, 0), (0, 1)])


def plain_beam(table, width, limit, extend, finish, stop_when_best_ends=False):
    """With lists, and by default with no early stop."""
    live, finished = [(0.0, ())], []
    for length in range(1, limit + 1):
        pairs = itertools.product(live, range(1, SIZE))
        ranked = sorted(((extend(s, table[prefix_code(p, SIZE), t]), (*p, t)) for (s, p), t in pairs), reverse=True)
        ranked = ranked[: 2 * width]
        finished += [(finish(s, p), p) for s, p in ranked if p[-1] == EOS or length == limit]
        live = [(s, p) for s, p in ranked if p[-1] != EOS][:width]
        if stop_when_best_ends and ranked[0][1][-1] == EOS:
            break
    return sorted(finished, reverse=True)


def assert_same(found, row, expected):
    real = np.isfinite(found.scores[row])
    assert [tuple(path[path != PAD]) for path in found.tokens[row][real]] == [path for _, path in expected]
    assert_close(found.scores[row][real], [score for score, _ in expected])


@pytest.mark.parametrize(("alpha", "beta", "stride"), [(0, 0, 1), (2, 0, 4), (0.6, 0.4, 1)])
def test_stopping_early_equals_never_stopping(alpha, beta, stride, monkeypatch):
    monkeypatch.setattr(steppers, "steps_between_tests", lambda: stride)
    tables, attention = random_tables()
    stepper = table_stepper(tables, 3, LENGTH, attention)
    found = jax.device_get(jax.jit(lambda: beam_search(stepper, jnp.array(LIMITS), LogProbability(alpha, beta), 2))())
    for row, limit in enumerate(LIMITS):

        def finish(score, path, row=row):
            coverage = sum(attention[row, prefix_code(path[:t], SIZE), :3] for t in range(len(path)))
            return score / ((5 + len(path)) / 6) ** alpha + beta * np.log(np.minimum(coverage, 1)).sum()

        assert_same(found, row, plain_beam(tables[row], 3, limit, np.add, finish)[:2])


def test_the_raw_score_beam_ranks_by_the_last_step_alone():
    tables, _ = random_tables()
    found = jax.device_get(
        jax.jit(lambda: beam_search(table_stepper(tables, 3, LENGTH), jnp.array(LIMITS), LastScore()))()
    )
    for row, limit in enumerate(LIMITS):
        assert_same(found, row, plain_beam(tables[row], 3, limit, lambda _, f: f, lambda f, _: f, True)[:1])


@pytest.mark.parametrize("stride", [1, 4])
def test_greedy_search_takes_the_best_token_until_the_end_or_the_limit(stride, monkeypatch):
    monkeypatch.setattr(steppers, "steps_between_tests", lambda: stride)
    tables, _ = random_tables()
    found = jax.device_get(jax.jit(lambda: rollout(table_stepper(tables, 1, LENGTH), likeliest, jnp.array(LIMITS)))())
    for row, limit in enumerate(LIMITS):
        path, score = (), 0
        while len(path) < limit and EOS not in path:
            scores = tables[row, prefix_code(path, SIZE)]
            path, score = (*path, scores.argmax()), score + scores.max()
        assert_same(found, row, [(score, path)])

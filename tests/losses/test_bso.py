import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sacrebleu

from seqlab import load, train
from seqlab.config.schema import Vocabularies
from seqlab.contracts.batch import EOS, PAD
from seqlab.contracts.model import FORBIDDEN, pick
from seqlab.decoding.beam import LastScore, beam_search
from seqlab.decoding.constraints import Permutation
from seqlab.losses.bso import bleu_cost, find_violations, margin_loss, unit_cost
from seqlab.losses.likelihood import predict
from tests.tiny import (
    FAMILIES,
    assert_close,
    assert_matches_finite_differences,
    estimate,
    keys_for,
    make_batch,
    make_loss,
    make_model,
    padded,
    prefix_code,
    slow,
    table_stepper,
)

pytestmark = pytest.mark.usefixtures("float64")

SIZE, LENGTH = 5, 5
GOLDS = [(2, 3, 4, 2, EOS), (4, 4, 3, 3, EOS), (3, 2, EOS), (EOS,), (2, 2, 2, EOS)] * 6
HALVING = sacrebleu.BLEU(tokenize="none", smooth_method="exp", effective_order=True)


def plain_bso(f, gold, size, cost, legal=lambda path: True):
    """With lists. `f(path)` is the score of a path's last token."""
    beam, restart, total = [()], 0, 0.0
    for t in range(1, len(gold) + 1):
        successors = [(*path, token) for path in beam for token in range(1, SIZE) if legal((*path, token))]
        beam = sorted(successors, key=f, reverse=True)[:size]
        rivals = [path for path in beam if path != gold][:1] if t == len(gold) else beam[size - 1 :]
        if rivals and (margin := 1 - f(gold[:t]) + f(rivals[0])) > 0:
            total += cost(rivals[0][restart:], gold[restart:t]) * margin
            beam, restart = [gold[:t]], t
    return total


def one(rival, gold):
    return 1


def one_minus_bleu(rival, gold):
    return 1 - HALVING.sentence_score(" ".join(map(str, rival)), [" ".join(map(str, gold))]).score / 100


def ours(tables, size=3, cost=unit_cost):
    tables = jnp.asarray(tables).at[..., PAD].set(FORBIDDEN)
    return np.asarray(_ours(tables, size, cost))


@jax.jit(static_argnums=2)
def _ours(tables, size, cost):
    gold = padded(GOLDS, LENGTH)
    violations = find_violations(table_stepper(tables, 7, LENGTH), gold, size, cost)
    return margin_loss(table_stepper(tables, 2, LENGTH), gold, violations, lambda found, at: pick(found.scores, at))


def random_tables(gold_bonus=0.0, spread=1.0):
    tables = spread * np.random.default_rng(0).normal(size=(len(GOLDS), SIZE**LENGTH, SIZE))
    for table, gold in zip(tables, GOLDS, strict=True):
        for t, token in enumerate(gold):
            table[prefix_code(gold[:t], SIZE), token] += gold_bonus
    return tables


def plain_on(tables, size, cost):
    return [
        plain_bso(lambda path, table=table: table[prefix_code(path[:-1], SIZE), path[-1]], gold, size, cost)
        for table, gold in zip(tables, GOLDS, strict=True)
    ]


@pytest.mark.parametrize(("size", "bonus"), [(2, 0), (3, 1.5), (4, 1), (6, 1.5)])
@pytest.mark.parametrize(("cost", "plain_cost"), [(unit_cost, one), (bleu_cost, one_minus_bleu)])
def test_it_equals_the_list_based_reference(size, bonus, cost, plain_cost):
    tables = random_tables(bonus)
    assert_close(ours(tables, size, cost), plain_on(tables, size, plain_cost))


def test_the_reference_tells_one_beam_size_from_the_next():
    tables = random_tables(1.5)
    assert not np.allclose(ours(tables, 3), plain_on(tables, 4, one))


def test_limit_cases():
    assert not ours(random_tables(gold_bonus=2, spread=0)).any()
    assert ours(random_tables(spread=0)).tolist() == list(map(len, GOLDS))


def test_a_global_shift_changes_nothing_but_a_shift_for_each_prefix_does():
    tables = random_tables(1.5)
    assert_close(ours(tables + 7), ours(tables))
    assert not np.allclose(ours(tables + np.random.default_rng(1).normal(size=(*tables.shape[:2], 1))), ours(tables))


def test_no_loss_means_that_the_beam_returns_gold():
    tables = random_tables(gold_bonus=3.3)
    lengths, gold = jnp.array(list(map(len, GOLDS))), padded(GOLDS, LENGTH)
    # At a fixed length: nothing ends early.
    for table, length in zip(tables, lengths.tolist(), strict=True):
        table[: SIZE ** max(length - 2, 0) * (length > 1), EOS] = FORBIDDEN
    tables[..., PAD] = FORBIDDEN
    found = jax.jit(lambda: beam_search(table_stepper(tables, 3, LENGTH), lengths, LastScore()))().tokens[:, 0]
    perfect = ours(tables) == 0
    assert 5 < perfect.sum() < len(GOLDS)
    assert (found == gold)[perfect].all()


@pytest.mark.parametrize("constrained", [*slow(False), True])
@pytest.mark.parametrize("name", FAMILIES)
def test_on_a_real_model_with_dropout(name, constrained):
    golds = list(itertools.permutations((2, 3, 4)))
    # The same id gives every row the same dropout masks, and so the same scores.
    batch = make_batch([[2, 4, 3]] * 6, golds)._replace(ids=jnp.zeros(6, jnp.int32))
    model, keys = make_model(name, size=SIZE, dropout=0.2), keys_for(batch)
    model = model.with_params(jax.tree.map(lambda x: 2 * x, model.params))  # so that some margins are met
    size, constraint = (2, Permutation(Vocabularies(SIZE, SIZE, True))) if constrained else (4, None)
    loss = make_loss("bso", size=SIZE, beam_size=size, constraint=constraint)
    paths = np.array(list(itertools.product(range(1, SIZE), repeat=4)), np.int32)
    scores = jax.jit(jax.vmap(lambda path: predict(model, batch, jnp.tile(path, (6, 1, 1)), keys).scores[0, 0]))(paths)
    f = {tuple(p[: t + 1]): s[t][p[t]] for p, s in zip(paths.tolist(), scores.tolist(), strict=True) for t in range(4)}

    def legal(path):
        return not constrained or (len(set(path)) == len(path) and EOS not in path[:3])

    frozen = jax.jit(loss.draw)(model, {}, batch, keys, 0)

    def total(model):
        return loss.surrogate(model, {}, batch, keys, 0, frozen).total

    expected = sum(plain_bso(f.get, (*gold, EOS), size, one_minus_bleu, legal) for gold in golds)
    assert_close(jax.jit(total)(model), expected)
    if not constrained:
        assert_matches_finite_differences(total, model, estimate(loss, model, batch).gradient)


def test_a_forbidden_gold_token_restarts_the_beam_at_no_cost():
    tables, gold = random_tables(gold_bonus=2, spread=0)[:1], padded(GOLDS[:1], LENGTH)
    tables[0, prefix_code(GOLDS[0][:1], SIZE), GOLDS[0][1]] = tables[..., PAD] = FORBIDDEN
    found = jax.jit(lambda: find_violations(table_stepper(tables, 4, LENGTH), gold, 3, unit_cost))()
    assert found.violated.tolist() == found.gold_forbidden.tolist() == [[False, True, False, False, False]]
    assert not found.costs.any()


def test_the_beam_grows_from_two():
    assert make_loss("bso", beam_size=4, grow_every=2).beam_size(jnp.arange(8)).tolist() == [2, 2, 3, 3, 4, 4, 4, 4]


@pytest.mark.slow
def test_given_enough_updates_its_own_beam_solves_a_task_that_it_first_fails(trained, tmp_path):
    schedule = {"train.steps": 2}
    train({"init_from": trained, "loss": "bso", "workdir": tmp_path / "brief", "devices": 1, **schedule})
    schedule = {"train.steps": 600, "train.validate_every": 600, "train.learning_rate": 5e-3, "train.batch_tokens": 320}
    train({"init_from": trained, "loss": "bso", "workdir": tmp_path / "long", "devices": 1, **schedule})
    brief, long = (load(tmp_path / name, {"checkpoint": "last"}).evaluate("test")["wer"] for name in ("brief", "long"))
    assert long < brief / 3

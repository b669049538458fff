"""Scheduled sampling, DAD and E2E."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import softmax

from seqlab.contracts.batch import EOS, PAD
from seqlab.losses.configs import GoldScheduleConfig
from seqlab.losses.likelihood import predict
from seqlab.losses.schedules import gold_coins, gold_probability
from tests.tiny import (
    FAMILIES,
    assert_close,
    assert_frequencies,
    assert_matches_finite_differences,
    estimate,
    flat,
    keys_for,
    make_batch,
    make_loss,
    make_model,
    one_example,
    uneven_batch,
)

pytestmark = pytest.mark.usefixtures("float64")


def constant(name, gold, **flags):
    return make_loss(name, schedule="constant", min_gold=gold, **flags)


def draw(loss, model, batch):
    return np.asarray(jax.jit(loss.draw)(model, {}, batch, keys_for(batch), 0))[:, 0]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"schedule": "linear", "min_gold": 0.2, "decay_steps": 1000}, [1, 0.6, 0.2, 0.2]),
        ({"schedule": "exponential", "min_gold": 0, "k": 0.999}, [1, 0.999**500, 0.999**1000, 0]),
        ({"schedule": "exponential", "min_gold": 0.25, "decay_steps": 1000}, [1, 0.5, 0.25, 0.25]),
        ({"min_gold": 0, "k": 500}, [500 / 501, 500 / (500 + np.e), 500 / (500 + np.e**2), 0]),
        ({"schedule": "constant", "min_gold": 0.9}, [0.9] * 4),
    ],
)
def test_schedules(flags, expected):
    assert_close(gold_probability(GoldScheduleConfig(**flags), jnp.array([0, 500, 1000, 2**30])), expected)


def test_the_inverse_sigmoid_reaches_its_floor_on_time():
    before, at = gold_probability(GoldScheduleConfig(min_gold=0.3, decay_steps=1000), jnp.array([999, 1000]))
    assert 0.302 > before > at == pytest.approx(0.3)


def test_each_token_of_each_example_has_a_coin_of_its_own():
    config = GoldScheduleConfig(schedule="constant", min_gold=0.7)
    coins = gold_coins(config, jax.random.split(jax.random.key(0), 5000), 0, 2)[:, 0]
    assert_frequencies(coins, {(True, True): 0.49, (True, False): 0.21, (False, True): 0.21, (False, False): 0.09})


@pytest.mark.parametrize(
    ("name", "flags"), [("scheduled_sampling", {}), ("scheduled_sampling", {"passes": "two"}), ("dad", {}), ("e2e", {})]
)
def test_always_feeding_gold_is_cross_entropy(name, flags):
    model, batch = make_model(dropout=0.2), uneven_batch()
    found, expected = estimate(constant(name, 1, **flags), model, batch), estimate(make_loss("xent"), model, batch)
    assert_close(flat(found[:2]), flat(expected[:2]))


@pytest.mark.parametrize("name", FAMILIES)
def test_the_exact_form_is_the_fixed_point_of_the_two_pass_form(name):
    model = make_model(name, size=6, dropout=0.2)
    batch = make_batch([[2, 3, 4], [5], [4, 4]] * 4, [[3, 2, 5, 4, 2], [2, 2, 3], [5, 4, 3, 2]] * 4)
    loss, gold = constant("dad", 0.4), np.asarray(batch.target)
    coins = gold_coins(loss.config, keys_for(batch), 0, 6)[:, 0]
    best = jax.jit(
        lambda history: predict(model, batch, history[:, None], keys_for(batch)).scores[:, 0].argmax(axis=-1)
    )
    histories = [gold]
    for _ in range(6):
        histories.append(np.where(coins | (gold == PAD), gold, best(histories[-1])))
    assert (draw(constant("dad", 0.4, passes="two"), model, batch) == histories[1]).all()
    assert (draw(loss, model, batch) == histories[-1]).all()
    assert (histories[1] != histories[-1]).any()


def test_histories_follow_the_mixture_and_go_on_after_a_sampled_eos():
    model, gold = make_model(), [3, 2, EOS]
    histories = np.array(list(itertools.product((1, 2, 3), repeat=3)), np.int32)
    chances = softmax(jax.jit(predict)(model, one_example(), histories[None], None).scores[0], axis=-1)
    own = np.take_along_axis(chances, histories[..., None], axis=-1)[..., 0]
    expected = (0.3 * (histories == gold) + 0.7 * own).prod(axis=-1)
    drawn = draw(constant("scheduled_sampling", 0.3), model, make_batch([[2, 3, 3]] * 5000, [[3, 2]] * 5000))
    assert_frequencies(drawn, dict(zip(map(tuple, histories.tolist()), expected, strict=True)))


@pytest.mark.slow
@pytest.mark.parametrize(("gold", "expected"), [(1, np.log(2)), (0, 2 * np.log(2))])
def test_never_feeding_gold_cannot_learn_that_two_tokens_agree(gold, expected):
    """Huszár 2015: on the data {aa, bb}, the method converges to the product of the marginals."""
    model, loss = make_model(), constant("scheduled_sampling", gold, label_smoothing=0)
    batch = make_batch([[2]] * 400, [[2, 2], [3, 3]] * 200)
    vector, unravel = jax.flatten_util.ravel_pytree(model.params)

    @jax.jit
    def loss_and_gradient(vector, drawn):
        found = loss.differentiate(model.with_params(unravel(vector)), {}, batch, keys_for(batch), 0, drawn)
        return found.statistics["loss"].total / 400, jax.flatten_util.ravel_pytree(found.gradient)[0] / 400

    for _ in range(3):
        drawn = draw(loss, model.with_params(unravel(vector)), batch)[:, None]
        best = minimize(loss_and_gradient, vector, (drawn,), "L-BFGS-B", jac=True, options={"maxiter": 40})
        vector = best.x
    assert best.fun == pytest.approx(expected, abs=0.03)


def test_e2e_with_one_token_feeds_the_likeliest():
    model, batch = make_model(dropout=0.2), uneven_batch()
    found, expected = (
        estimate(constant("e2e", 0.4, top_k=1), model, batch),
        estimate(constant("dad", 0.4), model, batch),
    )
    assert_close(flat(found.gradient), flat(expected.gradient))


@pytest.mark.parametrize("name", FAMILIES)
def test_e2e_with_every_token_feeds_the_mean_embedding_and_differentiates_through_it(name):
    model, batch = make_model(name), one_example()

    def objective(model):
        memory, table = model.encode(batch.source), model.embed(jnp.arange(4))
        state, x, total = model.init_state(memory, 1, 3), table[None, :1], 0
        for token in (3, 2, EOS):
            prediction, state = model.step(memory, state, x)
            x, total = (
                jax.nn.softmax(prediction.scores) @ table,
                total - jax.nn.log_softmax(prediction.scores)[0, 0, token],
            )
        return total

    found = estimate(constant("e2e", 0, top_k=4, label_smoothing=0), model, batch)
    assert_matches_finite_differences(objective, model, found.gradient)

"""REINFORCE and MIXER, summed over every possible draw."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from seqlab.losses import baselines
from seqlab.losses.reinforce import Samples
from tests.tiny import (
    FAMILIES,
    OUTPUTS,
    assert_close,
    assert_frequencies,
    estimate,
    expected_gradient,
    flat,
    gradient_of,
    irregular_reward,
    keys_for,
    make_batch,
    make_loss,
    make_model,
    one_example,
    slow,
    step_log_probs,
    uneven_batch,
)

pytestmark = pytest.mark.usefixtures("float64")

GOLD = [3, 2, 1]


def make(name="reinforce", baseline="none", **flags):
    samples = 2 if baseline == "leave_one_out" else 1
    return make_loss(name, **{"length_ratio": 1, "label_smoothing": 0, "samples": samples, **flags}, baseline=baseline)


def mixer(gold_steps, **flags):
    """Holds s at `gold_steps` at step 0."""
    return make("mixer", horizon=gold_steps + 1, delta=1, anneal_steps=100, **flags)


def continuations(gold_steps):
    return OUTPUTS[(OUTPUTS[:, :gold_steps] == GOLD[:gold_steps]).all(axis=1)]


def suffix_log_probs(model, config, gold_steps):
    steps = step_log_probs(model, one_example().source, continuations(gold_steps), config.temperature)
    return steps[0, :, gold_steps:].sum(axis=-1)


def mean_and_exact_gradients(loss, model, gold_steps=0):
    batch, config, outputs = one_example(), loss.config, continuations(gold_steps)
    start = model.with_params(jax.tree.map(lambda x: 0.7 * x, model.params))
    state = jax.jit(loss.init)(start, batch, None)
    if "learned" in state:
        state["learned"] = jax.tree.map(lambda x: np.random.default_rng(0).normal(size=x.shape), state["learned"])

    def objective(model):
        own, other = (suffix_log_probs(m, config, gold_steps) for m in (model, start))
        gold = step_log_probs(model, batch.source, batch.target)[0, 0]
        values = irregular_reward(outputs, None) - config.entropy_bonus * own - config.kl_penalty * (own - other)
        return -jnp.exp(own) @ values - gold[:gold_steps].sum() - config.xent_weight * gold.sum()

    chances = np.exp(jax.jit(lambda: suffix_log_probs(model, config, gold_steps))())
    tuples = np.array(list(itertools.product(range(len(outputs)), repeat=config.samples)))
    greedy = np.tile(outputs[-1], (len(tuples), 1, 1, 1)) if config.baseline == "self_critical" else None
    mean = expected_gradient(
        loss, model, state, batch, Samples(outputs[tuples][:, None], greedy), chances[tuples].prod(1)
    )
    assert_close(*jax.jit(lambda: (loss.exact_objective(model, state, batch, 0), objective(model)))())
    return mean, gradient_of(objective, model)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_mean_over_all_outcomes_is_the_exact_gradient(name):
    assert_close(*mean_and_exact_gradients(make(baseline="leave_one_out"), make_model(name)))


@pytest.mark.parametrize("baseline", ["learned", *slow("none", "self_critical", "leave_one_out")])
def test_so_it_is_with_every_baseline_and_every_extra_term(baseline):
    loss = make(baseline=baseline, entropy_bonus=0.3, kl_penalty=0.5, xent_weight=0.2)
    assert_close(*mean_and_exact_gradients(loss, make_model()))


def test_a_baseline_that_includes_its_own_sample_is_caught(monkeypatch):
    monkeypatch.setattr(baselines, "leave_one_out", lambda returns: returns.mean(axis=1, keepdims=True))
    mean, exact = mean_and_exact_gradients(make(baseline="leave_one_out"), make_model())
    assert_close(mean, exact / 2)  # (n − 1) / n of the truth


@pytest.mark.parametrize("gold_steps", [1, *slow(2)])
def test_mixer_summed_over_all_suffixes_is_exact(gold_steps):
    loss = mixer(gold_steps, baseline="learned", entropy_bonus=0.3)
    assert_close(*mean_and_exact_gradients(loss, make_model(), gold_steps))


@pytest.mark.parametrize("gold_steps", [0, 1])
def test_draws_follow_the_tempered_policy(gold_steps):
    model, loss = make_model(), mixer(gold_steps, baseline="self_critical", samples=4)
    batch = make_batch([[2, 3, 3]] * 2000, [[3, 2]] * 2000)
    drawn = jax.jit(loss.draw)(model, {}, batch, keys_for(batch), 0)
    outputs, chances = continuations(gold_steps).tolist(), np.exp(suffix_log_probs(model, loss.config, gold_steps))
    assert_frequencies(drawn.tokens.reshape(-1, 3), dict(zip(map(tuple, outputs), chances, strict=True)))
    steps = np.asarray(step_log_probs(model, one_example().source, continuations(gold_steps)))[0]
    assert drawn.greedy[0, 0].tolist() == max(zip(steps.tolist(), outputs, strict=True))[1]


def test_mixer_runs_from_cross_entropy_to_reinforce():
    model, batch = make_model(dropout=0.2), uneven_batch()
    flags = {"dropout": True, "length_ratio": 1.5}
    loss = make("mixer", xent_steps=5, anneal_steps=5, **flags)
    for step, same in ((4, make_loss("xent", label_smoothing=0)), (10, make(**flags))):
        assert_close(flat(estimate(loss, model, batch, step).gradient), flat(estimate(same, model, batch).gradient))


def test_the_published_translation_schedule():
    loss = make("mixer", horizon=25, delta=3, xent_steps=25, anneal_steps=40, rate_share=0.1)
    prefixes = np.minimum(loss.gold_steps(jnp.arange(75)), 25)
    assert prefixes.tolist() == [25] * 25 + np.repeat([22, 19, 16, 13, 10, 7, 4, 1, 0, 0], 5).tolist()
    assert loss.rate_share(jnp.array([24, 25])).tolist() == [1, 0.1]


@pytest.mark.parametrize("scale", [*slow(1), 1000])
def test_the_learned_baseline_removes_variance_at_any_scale_of_reward(scale):
    model, batch = make_model(), make_batch([[2, 3, 3]] * 16, [[3, 2]] * 16)
    loss = make(baseline="learned", reward=lambda *texts: scale * (10 + irregular_reward(*texts)))

    @jax.jit
    def update(state, seed):
        found = loss.estimate(model, state, batch, keys_for(batch, seed), 0)
        return loss.update(state, jax.tree.map(lambda x: x / found.weight, found.feedback), 0), found.gradient

    def variance(state):
        return np.var([flat(update(state, seed)[1]) for seed in range(100, 120)], axis=0).sum()

    state = first = loss.init(model, batch, None)
    for seed in range(20):
        state = update(state, seed)[0]
    assert variance(state) < variance(first) / 50

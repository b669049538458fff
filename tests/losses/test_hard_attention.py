"""Two regions and three steps make eight ways to look at a picture."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from seqlab.contracts.batch import EXPECTED, GLANCES, LIKELIEST, Stream
from seqlab.contracts.keys import example_keys
from seqlab.decoding.stepper import follow, model_stepper
from seqlab.models.layers.attention import glance
from tests.tiny import (
    assert_close,
    assert_frequencies,
    estimate,
    expected_gradient,
    flat,
    gradient_of,
    make_loss,
    make_model,
    one_example,
)

pytestmark = pytest.mark.usefixtures("float64")

PATHS = np.array(list(itertools.product((0, 1), repeat=3)))
CHANCES = PATHS[:, None] * (1 - 1e-12)  # the lowest quantile is the first region, and the highest the second


def two_regions():
    batch = one_example()
    pixels = batch.source["pixels"]
    return batch._replace(source={"pixels": pixels._replace(values=pixels.values[:, :, :4])})


def every_path(model, batch):
    """The probability of each path, and the target's NLL along it. Step by step, with nothing from the loss."""

    def along(path, chances):
        memory = model.encode({**batch.source, GLANCES: Stream(chances, jnp.array([3]))})
        found = follow(model_stepper(model, memory, 1, 3), batch.target[:, None])
        log_probs = jax.nn.log_softmax(found.scores[0, 0])[jnp.arange(3), batch.target[0]]
        return found.attention[0, 0, jnp.arange(3), path].prod(), -log_probs.sum()

    return jax.vmap(along)(PATHS, CHANCES)


@pytest.mark.parametrize("baseline", [0.7, pytest.param(0.0, marks=pytest.mark.slow)])
def test_the_mean_over_all_paths_is_the_gradient_of_the_expected_nll(baseline):
    model, batch = make_model("show_attend_tell", coverage=0), two_regions()
    loss = make_loss("hard_attention", reinforce_weight=1, entropy_bonus=0, label_smoothing=0)
    chances, costs = jax.jit(every_path)(model, batch)
    assert chances.sum() == pytest.approx(1)
    assert chances @ costs > -np.log(chances @ np.exp(-costs))
    found = expected_gradient(loss, model, {"baseline": baseline}, batch, CHANCES, chances)
    assert_close(found, gradient_of(lambda changed: jnp.dot(*every_path(changed, batch)), model))


def test_regions_are_drawn_as_often_as_their_weight():
    batch, weights = one_example(), jnp.array([0.2, 0.0, 0.5, 0.3])
    keys = example_keys(jax.random.key(0), jnp.arange(4000))
    chances = make_loss("hard_attention", soft_share=0.25).draw(None, {}, batch, keys, 0)[:, 1]
    expected = {tuple(np.eye(4)[region]): 0.75 * float(weights[region]) for region in (0, 2, 3)}
    assert_frequencies(glance(weights, chances), {**expected, tuple(weights.tolist()): 0.25})
    assert glance(weights, jnp.array([LIKELIEST, EXPECTED])).tolist() == [[0, 0, 1, 0], weights.tolist()]


@pytest.mark.slow
def test_with_the_expected_context_it_is_cross_entropy_and_the_baseline_follows_the_cost():
    model, batch, loss = (
        make_model("show_attend_tell", coverage=0),
        one_example(),
        make_loss("hard_attention", soft_share=1),
    )
    found, plain = estimate(loss, model, batch), estimate(make_loss("xent"), model, batch)
    assert_close(flat(found.gradient), flat(plain.gradient))
    assert_close(found.feedback, plain.statistics["loss"].total)
    assert [float(loss.update({"baseline": 3.0}, 2.0, step)["baseline"]) for step in (0, 5)] == pytest.approx([2, 2.9])


def test_uniform_attention_over_four_regions_for_three_steps_has_a_known_penalty():
    model, batch = make_model("show_attend_tell"), one_example()
    params = jax.tree.map_with_path(lambda path, x: 0 * x if path[-1].key == "energy" else x, model.params)
    padded = jnp.pad(batch.target[:, None], [(0, 0), (0, 0), (0, 2)])
    penalty = jax.jit(lambda m: m.predict(m.encode(batch.source), padded).penalty)(model.with_params(params))
    assert_close(penalty, np.full((1, 1), (4 - 3) ** 2 / 4))

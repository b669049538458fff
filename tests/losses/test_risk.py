import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.tiny import (
    FAMILIES,
    OUTPUTS,
    assert_close,
    estimate,
    flat,
    gradient_of,
    irregular_reward,
    keys_for,
    make_batch,
    make_loss,
    make_model,
    one_example,
    step_log_probs,
)

pytestmark = pytest.mark.usefixtures("float64")


def given(loss, model, batch, candidates):
    return jax.jit(loss.differentiate)(model, {}, batch, keys_for(batch), 0, jnp.asarray(candidates))


@pytest.mark.parametrize("name", FAMILIES)
def test_over_every_output_it_is_minus_the_expected_reward(name):
    model, batch = make_model(name), one_example()

    def objective(model):
        return -jnp.exp(step_log_probs(model, batch.source, OUTPUTS, 0.7)[0].sum(-1)) @ irregular_reward(OUTPUTS, None)

    # A beam wider than the 15 outputs finds them all, and has empty slots too.
    found = estimate(make_loss("risk", alpha=1, candidates="beam", samples=18, length_ratio=1), model, batch)
    assert found.statistics["candidates"].total == 15
    assert_close(found.statistics["loss"].total, jax.jit(objective)(model))
    assert_close(flat(found.gradient), gradient_of(objective, model))


def test_duplicates_count_once_and_each_source_is_normalised_alone():
    model, batch = make_model(), make_batch([[2, 3, 3], [3]], [[3, 2], [2, 2]])
    rewards, sets = irregular_reward(OUTPUTS, None), [np.array([1, 5, 9]), np.array([0, 14])]

    def objective(model):
        log_probs = step_log_probs(model, batch.source, OUTPUTS, 0.7).sum(axis=-1)
        return -sum(jax.nn.softmax(0.3 * log_probs[row, own]) @ rewards[own] for row, own in enumerate(sets))

    found = given(make_loss("risk", alpha=0.3), model, batch, OUTPUTS[[[1, 5, 1, 9], [0, 14, 14, 14]]])
    assert_close(flat(found.gradient), gradient_of(objective, model))


@pytest.mark.parametrize("flags", [{"alpha": 0}, {"alpha": 1, "reward": lambda h, r: jnp.full(h.shape[:2], 3.0)}])
def test_no_sharpness_or_a_constant_reward_gives_no_gradient(flags):
    found = given(make_loss("risk", **flags), make_model(), one_example(), OUTPUTS[None, 2:9])
    assert np.abs(flat(found.gradient)).max() < 1e-12

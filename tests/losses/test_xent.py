import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import rel_entr, softmax

from seqlab.contracts.keys import branch
from seqlab.contracts.model import FORBIDDEN
from seqlab.losses.likelihood import predict, smoothed_nll
from tests.tiny import (
    FAMILIES,
    assert_close,
    estimate,
    flat,
    gradient_of,
    keys_for,
    make_loss,
    make_model,
    one_example,
    step_log_probs,
    uneven_batch,
)

pytestmark = pytest.mark.usefixtures("float64")


@pytest.mark.parametrize("smoothing", [0.0, 0.1, 0.7])
def test_smoothing_agrees_with_optax_over_the_tokens_that_can_be_emitted(smoothing):
    scores = jax.random.normal(jax.random.key(0), (3, 6)).at[:, 0].set(FORBIDDEN)
    tokens = jnp.array([4, 1, 0])

    def reference(scores):
        labels = optax.smooth_labels(jax.nn.one_hot(tokens[:2] - 1, 5), smoothing)
        return optax.softmax_cross_entropy(scores[:2, 1:], labels).sum()

    ours = jax.value_and_grad(lambda scores: smoothed_nll(scores, tokens, smoothing).sum())(scores)
    assert_close(flat(ours), flat(jax.value_and_grad(reference)(scores)))
    assert_close(smoothed_nll(jnp.zeros(6).at[0].set(FORBIDDEN), jnp.array(3), smoothing), np.log(5))


@pytest.mark.parametrize("name", FAMILIES)
def test_the_gradient_is_that_of_the_stepwise_log_likelihood(name):
    model, batch = make_model(name), one_example()
    found = estimate(make_loss("xent", label_smoothing=0), model, batch)
    assert_close(
        flat(found.gradient), gradient_of(lambda m: -step_log_probs(m, batch.source, batch.target).sum(), model)
    )
    assert found.weight == 3


def test_r_drop_is_half_the_published_loss():
    model, batch = make_model(dropout=0.3), uneven_batch()
    found = estimate(make_loss("xent", label_smoothing=0, r_drop=5), model, batch)
    one_pass = jax.jit(lambda keys: predict(model, batch, batch.target[:, None], keys).scores[:, 0])
    real = np.asarray(batch.target) > 0
    p, q = (softmax(np.asarray(one_pass(keys))[real], axis=-1) for keys in branch(keys_for(batch), "two passes", 2).T)
    nll = -np.log((p * q)[np.arange(real.sum()), batch.target[real]]).sum()
    assert_close(found.statistics["loss"].total, (nll + 5 / 2 * (rel_entr(p, q) + rel_entr(q, p)).sum()) / 2)
    assert found.statistics["kl"].total > 0.01
    assert found.weight == real.sum()

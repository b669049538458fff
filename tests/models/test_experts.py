import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from seqlab.models.layers.dropout import position_seeds
from seqlab.models.layers.experts import Experts, Routing, imbalance, run_chosen
from tests.tiny import assert_close, make_batch, make_model

pytestmark = pytest.mark.usefixtures("float64")
X = np.random.default_rng(0).normal(size=(60, 5))


def mixture(count, chosen):
    module, random = Experts(count, chosen, 7, jnp.dtype("float64")), np.random.default_rng(1)
    shapes = jax.eval_shape(module.init, jax.random.key(0), X, None)
    return jax.jit(module.apply), jax.tree.map(lambda x: random.normal(size=x.shape), shapes)


def every_expert(params):
    return np.einsum("neh,ehd->ned", np.einsum("nd,edh->neh", X, params["first"]).clip(0), params["second"])


@pytest.mark.parametrize(("count", "chosen"), [(4, 2), (3, 3), (50, 1)])
def test_it_is_the_dense_mixture_of_the_top_k(count, chosen):
    apply, variables = mixture(count, chosen)
    logits = X @ variables["params"]["gate"]["kernel"][:, :count]
    gates = softmax(np.where(logits >= np.sort(logits)[:, [-chosen]], logits, -np.inf), axis=1)
    output, routing = apply(variables, X, None)
    assert_close(routing.gates, gates)
    assert_close(output, np.einsum("ne,ned->nd", gates, every_expert(variables["params"])))
    assert ((routing.gates > 0).sum(axis=1) == chosen).all()


def test_identical_experts_equal_one_whatever_the_noise():
    apply, variables = mixture(4, 2)
    for name in ("first", "second"):
        variables["params"][name][1:] = variables["params"][name][0]
    output, routing = apply(variables, X, position_seeds(jax.random.key(0), jnp.arange(len(X))))
    assert_close(output, every_expert(variables["params"])[:, 0])
    assert not np.allclose(routing.gates, apply(variables, X, None)[1].gates)


def test_the_load_is_on_average_the_chance_of_being_chosen():
    apply, variables = mixture(4, 2)
    routing = apply(variables, np.tile(X[:1] / 3, (40_000, 1)), position_seeds(jax.random.key(0), jnp.arange(40_000)))[
        1
    ]
    chosen = (routing.gates > 0).mean(axis=0)
    assert ((chosen > 0.1) & (chosen < 0.9)).sum() >= 2
    np.testing.assert_allclose(routing.chances.mean(axis=0), chosen, atol=0.01)


@settings(max_examples=25)
@given(st.lists(st.sampled_from([0, 0, 0, 1, 2]), min_size=60, max_size=60))
def test_no_token_is_lost_however_uneven_the_choices(choices):
    params = mixture(3, 1)[1]["params"]
    found = _run_chosen(X, np.array(choices)[:, None], params["first"], params["second"])
    assert_close(found[:, 0], every_expert(params)[np.arange(60), choices])


_run_chosen = jax.jit(run_chosen)


@pytest.mark.parametrize("tokens", [4, 4096])
def test_the_arithmetic_of_a_token_does_not_grow_with_the_experts(tokens):
    for count in (4, 32, 240):
        shapes = [
            jax.ShapeDtypeStruct(shape, "float32") for shape in ((tokens, 128), (count, 128, 256), (count, 256, 128))
        ]
        flops = _run_chosen.lower(shapes[0], jax.ShapeDtypeStruct((tokens, 2), "int32"), *shapes[1:]).cost_analysis()[
            "flops"
        ]
        assert 1 <= flops / (tokens * 2 * 4 * 128 * 256) < 1.4


def test_imbalance():
    gates, chances = np.array([[[1.0, 0], [0.5, 0.5], [0, 1]]] * 2), np.array([[[1.0, 0], [1, 0], [0, 1]]] * 2)
    # Importance is 1.5 and 0.5, whose CV² is 0.25. Load is 2 and 0, whose CV² is 1.
    assert imbalance(Routing(gates, chances), np.array([[True, True, False], [False] * 3])).tolist() == [2 * 1.25, 0]


@pytest.mark.slow
def test_the_penalty_ignores_padding_and_batch_mates_and_reaches_both_gates():
    @jax.jit
    def penalty(model, batch):
        return model.predict(model.encode(batch.source), batch.target[:, None]).penalty[0, 0]

    model, alone = make_model("multimodel"), make_batch([[2, 3]], [[3, 2]])
    assert_close(penalty(model, make_batch([[2, 3], [3] * 5, None], [[3, 2], [2] * 4, None])), penalty(model, alone))
    gradient = jax.grad(penalty)(model, alone).params
    for side in (gradient["encoder"], gradient["decoder"]["stack"]):
        assert side["Mixture_0"]["Experts_0"]["gate"]["kernel"].any()

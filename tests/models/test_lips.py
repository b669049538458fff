import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit

from seqlab.config.schema import Vocabularies
from seqlab.contracts.batch import Stream
from seqlab.contracts.model import Model
from seqlab.models.layers.recurrent import GRU
from seqlab.models.layers.spatiotemporal import Spatiotemporal
from tests.tiny import assert_close, keys_for, make_batch, make_model, one_example, tiny_config

pytestmark = pytest.mark.usefixtures("float64")


def test_the_paper_s_lipnet_has_its_parameters():
    module = tiny_config("lipnet", size="paper").model.build(Vocabularies(0, 28, False, "video"), float)
    source = {"lips": Stream(jnp.zeros((1, 75, 50, 100, 3)), jnp.array([75]))}
    params = jax.eval_shape(lambda: Model.create(module, float, jax.random.key(0), source)).params
    assert sum(x.size for path, x in jax.tree.leaves_with_path(params) if "norm" not in str(path)) == 4_571_388


def test_lipnet_s_convolutions_see_three_frames_each_way():
    layers, clip = (
        Spatiotemporal(tiny_config("lipnet", **{"model.stages": "4x3x5,4x3x5,4x3x3"}).model, float),
        np.random.default_rng(0).normal(size=(1, 11, 16, 16, 1)),
    )

    def middle(clip):
        return layers.init_with_output(jax.random.key(0), Stream(clip, jnp.array([11])), None)[0].values[0, 5].sum()

    assert np.flatnonzero(np.abs(jax.jit(jax.grad(middle))(clip)).sum(axis=(0, 2, 3, 4))).tolist() == list(range(2, 9))


def test_padding_and_batch_mates_do_not_change_lipnet():
    frames = jax.jit(lambda model, batch: model.encode(batch.source, keys_for(batch)).values[0, :6, 2:])
    model, crowded = make_model("lipnet", dropout=0.3), make_batch([[2, 3], [3, 3, 3, 2], None], [[3]] * 3)
    assert_close(frames(model, crowded), frames(model, make_batch([[2, 3]], [[3]])))


def test_the_gru_s_equations():
    x, hidden = np.random.default_rng(0).normal(size=(3, 1, 2)), np.zeros(4)
    found, variables = GRU(4, float).init_with_output(jax.random.key(0), x, np.ones((3, 1), bool))
    inputs, recurrent = (
        np.split(k, 3, 1) for k in (variables["params"]["input"]["kernel"], variables["params"]["recurrent"])
    )
    for row in x[:, 0]:
        reset, keep = (expit(row @ inputs[gate] + hidden @ recurrent[gate]) for gate in (0, 1))
        hidden = keep * hidden + (1 - keep) * np.tanh(row @ inputs[2] + reset * (hidden @ recurrent[2]))
    assert_close(found[-1, 0], hidden)


@pytest.mark.parametrize("encoder", ["bidirectional", pytest.param("reversed", marks=pytest.mark.slow)])
def test_nothing_of_a_dropped_stream_reaches_wlas(encoder):
    model, batch = make_model("wlas", encoder=encoder), one_example()

    @jax.jit
    @jax.grad
    def gradient(values, lengths):
        memory = model.encode({name: Stream(values[name], lengths[name]) for name in values})
        return model.predict(memory, batch.target[:, None]).scores[..., 2].sum() + memory.frames.values[0, 0, 2]

    values, lengths = ({name: batch.source[name][part] for name in ("lips", "audio")} for part in (0, 1))
    for dropped in values:
        found = gradient(values, {**lengths, dropped: jnp.array([0])})
        assert {name: bool(x.any()) for name, x in found.items()} == {name: name != dropped for name in values}
        assert all(np.isfinite(x).all() for x in found.values())

"""What the papers say of each architecture: sizes, fields of view, and where gradients go."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from seqlab.config.resolve import resolve
from seqlab.config.schema import Vocabularies
from seqlab.contracts.batch import Stream
from seqlab.contracts.model import Model
from seqlab.models.bytenet import unfold
from seqlab.models.convs2s import NormalisedDense
from tests.tiny import assert_close, flat, make_batch, make_model, one_example

pytestmark = pytest.mark.usefixtures("float64")

TRANSFORMER_BIG = {"width": 1024, "hidden": 4096, "heads": 16}
T5_SMALL = {"width": 512, "hidden": 2048, "heads": 8, "encoder_layers": 6, "decoder_layers": 6}


@pytest.mark.parametrize(
    ("name", "flags", "expected"),
    [
        ("transformer", {}, 44_138_496 + 32128 * 512),
        ("transformer", TRANSFORMER_BIG, 176_357_376 + 32128 * 1024),
        ("transformer", {"hidden": 1024, "heads": 4}, 31_543_296 + 32128 * 512),
        ("t5", T5_SMALL, 60_506_624),
        ("t5", {}, 222_903_552),
    ],
)
def test_parameter_counts(name, flags, expected):
    config = resolve({"model": name, "size": "paper", **{f"model.{key}": value for key, value in flags.items()}}, {})
    module = config.model.build(Vocabularies(32128, 32128, True), float)
    model = jax.eval_shape(lambda: Model.create(module, jnp.float32, jax.random.key(0), one_example().source))
    assert sum(x.size for x in jax.tree.leaves(model.params)) == expected


@pytest.mark.slow
def test_the_paper_s_bytenet_sees_373_steps():
    layers = resolve({"model": "bytenet", "size": "paper"}, {}).model.decoder_layers
    model, x = make_model("bytenet", decoder_layers=layers, width=16), np.random.default_rng(0).normal(size=(400, 16))

    def last_score(x):
        memory = model.encode(one_example().source)
        return model.teacher_force(memory, x[None, None], jnp.ones((1, 1, 400), bool)).scores[0, 0, -1, 2]

    assert np.flatnonzero(np.abs(jax.jit(jax.grad(last_score))(x)).sum(axis=1)).tolist() == list(range(400 - 373, 400))


def test_bytenet_reads_no_later_column_and_none_past_the_unfolded_length():
    model, batch = make_model("bytenet"), make_batch([[2, 3, 3]], [[2] * 6], source_length=9)
    memory = jax.jit(lambda m: m.encode(batch.source))(model)
    assert np.flatnonzero(np.abs(memory.values[0]).sum(axis=1)).tolist() == [0, 1, 2, 3, 4]

    def scores(columns):
        return model.predict(memory._replace(values=columns), batch.target[:, None]).scores[0, 0, :, 2]

    seen = np.abs(jax.jit(jax.jacrev(scores))(memory.values)[:, 0]).sum(axis=-1) > 0
    np.testing.assert_array_equal(seen, np.tri(*seen.shape))


@pytest.mark.parametrize(("ratio", "expected"), [(1.2, [0, 2, 6, 8, 60]), (1.1, [0, 2, 6, 7, 55])])
def test_unfolding_rounds_each_example_s_own_length_up(ratio, expected):
    assert unfold(Stream(jnp.ones((5, 50), int), jnp.array([0, 1, 5, 6, 50])), ratio).lengths.tolist() == expected


def test_gnmt_s_attention_does_not_depend_on_the_upper_decoder_layers():
    model, batch = make_model("gnmt", decoder_layers=3), one_example()

    def attention(params):
        changed = model.with_params(params)
        return (changed.predict(changed.encode(batch.source), batch.target[:, None]).attention ** 2).sum()

    gradient = jax.jit(jax.grad(attention))(model.params)["decoder"]["cell"]
    assert [bool(flat(gradient[f"layer_{index}"]).any()) for index in range(3)] == [True, False, False]


def test_gnmt_decodes_with_its_penalties_unless_the_task_says_otherwise():
    decode = resolve({"task": "translation", "model": "gnmt"}, {}).decode
    assert (decode.length_penalty, decode.coverage_penalty) == (0.2, 0.2)
    assert [resolve({"task": task, "model": "bytenet"}, {}).data.vocab for task in ("lm", "g2p")] == ["char", "word"]


def test_a_mixer_key_sees_five_words_and_a_value_one():
    model, words = make_model("mixer_rnn"), [2] * 8
    batch = make_batch([words, [*words[:4], 3, *words[5:]]], [[2], [2]])
    memory = jax.jit(lambda m: m.encode(batch.source))(model)
    assert np.flatnonzero((memory.keys[0] != memory.keys[1]).any(axis=1)).tolist() == [2, 3, 4, 5, 6]
    assert np.flatnonzero((memory.values[0] != memory.values[1]).any(axis=1)).tolist() == [4]


@pytest.mark.slow
def test_convs2s_divides_the_encoder_s_gradient_by_twice_its_attention_layers():
    def gradient(model):
        def score(params):
            changed, batch = model.with_params(params), one_example()
            return changed.predict(changed.encode(batch.source), batch.target[:, None]).scores[..., 2].sum()

        return jax.jit(jax.grad(score))(model.params)

    scaled, true = (gradient(make_model("convs2s", scale_gradient=flag)) for flag in (True, False))
    assert_close(4 * flat(scaled["encoder"]["block_0"]), flat(true["encoder"]["block_0"]))
    assert_close(flat(scaled["decoder"]), flat(true["decoder"]))


def test_weight_normalisation_starts_as_the_plain_kernel_at_its_scale():
    layer, x = NormalisedDense(64, float, scale=3.6), np.random.default_rng(0).normal(size=(5, 300))
    y, variables = layer.init_with_output(jax.random.key(0), x)
    assert_close(y, x @ variables["params"]["kernel"])
    assert variables["params"]["kernel"].var() == pytest.approx(3.6 / 300, rel=0.05)

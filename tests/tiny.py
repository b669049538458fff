"""A problem small enough to enumerate: EOS and two tokens, cut at three steps, which makes 15 outputs."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from seqlab import registry
from seqlab.config.resolve import component, resolve
from seqlab.config.schema import Vocabularies
from seqlab.contracts.batch import EOS, PAD, Batch, Stream
from seqlab.contracts.keys import example_keys
from seqlab.contracts.loss import LossContext
from seqlab.contracts.model import Model
from seqlab.decoding.stepper import Prediction, Stepper

V, T = 4, 3
MODELS = [name for name in registry.MODELS if "loss" not in registry.find("model", name).defaults]  # stepwise
OUTPUTS = np.array(
    [[*words, EOS, PAD, PAD][:T] for count in range(T + 1) for words in itertools.product((2, 3), repeat=count)],
    np.int32,
)


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


# The contract's tests cover every model. A test of what is built on the contract needs one for each kind of state.
FAMILIES = ["lstm", "transformer", *slow("bytenet")]


def padded(rows, length):
    return jnp.array([[*row, *[PAD] * (length - len(row))] for row in rows], jnp.int32)


def make_batch(sources, targets, source_length=None, target_length=None):
    """EOS is added here. None makes an empty row."""
    sources, targets = ([[] if row is None else [*row, EOS] for row in side] for side in (sources, targets))
    source = Stream(padded(sources, source_length or max(map(len, sources))), jnp.array([len(row) for row in sources]))
    target = padded(targets, target_length or max(map(len, targets)))
    # Each token is also heard, as five frames. Their padding is not zero.
    frames = jnp.asarray(np.random.default_rng(0).normal(size=(64, 5, 3)).astype(np.float32))[source.values]
    audio = Stream(frames.reshape(len(sources), -1, 3), 5 * source.lengths)
    # And mouthed, as two. The first one is also a picture.
    mouths = jnp.asarray(np.random.default_rng(0).normal(size=(64, 2, 4, 8, 1)).astype(np.float32))[source.values]
    lips = Stream(mouths.reshape(len(sources), -1, 4, 8, 1), 2 * source.lengths)
    pictures = jnp.asarray(np.random.default_rng(0).integers(256, size=(64, 1, 8, 8, 3), dtype=np.uint8))[
        source.values[:, 0]
    ]
    pixels = Stream(pictures, jnp.minimum(source.lengths, 1))
    return Batch(
        {"text": source, "audio": audio, "lips": lips, "pixels": pixels},
        target,
        target[:, None],
        jnp.arange(len(targets), dtype=jnp.int32),
    )


def one_example():
    return make_batch([[2, 3, 3]], [[3, 2]])


def uneven_batch():
    return make_batch([[2, 3, 3], [3], None, [3, 2]], [[3, 2], [2, 2, 3, 3], None, [3]])


def keys_for(batch, seed=0):
    return example_keys(jax.random.key(seed), batch.ids)


def inputs_of(name):
    """The first is its usual one."""
    return [kind for kind in component("model", name).inputs if kind != "several"]


def tiny_config(name, kind=None, **flags):
    kind = kind or inputs_of(name)[0]
    task = {**{registry.find("task", task).input: task for task in reversed(registry.TASKS)}, "text": "translation"}[
        kind
    ]
    return resolve({"task": task, "model": name, "size": "tiny", **flags}, {})


def make_model(name="lstm", size=V, kind=None, **flags):
    return _model(
        name, size, kind or inputs_of(name)[0], jax.config.jax_enable_x64, tuple({"dropout": 0, **flags}.items())
    )


@functools.cache
def _model(name, size, kind, double, flags):
    config = tiny_config(name, kind, **{f"model.{key}": value for key, value in flags}).model
    dtype = jnp.dtype("float64" if double else "float32")
    module = config.build(Vocabularies(size, size, True, kind), dtype)
    model = Model.create(module, dtype, jax.random.key(1), one_example().source)
    # Biases start at 0 and scales at 1, where a mistake in using them would not show.
    random = np.random.default_rng(0)
    return model.with_params(
        jax.tree.map(lambda x: np.asarray(x + random.normal(0, 0.1, x.shape), dtype), model.params)
    )


def irregular_reward(hypotheses, references):
    """Different for every output, and with no structure that an estimator could get right by luck."""
    return 1 + jnp.sin((hypotheses * 4 ** jnp.arange(hypotheses.shape[-1])).sum(axis=-1).astype(float))


def make_loss(name, reward=irregular_reward, size=V, constraint=None, **flags):
    return registry.find("loss", name)(**flags).build(LossContext(reward, size, T, constraint))


def step_log_probs(model, source, outputs, temperature=1):
    """[B, N, T] for `outputs` [N, T], one step at a time and with nothing from the losses."""
    memory = model.encode(source)
    rows = len(source["text"].lengths)

    def step(carry, tokens):
        state, last = carry
        prediction, state = model.step(memory, state, model.embed(last))
        tokens = jnp.broadcast_to(tokens, last.shape)
        log_probs = jax.nn.log_softmax(prediction.scores[..., 1:] / temperature)
        return (state, tokens), (log_probs * jax.nn.one_hot(tokens - 1, log_probs.shape[-1])).sum(axis=-1)

    start = model.init_state(memory, *outputs.shape), jnp.full((rows, len(outputs)), PAD, jnp.int32)
    return jnp.moveaxis(jax.lax.scan(step, start, jnp.asarray(outputs).T)[1], 0, 2)


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def gradient_of(objective, model):
    return flat(jax.jit(jax.grad(lambda params: objective(model.with_params(params))))(model.params))


def estimate(loss, model, batch, step=0, seed=0, state=None):
    state = jax.jit(loss.init)(model, batch, jax.random.key(0)) if state is None else state
    return jax.jit(loss.estimate)(model, state, batch, keys_for(batch, seed), jnp.int32(step))


def expected_gradient(loss, model, state, batch, draws, probabilities, step=0):
    """The estimator's exact mean: its gradient for every draw, weighted by that draw's probability."""

    def gradient(drawn):
        return ravel_pytree(loss.differentiate(model, state, batch, keys_for(batch), jnp.int32(step), drawn).gradient)[
            0
        ]

    return np.asarray(probabilities) @ np.asarray(jax.jit(jax.vmap(gradient))(draws))


def assert_close(actual, expected, tolerance=1e-10):
    assert np.abs(expected).max() > 100 * tolerance, "there is nothing to compare"
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def assert_frequencies(draws, probabilities):
    """`probabilities` maps each possible row of `draws` to its chance. Each count must be within 5 deviations."""
    rows, counts = np.unique(np.asarray(draws), axis=0, return_counts=True)
    seen = dict(zip(map(tuple, rows.tolist()), counts, strict=True))
    assert seen.keys() <= probabilities.keys()
    assert abs(sum(probabilities.values()) - 1) < 1e-5
    for row, chance in probabilities.items():
        assert abs(seen.get(row, 0) - chance * len(draws)) <= 1 + 5 * np.sqrt(len(draws) * chance * (1 - chance)), row


def assert_matches_finite_differences(objective, model, gradient):
    vector, unravel = ravel_pytree(model.params)
    direction = np.random.default_rng(0).normal(size=len(vector))
    value = jax.jit(lambda x: objective(model.with_params(unravel(x))))
    slope = (value(vector + 1e-7 * direction) - value(vector - 1e-7 * direction)) / 2e-7
    assert_close(flat(gradient) @ direction, slope, 1e-5)


def prefix_code(prefix, size):
    return functools.reduce(lambda code, token: code * size + token, prefix, 0)


def table_stepper(table, width, length, attention=None):
    """A model whose scores after a prefix are `table[b, prefix_code(prefix)]`."""
    rows, _, size = table.shape
    attention = jnp.ones((*table.shape[:2], 1)) if attention is None else attention

    def advance(codes, tokens, position):
        codes = codes * size + tokens
        scores, weights = (jnp.asarray(x)[jnp.arange(rows)[:, None], codes] for x in (table, attention))
        return Prediction(scores, scores, weights), codes

    def reorder(codes, parents):
        return jnp.take_along_axis(codes, parents, axis=1)

    return Stepper(jnp.zeros((rows, width), jnp.int32), advance, reorder, attention[:, 0] > 0, width, length)

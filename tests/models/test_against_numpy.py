"""The architectures against their equations, written out for one example."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, softmax

from seqlab.config.resolve import resolve
from seqlab.config.schema import Vocabularies
from seqlab.contracts.model import Model
from seqlab.models.layers.dropout import Dropout, position_seeds
from tests.tiny import assert_close, make_model, one_example

pytestmark = pytest.mark.usefixtures("float64")

SOURCE, INPUTS = [2, 3, 3, 1], [0, 3, 2]


def scores_of(model):
    batch = one_example()
    return jax.jit(lambda m: m.predict(m.encode(batch.source), batch.target[:, None]).scores[0, 0, :, 1:])(model)


def table_of(model):
    (table,) = (x for path, x in jax.tree.leaves_with_path(model.params) if path[-1].key == "table")
    return table


def dense(p, x):
    return x @ p["kernel"] + p.get("bias", 0)


@pytest.mark.parametrize("norm", ["pre", "post"])
def test_transformer(norm):
    model = make_model("transformer", norm=norm)
    table, decoder = table_of(model), model.params["decoder"]

    def normalise(p, x):
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * p["scale"] + p["bias"]

    def attention(q, k, v, mask=0):
        heads = zip(*(np.split(x, 2, axis=-1) for x in (q, k, v)), strict=True)
        return np.hstack([softmax(q @ k.T / np.sqrt(8) + mask, axis=-1) @ v for q, k, v in heads])

    def block(p, x, inner, *arguments):
        x = x + dense(
            p["output"], inner(dense(p["input"], normalise(p["norm"], x) if norm == "pre" else x), *arguments)
        )
        return x if norm == "pre" else normalise(p["norm"], x)

    def stack(p, tokens, layers, memory=None):
        angles = np.arange(len(tokens))[:, None] / 10000 ** (np.arange(8) / 8)
        x = 4 * table[tokens] + np.hstack([np.sin(angles), np.cos(angles)])
        mask = 0 if memory is None else np.triu(np.full((len(x), len(x)), -np.inf), 1)
        for index in range(layers):
            layer = p[f"layer_{index}"]
            x = block(layer["self_attention"], x, lambda h: attention(*np.split(h, 3, axis=-1), mask))
            if memory is not None:
                keys_and_values = np.split(dense(decoder[f"source_{index}"], memory), 2, axis=-1)
                x = block(layer["source_attention"], x, attention, *keys_and_values)
            x = block(layer["feed_forward"], x, np.maximum, 0)
        return normalise(p["norm"], x) if norm == "pre" else x

    memory = stack(model.params["encoder"]["stack"], SOURCE, 1)
    assert_close(scores_of(model), stack(decoder["stack"], INPUTS, 2, memory) @ table[1:].T)


@pytest.mark.parametrize("attention", ["luong", "bahdanau"])
def test_lstm(attention):
    model = make_model("lstm", attention=attention)
    embed, decoder = table_of(model) * np.sqrt(8), model.params["decoder"]

    def lstm(gates, cell):
        write, forget, read, candidate = np.split(gates, 4)
        cell = expit(forget + 1) * cell + expit(write) * np.tanh(candidate)
        return expit(read) * np.tanh(cell), cell

    def read(direction, tokens):
        p, hidden, cell = model.params["encoder"]["layer_0"][direction], np.zeros(8), np.zeros(8)
        for token in tokens:
            hidden, cell = lstm(dense(p["input"], embed[token]) + hidden @ p["recurrent"], cell)
            yield hidden

    states = np.hstack([list(read("forward", SOURCE)), list(read("backward", SOURCE[::-1]))[::-1]])
    keys, p = dense(decoder["keys"], states), decoder["cell"]
    hidden, cell, readout, readouts = np.tanh(dense(decoder["bridge"], states.mean(0))), np.zeros(16), np.zeros(8), []
    for x in embed[INPUTS]:
        if attention == "luong":
            hidden, cell = lstm(dense(decoder["input"], x) + dense(p["layer_0"], np.r_[readout, hidden]), cell)
            readout = np.tanh(dense(p["readout"], np.r_[hidden, softmax(keys @ hidden / 4) @ states]))
        else:
            context = softmax(np.tanh(dense(p["query"], hidden) + keys) @ p["energy"]) @ states
            hidden, cell = lstm(dense(decoder["input"], x) + dense(p["layer_0"], np.r_[context, hidden]), cell)
            readout = np.tanh(dense(p["readout"], np.r_[hidden, context, x]))
        readouts.append(readout)
    assert_close(scores_of(model), readouts @ table_of(model)[1:].T)


def test_the_paper_transformer_has_the_base_model_s_parameters():
    module = resolve({"model": "transformer", "size": "paper"}, {}).model.build(Vocabularies(37000, 37000, True), float)
    model = jax.eval_shape(lambda: Model.create(module, jnp.float32, jax.random.key(0), one_example().source))
    attention, feed_forward, norm = 4 * (512 * 512 + 512), 2 * 512 * 2048 + 2048 + 512, 2 * 512
    expected = 37000 * 512 + 6 * (attention + feed_forward + 2 * norm) + 6 * (2 * attention + feed_forward + 3 * norm)
    assert sum(x.size for x in jax.tree.leaves(model.params)) == expected == 63_082_496


def test_dropout_has_its_rate_and_no_pattern():
    seeds = position_seeds(jax.random.split(jax.random.key(0), 64), jnp.arange(64))
    dropped = np.asarray(Dropout(0.25).apply({}, jnp.ones((64, 64, 64)), seeds))
    assert set(np.unique(dropped)) == {0, 1 / 0.75}
    assert abs((dropped == 0).mean() - 0.25) < 0.004
    for axis in range(3):
        assert abs(np.corrcoef(dropped.ravel(), np.roll(dropped, 1, axis).ravel())[0, 1]) < 0.01

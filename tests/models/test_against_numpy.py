"""The architectures against their equations, written out for one example."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, softmax

from seqlab.models.layers.dropout import Dropout, position_seeds
from tests.tiny import assert_close, make_model, one_example

pytestmark = pytest.mark.usefixtures("float64")

SOURCE, INPUTS = [2, 3, 3, 1], [0, 3, 2]


def scores_of(model):
    batch = one_example()
    return jax.jit(lambda m: m.predict(m.encode(batch.source), batch.target[:, None]).scores[0, 0, :, 1:])(model)


def table_of(model):
    return model.params["target_embedding"]["table"]


def dense(p, x):
    return x @ p["kernel"] + p.get("bias", 0)


def lstm(gates, cell):
    write, forget, read, candidate = np.split(gates, 4)
    cell = expit(forget + 1) * cell + expit(write) * np.tanh(candidate)
    return expit(read) * np.tanh(cell), cell


def one_way(p, inputs):
    hidden = cell = np.zeros(len(p["recurrent"]))
    states = []
    for x in inputs:
        hidden, cell = lstm(dense(p["input"], x) + hidden @ p["recurrent"], cell)
        states.append(hidden)
    return np.array(states)


def both_ways(p, inputs):
    return np.hstack([one_way(p["forward"], inputs), one_way(p["backward"], inputs[::-1])[::-1]])


def normalise(p, x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * p["scale"] + p["bias"]


def convolve(kernel, x, offsets):
    """Output t is the sum over taps of x[t + offset] times that tap's matrix."""
    taps = list(zip(offsets, np.split(kernel, len(offsets)), strict=True))
    return np.array([sum(x[t + at] @ tap for at, tap in taps if 0 <= t + at < len(x)) for t in range(len(x))])


@pytest.mark.parametrize("norm", ["pre", "post"])
def test_transformer(norm):
    model = make_model("transformer", norm=norm)
    table, decoder = table_of(model), model.params["decoder"]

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

    states = both_ways(model.params["encoder"]["layer_0"], embed[SOURCE])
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


@pytest.mark.parametrize("given", ["current", "previous"])
def test_gnmt(given):
    model = make_model("gnmt", context=given, decoder_layers=3)
    embed, encoder, decoder = table_of(model) * np.sqrt(12), model.params["encoder"], model.params["decoder"]
    states = one_way(encoder["layer_1"], both_ways(encoder["layer_0"], embed[SOURCE]))
    states += one_way(encoder["layer_2"], states)
    p, hidden, cell, last, outputs = decoder["cell"], np.zeros((3, 12)), np.zeros((3, 12)), np.zeros(12), []
    for x in embed[INPUTS]:
        hidden[0], cell[0] = lstm(dense(decoder["input"], x) + dense(p["layer_0"], np.r_[last, hidden[0]]), cell[0])
        context = softmax(np.tanh(dense(p["query"], hidden[0]) + dense(decoder["keys"], states)) @ p["energy"]) @ states
        output = hidden[0].copy()
        for layer in (1, 2):
            inputs = np.r_[output, context if given == "current" else last, hidden[layer]]
            hidden[layer], cell[layer] = lstm(dense(p[f"layer_{layer}"], inputs), cell[layer])
            output += hidden[layer]
        outputs.append(output)
        last = context
    assert_close(scores_of(model), outputs @ table_of(model)[1:].T)


def test_mixer_rnn():
    model = make_model("mixer_rnn")
    encoder, decoder, p = model.params["encoder"], model.params["decoder"], model.params["decoder"]["cell"]
    values = (encoder["embedding"]["table"][SOURCE] + encoder["positions"]["table"][:4]) * np.sqrt(12)
    keys = np.array([values[max(0, j - 2) : j + 3].sum(axis=0) / 5 for j in range(4)])
    hidden, cell, readouts = np.zeros(12), np.zeros(12), []
    for x, second in (np.split(row, 2) for row in table_of(model)[INPUTS] * np.sqrt(24)):
        context = softmax(keys @ (second + dense(p["query"], np.r_[hidden, cell])) / np.sqrt(12)) @ values
        hidden, cell = lstm(dense(decoder["input"], x) + dense(p["layer_0"], np.r_[context, hidden]), cell)
        readouts.append(np.r_[hidden, expit(dense(p["readout"], context))])
    assert_close(scores_of(model), readouts @ table_of(model)[1:].T)


def test_convs2s():
    model, half = make_model("convs2s"), np.sqrt(0.5)
    table, encoder, decoder = table_of(model), model.params["encoder"], model.params["decoder"]

    def layer(p, x, offsets=(0,)):
        return convolve(p["kernel"] / np.linalg.norm(p["kernel"], axis=0) * p["gain"], x, offsets) + p["bias"]

    def gated(p, x, offsets):
        value, gate = np.split(layer(p["convolution"], x, offsets), 2, axis=1)
        return value * expit(gate)

    e = table[SOURCE] + encoder["entry"]["positions"]["table"][:4]
    x = layer(encoder["entry"]["project"], e)
    for index in range(2):
        x = (gated(encoder[f"block_{index}"], x, (-1, 0, 1)) + x) * half
    z = layer(encoder["exit"], x)
    g = table[INPUTS] + decoder["entry"]["positions"]["table"][:3]
    x = layer(decoder["entry"]["project"], g)
    for index, offsets in enumerate([(-2, -1, 0), (-1, 0)]):
        h = gated(decoder[f"block_{index}"], x, offsets)
        weights = softmax((layer(decoder[f"query_{index}"], h) + g) * half @ z.T, axis=1)
        h = (h + layer(decoder[f"context_{index}"], weights @ ((z + e) * half) * np.sqrt(4))) * half
        x = (h + (layer(decoder["block_1"]["resize"], x) if index else x)) * half
    assert_close(scores_of(model), layer(decoder["exit"], x) @ table[1:].T)


def test_bytenet():
    model = make_model("bytenet")

    def stack(p, x, offsets):
        def layer(name, x, offsets=(0,)):
            return (
                convolve(p[name]["kernel"], np.maximum(normalise(p[f"{name}_norm"], x), 0), offsets) + p[name]["bias"]
            )

        for index in range(2):
            x = x + layer(f"up_{index}", layer(f"dilated_{index}", layer(f"down_{index}", x), offsets * 2**index))
        return layer("exit", x)

    encoder = model.params["encoder"]
    columns = stack(encoder["stack"], 4 * encoder["embedding"]["table"][[*SOURCE, 0]], np.arange(-1, 2))
    inputs = np.hstack([table_of(model)[INPUTS] * np.sqrt(8), columns[:3]])
    outputs = stack(model.params["decoder"]["stack"], inputs, np.arange(-2, 1))
    assert_close(scores_of(model), outputs @ table_of(model)[1:].T)


def test_dropout_has_its_rate_and_no_pattern():
    seeds = position_seeds(jax.random.split(jax.random.key(0), 64), jnp.arange(64))
    dropped = np.asarray(Dropout(0.25).apply({}, jnp.ones((64, 64, 64)), seeds))
    assert set(np.unique(dropped)) == {0, 1 / 0.75}
    assert abs((dropped == 0).mean() - 0.25) < 0.004
    for axis in range(3):
        assert abs(np.corrcoef(dropped.ravel(), np.roll(dropped, 1, axis).ravel())[0, 1]) < 0.01

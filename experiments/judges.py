"""Yardsticks for a density model that do not depend on it. `python -m seqlab.experiments.judges NAME RUN`.

classes: the share of a class-conditional run's samples that a classifier, trained here on its data, puts in that class.
counts: the bits a sample of a model of the previous sample alone, on an audio run's data.
"""

import json
import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn

import seqlab
from seqlab.data.signals.corpus import Signals
from seqlab.models.wavenet import SILENCE

_UPDATES, _BATCH = 1500, 64


class Classifier(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, pictures: jax.Array) -> jax.Array:
        x = pictures / 255
        for width in (16, 32):
            x = nn.relu(nn.Conv(width, (5, 5), strides=2)(x))
        return nn.Dense(self.classes)(nn.relu(nn.Dense(128)(x.reshape(len(x), -1))))


def classes(run: Any, each: int = 100) -> dict[str, float]:
    def arrays(signals: Signals) -> tuple[np.ndarray, np.ndarray]:
        return signals.values(np.arange(len(signals)), 1)[:, 0], signals.conditions["class"].tokens

    (pictures, labels), count = arrays(run.examples("train")), len(run.signal.names["class"])
    network, optimizer = Classifier(count), optax.adam(optax.cosine_decay_schedule(3e-3, _UPDATES))

    @jax.jit
    def update(params: Any, state: Any, x: jax.Array, y: jax.Array) -> tuple[Any, Any]:
        def loss(params: Any) -> jax.Array:
            return optax.softmax_cross_entropy_with_integer_labels(jnp.asarray(network.apply(params, x)), y).mean()

        changes, state = optimizer.update(jax.grad(loss)(params), state)
        return optax.apply_updates(params, changes), state

    params = network.init(jax.random.key(0), pictures[:1])
    state = optimizer.init(params)
    for rows in np.random.default_rng(0).integers(len(pictures), size=(_UPDATES, _BATCH)):
        params, state = update(params, state, pictures[rows], labels[rows])

    def accuracy(x: np.ndarray, y: np.ndarray) -> float:
        return float(100 * np.mean(np.argmax(np.asarray(network.apply(params, x)), axis=-1) == y))

    asked = np.arange(each * count) % count
    return {"test": accuracy(*arrays(run.examples("test"))), "samples": accuracy(run.sample(len(asked)), asked)}


def counts(run: Any) -> dict[str, float]:
    """Each row of counts is smoothed towards the overall frequencies, by the weight that is best on validation data."""

    def pairs(split: str) -> np.ndarray:
        signals, table = run.examples(split), np.zeros((256, 256))
        for row, length in enumerate(signals.frames.lengths):
            (codes,) = signals.values(np.array([row]), length)
            np.add.at(table, (np.r_[SILENCE, codes[:-1]], codes), 1)
        return table

    train, valid, test = map(pairs, ("train", "valid", "test"))
    overall = (train.sum(axis=0) + 1) / (train.sum() + 256)

    def bits(table: np.ndarray, weight: float) -> float:
        probabilities = (train + weight * overall) / (train.sum(axis=1, keepdims=True) + weight)
        return float(-(table * np.log2(probabilities)).sum() / table.sum())

    return {"bits_per_sample": bits(test, min(2.0 ** np.arange(-4, 12), key=lambda weight: bits(valid, weight)))}


if __name__ == "__main__":
    judges: dict[str, Any] = {"classes": classes, "counts": counts}
    if len(sys.argv) != 3 or sys.argv[1] not in judges:
        sys.exit(__doc__)
    print(json.dumps(judges[sys.argv[1]](seqlab.load(sys.argv[2]))))

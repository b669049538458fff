"""Every output of a tiny model, and its probability in the plainest terms: the makings of an exact objective."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from seqlab.contracts.batch import EOS, PAD, Batch
from seqlab.contracts.model import Model
from seqlab.losses.rollouts import sample_limits


def every_output(rows: int, vocabulary_size: int, length: int) -> Int[Array, "rows N length"]:
    """Those that end within `length` tokens and those that are cut there. Their probabilities sum to 1."""
    ordinary = range(EOS + 1, vocabulary_size)
    outputs = [
        [*words, EOS, *[PAD] * length][:length]
        for count in range(length + 1)
        for words in itertools.product(ordinary, repeat=count)
    ]
    return jnp.broadcast_to(np.array(outputs, np.int32), (rows, len(outputs), length))


def every_sample(batch: Batch, vocabulary_size: int, length_ratio: float) -> Int[Array, "B N T"]:
    """Every output that sampling can draw for a batch with no padding."""
    return every_output(len(batch.ids), vocabulary_size, sample_limits(batch, length_ratio)[1])


def plain_log_probs(
    model: Model, batch: Batch, tokens: Int[Array, "B N T"], temperature: float = 1
) -> Float[Array, "B N T"]:
    return -plain_cross_entropy(model, batch, tokens, 0, temperature)


def plain_cross_entropy(
    model: Model, batch: Batch, tokens: Int[Array, "B N T"], smoothing: float, temperature: float = 1
) -> Float[Array, "B N T"]:
    """By autodiff's own route, so that it checks the written-out gradient that the estimators use."""
    scores = model.predict(model.encode(batch.source), tokens).scores[..., PAD + 1 :] / temperature
    target = (1 - smoothing) * jax.nn.one_hot(tokens - 1, scores.shape[-1]) + smoothing / scores.shape[-1]
    return jnp.where(tokens != PAD, -(target * jax.nn.log_softmax(scores)).sum(axis=-1), 0)

"""Log-probabilities of given tokens, which nearly every loss is a weighted sum of."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

from seqlab.contracts.batch import PAD, Batch
from seqlab.contracts.keys import branch
from seqlab.contracts.model import Memory, Model, Prediction
from seqlab.decoding.sampling import pick


def encode(model: Model, batch: Batch, keys: Key[Array, " B"] | None) -> Memory:
    return model.encode(batch.source, None if keys is None else branch(keys, "encoder dropout", 1)[:, 0])


def decoder_keys(keys: Key[Array, " B"] | None, width: int) -> Key[Array, "B K"] | None:
    return None if keys is None else branch(keys, "decoder dropout", width)


def token_log_probs(scores: Float[Array, "... V"], tokens: Int[Array, "..."]) -> Float[Array, "..."]:
    """log softmax(scores) at `tokens`, and 0 at PAD."""
    return -smoothed_nll(scores, tokens, 0.0)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def smoothed_nll(scores: Float[Array, "... V"], tokens: Int[Array, "..."], smoothing: float) -> Float[Array, "..."]:
    """Cross-entropy against (1 − ε)·onehot + ε·uniform over every token but PAD, and 0 where `tokens` is PAD.

    The gradient is written out, as softmax − target: one pass over the largest array of a step, where autodiff makes
    several.
    """
    return _forward(scores, tokens, smoothing)[0]


def _forward(scores: Array, tokens: Array, smoothing: float) -> tuple[Array, tuple[Array, Array, Array]]:
    normaliser = jax.nn.logsumexp(scores, axis=-1)
    expected = pick(scores, tokens)
    if smoothing:
        expected = (1 - smoothing) * expected + smoothing * scores[..., PAD + 1 :].mean(axis=-1)
    return jnp.where(tokens != PAD, normaliser - expected, 0), (scores, tokens, normaliser)


def _backward(smoothing: float, saved: tuple[Array, Array, Array], cotangent: Array) -> tuple[Array, None]:
    scores, tokens, normaliser = saved
    ids = jnp.arange(scores.shape[-1])
    target = (1 - smoothing) * (ids == tokens[..., None]) + smoothing / (len(ids) - 1) * (ids != PAD)
    weight = jnp.where(tokens != PAD, cotangent, 0)[..., None]
    return weight * (jnp.exp(scores - normaliser[..., None]) - target), None


smoothed_nll.defvjp(_forward, _backward)


def entropy(scores: Float[Array, "... V"]) -> Float[Array, "..."]:
    log_probs = jax.nn.log_softmax(scores)
    return -(jnp.exp(log_probs) * log_probs).sum(axis=-1)


def total_penalty(prediction: Prediction, real: Bool[Array, " B"]) -> Float[Array, ""]:
    """The model's auxiliary terms, averaged over an example's hypotheses and summed over examples."""
    penalty = jnp.broadcast_to(prediction.penalty, prediction.scores.shape[:2])
    return jnp.where(real, penalty.mean(axis=1), 0).sum()

"""Log-probabilities of given tokens, which nearly every loss is a weighted sum of."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

from seqlab.contracts.batch import GOLD, PAD, Batch
from seqlab.contracts.keys import branch
from seqlab.contracts.loss import Mean, Surrogate
from seqlab.contracts.model import Memory, Model, Prediction, pick


def encode(model: Model, batch: Batch, keys: Key[Array, " B"] | None) -> Memory:
    source = {**batch.source, GOLD: batch.gold}
    return model.encode(source, None if keys is None else branch(keys, "encoder dropout", 1)[:, 0])


def decoder_keys(keys: Key[Array, " B"] | None, width: int) -> Key[Array, "B K"] | None:
    return None if keys is None else branch(keys, "decoder dropout", width)


def predict(model: Model, batch: Batch, tokens: Int[Array, "B K T"], keys: Key[Array, " B"] | None) -> Prediction:
    """One teacher-forced pass over K outputs of each source. `keys` switch dropout on."""
    return model.predict(encode(model, batch, keys), tokens, decoder_keys(keys, tokens.shape[1]))


def cross_entropy(prediction: Prediction, batch: Batch, smoothing: float) -> Surrogate:
    """Of the target, averaged over its tokens and over the K predictions of it."""
    target = jnp.broadcast_to(batch.target[:, None], prediction.scores.shape[:-1])
    total = smoothed_nll(prediction.scores, target, smoothing).mean(axis=1).sum() + total_penalty(
        prediction, batch.real
    )
    # Unsmoothed, so that its exponential is the perplexity.
    nll = Mean.of(-token_log_probs(prediction.scores, target).mean(axis=1), batch.target != PAD)
    return Surrogate(total, nll.size, {"loss": Mean(total, nll.size), "nll": nll})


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
        expected = (1 - smoothing) * expected + _dot(scores, _spread(scores, smoothing))
    return jnp.where(tokens != PAD, normaliser - expected, 0), (scores, tokens, normaliser)


def _backward(smoothing: float, saved: tuple[Array, Array, Array], cotangent: Array) -> tuple[Array, None]:
    scores, tokens, normaliser = saved
    ids, share = jnp.arange(scores.shape[-1]), _spread(scores, smoothing)
    target = jnp.where(ids == tokens[..., None], share + (1 - smoothing), share)
    weight = jnp.where(tokens != PAD, cotangent, 0)[..., None]
    return weight * (jnp.exp(scores - normaliser[..., None]) - target), None


smoothed_nll.defvjp(_forward, _backward)


def _spread(scores: Float[Array, "... V"], smoothing: float) -> Float[Array, " V"]:
    size = scores.shape[-1]
    return jnp.where(jnp.arange(size) != PAD, smoothing / (size - 1), 0).astype(scores.dtype)


def _dot(a: Float[Array, "... V"], b: Float[Array, "... V"]) -> Float[Array, "..."]:
    """On a CPU, XLA takes seven times as long to multiply and then sum."""
    return jnp.einsum("...v,...v->...", a, b, precision="highest")


def entropy(scores: Float[Array, "... V"]) -> Float[Array, "..."]:
    log_probs = scores - jax.nn.logsumexp(scores, axis=-1)[..., None]  # as in the loss, so that XLA does it once
    return -_dot(jnp.exp(log_probs), log_probs)


def divergence(scores: Float[Array, "... V"], others: Float[Array, "... V"]) -> Float[Array, "..."]:
    """KL(softmax(scores) ‖ softmax(others))."""
    log_probs = jax.nn.log_softmax(scores)
    return _dot(jnp.exp(log_probs), log_probs - jax.nn.log_softmax(others))


def total_penalty(prediction: Prediction, real: Bool[Array, " B"]) -> Float[Array, ""]:
    """The model's auxiliary terms, averaged over an example's hypotheses and summed over examples."""
    penalty = jnp.broadcast_to(prediction.penalty, prediction.scores.shape[:2])
    return jnp.where(real, penalty.mean(axis=1), 0).sum()

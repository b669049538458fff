"""Connectionist temporal classification (Graves et al. 2006). PAD is the blank, and EOS is no label."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from seqlab.contracts.batch import EOS, PAD, Stream
from seqlab.contracts.model import FORBIDDEN, wide


def ctc_log_probs(scores: Float[Array, "B F V"]) -> Float[Array, "B F V"]:
    is_end = jnp.arange(scores.shape[-1]) == EOS
    return jax.nn.log_softmax(jnp.where(is_end, FORBIDDEN, scores.astype(wide(scores.dtype))))


def fits(frames: Stream, gold: Stream) -> Bool[Array, " B"]:
    """Each token needs a frame, and a repeated one a blank before it."""
    labels = gold.values > EOS
    repeats = labels[:, 1:] & (gold.values[:, 1:] == gold.values[:, :-1])
    return labels.sum(axis=1) + repeats.sum(axis=1) <= frames.lengths


def ctc_loss(frames: Stream, gold: Stream) -> Float[Array, " B"]:
    """-log p of the tokens before EOS, or 0 if they do not fit."""
    dtype = frames.values.dtype
    padding = (jnp.arange(frames.values.shape[1]) >= frames.lengths[:, None]).astype(dtype)
    losses = optax.ctc_loss(frames.values, padding, gold.values, (gold.values <= EOS).astype(dtype), blank_id=PAD)
    return jnp.where(fits(frames, gold), losses, 0)

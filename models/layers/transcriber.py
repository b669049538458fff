"""Joins an encoder of audio to any decoder, with a CTC head beside it (Kim, Hori and Watanabe 2017).

The head's loss on the gold transcript is the model's penalty, so it counts under every loss.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Key

from seqlab.contracts.batch import EOS, GOLD, PAD, Source, Stream
from seqlab.contracts.model import FORBIDDEN, Memory, Prediction, State, wide
from seqlab.models.configs.shared import HearingConfig
from seqlab.models.layers.encoder_decoder import EncoderDecoder

# CTC needs a frame for each character, and fast speech has more characters than the encoder has states.
_AUDIO_FRAMES_PER_CTC_FRAME = 2


class Heard(NamedTuple):
    inner: Memory  # the decoder's
    frames: Stream  # CTC's log-probabilities
    penalty: Float[Array, " B"]


def stack_frames(stream: Stream, count: int) -> Stream:
    """Joins each `count` frames into one. An example's last ones are joined with zeros, whatever its padding holds."""
    values, lengths = stream
    values = jnp.where((jnp.arange(values.shape[1]) < lengths[:, None])[..., None], values, 0)
    values = jnp.pad(values, [(0, 0), (0, -values.shape[1] % count), (0, 0)])
    return Stream(values.reshape(len(values), -1, count * values.shape[-1]), -(-lengths // count))


def ctc_loss(frames: Stream, gold: Stream) -> Float[Array, " B"]:
    """-log p of the tokens before EOS, with PAD as the blank; 0 if they cannot fit in the frames."""
    labels, dtype = gold.values > EOS, frames.values.dtype
    repeats = (labels[:, 1:] & (gold.values[:, 1:] == gold.values[:, :-1])).sum(axis=1)
    padding = jnp.arange(frames.values.shape[1]) >= frames.lengths[:, None]
    losses = optax.ctc_loss(frames.values, padding.astype(dtype), gold.values, (~labels).astype(dtype), blank_id=PAD)
    return jnp.where(labels.sum(axis=1) + repeats <= frames.lengths, losses, 0)


class Transcriber(EncoderDecoder):
    config: HearingConfig
    reduction: int  # frames of audio behind each state of the encoder
    dtype: Any

    @nn.compact
    def encode(self, source: Source, keys: Key[Array, " B"] | None) -> Heard:
        values, lengths = source["audio"]
        encoded = self.encoder(
            {"audio": stack_frames(Stream(values.astype(self.dtype), lengths), self.config.stack)}, keys
        )
        each, size = -(-self.reduction // _AUDIO_FRAMES_PER_CTC_FRAME), self.output_embedding.size
        scores = nn.Dense(each * size, dtype=self.dtype, name="ctc")(encoded.states).reshape(len(values), -1, size)
        scores = jnp.where(jnp.arange(size) == EOS, FORBIDDEN, scores.astype(wide(self.dtype)))
        frames = Stream(jax.nn.log_softmax(scores), each * encoded.mask.sum(axis=1))
        penalty = jnp.zeros(len(values), scores.dtype)
        if self.config.ctc_weight and GOLD in source:
            penalty = self.config.ctc_weight * ctc_loss(frames, source[GOLD])
        return Heard(self.decoder.remember(encoded), frames, penalty)

    def init_state(self, memory: Heard, width: int, length: int) -> State:
        return super().init_state(memory.inner, width, length)

    def step(self, memory: Heard, *arguments: Any) -> tuple[Prediction, State]:  # type: ignore[override]
        return super().step(memory.inner, *arguments)

    def teacher_force(self, memory: Heard, embeddings: Array, *others: Any) -> Prediction:  # type: ignore[override]
        prediction = super().teacher_force(memory.inner, embeddings, *others)
        return prediction._replace(penalty=jnp.broadcast_to(memory.penalty[:, None], embeddings.shape[:2]))

    def source_mask(self, memory: Heard) -> Bool[Array, "B S"]:
        return memory.inner.mask

    def ctc_frames(self, memory: Heard) -> Stream | None:
        return memory.frames if self.config.ctc_weight else None

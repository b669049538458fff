"""Joins an encoder of audio to any decoder, with a CTC head beside it (Kim, Hori and Watanabe 2017).

The head's loss on the gold transcript is the model's penalty, so it counts under every loss.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Key

from seqlab.contracts.batch import GOLD, Source, Stream
from seqlab.contracts.model import Memory, Prediction, State
from seqlab.models.configs.shared import HearingConfig
from seqlab.models.layers.ctc import ctc_log_probs, ctc_loss
from seqlab.models.layers.encoder_decoder import EncoderDecoder, read_stream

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


class Transcriber(EncoderDecoder):
    config: HearingConfig
    reduction: int  # frames of audio behind each state of the encoder
    dtype: Any

    def listen(self, source: Source, keys: Key[Array, " B"] | None) -> tuple[Memory, list[Stream]]:
        """The decoder's memory, and each encoder's states for CTC."""
        values, lengths = source["audio"]
        stacked = stack_frames(Stream(values.astype(self.dtype), lengths), self.config.stack)
        encoded = self.encoder({"audio": stacked}, keys)
        return self.decoder.remember(encoded), [Stream(encoded.states, encoded.mask.sum(axis=1))]

    @nn.compact
    def encode(self, source: Source, keys: Key[Array, " B"] | None) -> Heard:
        """Several encoders add up their CTC scores. The first, whose stream is the hard one, must also do alone."""
        inner, streams = self.listen(source, keys)
        heads = [self._head(stream, f"ctc_{index}" if index else "ctc") for index, stream in enumerate(streams)]
        longest = max(head.values.shape[1] for head in heads)
        scores = sum(jnp.pad(x, [(0, 0), (0, longest - x.shape[1]), (0, 0)]) for x, _ in heads)
        frames = Stream(ctc_log_probs(jnp.asarray(scores)), jnp.stack([head.lengths for head in heads]).max(axis=0))
        penalty = jnp.zeros(len(frames.lengths), frames.values.dtype)
        if self.config.ctc_weight and GOLD in source:
            alone = [Stream(ctc_log_probs(heads[0].values), heads[0].lengths)] * (len(heads) > 1)
            penalty += self.config.ctc_weight * sum(ctc_loss(one, source[GOLD]) for one in (frames, *alone))
        return Heard(inner, frames, penalty)

    def _head(self, states: Stream, name: str) -> Stream:
        each, size = -(-self.reduction // _AUDIO_FRAMES_PER_CTC_FRAME), self.output_embedding.size
        values, real, _ = read_stream(states, None)
        scores = nn.Dense(each * size, dtype=self.dtype, name=name)(values)
        return Stream(jnp.where(real[..., None], scores, 0).reshape(len(real), -1, size), each * states.lengths)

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

"""Watch, Listen, Attend and Spell (Chung et al. 2017).

Each stream has its own encoder and its own attention, and their final states start the speller. A stream of no frames
is absent: its context and its final state are zero. The paper's VGG-M is a plain stack of convolutions here. The
`small` size reads both ways and has a CTC term, which a small corpus needs; the `paper` size has neither.
"""

from typing import Any

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Key

from seqlab.config.schema import Vocabularies
from seqlab.contracts.batch import Source, Stream
from seqlab.contracts.model import Memory
from seqlab.models.configs import WLASConfig
from seqlab.models.layers.attention_decoder import AttentionDecoder
from seqlab.models.layers.dropout import Dropout
from seqlab.models.layers.embedding import Embeddings
from seqlab.models.layers.encoder_decoder import Encoded, read_stream
from seqlab.models.layers.recurrent import LSTM, Bidirectional, time_first
from seqlab.models.layers.spatiotemporal import Spatiotemporal
from seqlab.models.layers.transcriber import Transcriber, stack_frames

_SOUND_FRAMES_PER_PICTURE = 4


def wlas(config: WLASConfig, vocabularies: Vocabularies, dtype: Any) -> Transcriber:
    _, target, output = Embeddings.create(vocabularies, config.embedding, config.tie_embeddings, dtype)
    return Speller(target, output, WatchAndListen(config, dtype), AttentionDecoder(config, dtype), config, 1, dtype)


class WatchAndListen(nn.Module):
    config: WLASConfig
    dtype: Any

    @nn.compact
    def __call__(self, source: Source, keys: Key[Array, " B"] | None) -> tuple[list[Encoded], Array]:
        """The two streams, and the decoder's first hidden state."""
        config, (sound, lengths) = self.config, source["audio"]
        lips = Spatiotemporal(config, self.dtype, name="convolutions")(source["lips"], keys)
        audio = stack_frames(Stream(sound.astype(self.dtype), lengths), config.stack)
        streams = [self._read(lips, keys, "watch"), self._read(audio, keys, "listen")]
        # A layer that reads backwards ends at the first frame.
        final = jnp.concatenate([stream.states[:, 0] for stream in streams], axis=-1)
        return streams, jnp.tanh(nn.Dense(config.hidden, dtype=self.dtype, name="bridge")(final))

    def _read(self, stream: Stream, keys: Key[Array, " B"] | None, name: str) -> Encoded:
        config, (x, mask, seeds) = self.config, time_first(read_stream(stream, keys))
        for index in range(config.layers):
            if config.encoder == "bidirectional":
                x = Bidirectional(config.units, self.dtype, name=f"{name}_{index}")(x, mask)
            else:
                x = LSTM(config.units, self.dtype, reverse=True, name=f"{name}_{index}")(x, mask)
            x = Dropout(config.dropout)(x, seeds)
        x, mask = time_first((x, mask))
        return Encoded(x, mask, nn.Dense(config.hidden, use_bias=False, dtype=self.dtype, name=f"{name}_keys")(x))


class Speller(Transcriber):
    def listen(self, source: Source, keys: Key[Array, " B"] | None) -> tuple[Memory, list[Stream]]:
        (lips, audio), start = self.encoder(source, keys)
        memory = self.decoder.remember(lips)
        memory = memory._replace(start=memory.start._replace(hidden=start), others=(self.decoder.remember(audio),))
        watched, heard = (Stream(one.states, one.mask.sum(axis=1)) for one in (lips, audio))
        return memory, [watched, stack_frames(heard, _SOUND_FRAMES_PER_PICTURE // self.config.stack)]

    def source_mask(self, memory: Any) -> Array:
        return jnp.concatenate([stream.mask for stream in memory.inner.streams], axis=1)

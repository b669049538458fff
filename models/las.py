"""Listen, Attend and Spell (Chan et al. 2016).

The listener is a bidirectional LSTM under a pyramid of them, each of which reads pairs of the states below. The
speller updates on the last output and the last context, then attends: the score is a dot product of two perceptrons.
"""

from typing import Any

from flax import linen as nn
from jaxtyping import Array, Key

from seqlab.config.schema import Vocabularies
from seqlab.contracts.batch import Source, Stream
from seqlab.models.configs import LASConfig
from seqlab.models.layers.attention_decoder import AttentionDecoder, Perceptron
from seqlab.models.layers.dropout import Dropout
from seqlab.models.layers.embedding import Embeddings
from seqlab.models.layers.encoder_decoder import Encoded, read_stream
from seqlab.models.layers.recurrent import Bidirectional, time_first
from seqlab.models.layers.transcriber import Transcriber, stack_frames


def las(config: LASConfig, vocabularies: Vocabularies, dtype: Any) -> Transcriber:
    _, target, output = Embeddings.create(vocabularies, config.embedding, config.tie_embeddings, dtype)
    reduction = config.stack * 2**config.pyramid
    return Transcriber(
        target, output, Listener(config, dtype), AttentionDecoder(config, dtype), config, reduction, dtype
    )


class Listener(nn.Module):
    config: LASConfig
    dtype: Any

    @nn.compact
    def __call__(self, source: Source, keys: Key[Array, " B"] | None) -> Encoded:
        stream = source["audio"]
        for index in range(1 + self.config.pyramid):
            stream = stack_frames(stream, 2) if index else stream
            x, mask, seeds = time_first(read_stream(stream, keys))
            x = Bidirectional(self.config.listener, self.dtype, name=f"layer_{index}")(x, mask)
            stream = Stream(time_first(Dropout(self.config.dropout)(x, seeds)), stream.lengths)
        return Encoded(stream.values, mask.T, Perceptron(self.config.hidden, self.dtype, name="keys")(stream.values))

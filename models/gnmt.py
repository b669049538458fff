"""Google's neural machine translation model (Wu et al. 2016).

Only the first encoder layer is bidirectional. The bottom decoder layer alone queries the source, and its context goes
to every decoder layer. As in the authors' code, residual connections leave the context out, and start at the third
layer of the encoder and the second of the decoder. Weights start at a scale that suits their width, not within ±0.04.
"""

from typing import Any

from flax import linen as nn
from jaxtyping import Array, Key

from seqlab.config.schema import Vocabularies
from seqlab.contracts.batch import Source
from seqlab.models.configs import GNMTConfig
from seqlab.models.layers.attention_decoder import AttentionDecoder
from seqlab.models.layers.dropout import Dropout
from seqlab.models.layers.embedding import Embedding, Embeddings
from seqlab.models.layers.encoder_decoder import Encoded, EncoderDecoder, read_stream
from seqlab.models.layers.recurrent import LSTM, Bidirectional, time_first


def gnmt(config: GNMTConfig, vocabularies: Vocabularies, dtype: Any) -> EncoderDecoder:
    embeddings = Embeddings.create(vocabularies, config.hidden, config.tie_embeddings, dtype)
    encoder = GNMTEncoder(config, dtype, embeddings.source)
    return EncoderDecoder(embeddings.target, embeddings.output, encoder, AttentionDecoder(config, dtype))


class GNMTEncoder(nn.Module):
    config: GNMTConfig
    dtype: Any
    embedding: Embedding

    @nn.compact
    def __call__(self, source: Source, keys: Key[Array, " B"] | None) -> Encoded:
        tokens, mask, seeds = time_first(read_stream(source["text"], keys))
        x = self.embedding(tokens)
        for index in range(self.config.encoder_layers):
            layer = (LSTM if index else Bidirectional)(self.config.hidden, self.dtype, name=f"layer_{index}")
            x = layer(Dropout(self.config.dropout)(x, seeds), mask) + (x if index >= 2 else 0)
        return Encoded(*time_first((x, mask)))

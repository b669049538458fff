"""The convolutional attentive encoder and LSTM of Ranzato et al. 2016.

The encoder has no learned filter: a value is a word's embedding plus its position's, and a key is the mean of the
values around it. The query is a second embedding of the last output plus a projection of the LSTM's state.
"""

from typing import Any

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Key

from seqlab.config.schema import Vocabularies
from seqlab.contracts.batch import MOST_TOKENS, Source
from seqlab.models.configs import MixerRNNConfig
from seqlab.models.layers.attention_decoder import AttentionDecoder
from seqlab.models.layers.convolution import centred
from seqlab.models.layers.dropout import Dropout
from seqlab.models.layers.embedding import Embedding, Embeddings
from seqlab.models.layers.encoder_decoder import Encoded, EncoderDecoder, read_stream


def mixer_rnn(config: MixerRNNConfig, vocabularies: Vocabularies, dtype: Any) -> EncoderDecoder:
    # A row holds both embeddings of a target token. The readout is as wide, so the output layer can share them.
    embeddings = Embeddings.create(vocabularies, 2 * config.hidden, config.tie_embeddings, dtype)
    encoder = PooledEncoder(config, dtype, Embedding(vocabularies.source_size, config.hidden, dtype))
    return EncoderDecoder(embeddings.target, embeddings.output, encoder, AttentionDecoder(config, dtype))


class PooledEncoder(nn.Module):
    config: MixerRNNConfig
    dtype: Any
    embedding: Embedding

    @nn.compact
    def __call__(self, source: Source, keys: Key[Array, " B"] | None) -> Encoded:
        tokens, mask, seeds = read_stream(source["text"], keys)
        positions = Embedding(MOST_TOKENS, self.config.hidden, self.dtype, name="positions")
        values = Dropout(self.config.dropout)(self.embedding(tokens) + positions(jnp.arange(mask.shape[1])), seeds)
        neighbours = centred(mask)(values, self.config.window, 1)
        return Encoded(values, mask, keys=neighbours.reshape(*mask.shape, self.config.window, -1).mean(axis=2))

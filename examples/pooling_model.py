"""A model of one's own: an encoder with no recurrence, in front of the LSTM's attention decoder.

seqlab train --model=examples.pooling_model --model.window=5 --workdir=RUN
"""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array

from seqlab.config.options import option
from seqlab.config.schema import ModelConfig, Vocabularies
from seqlab.contracts.batch import Source
from seqlab.models.configs import LSTMConfig
from seqlab.models.layers.embedding import Embedding, Embeddings, sinusoids
from seqlab.models.layers.encoder_decoder import Encoded, EncoderDecoder
from seqlab.models.lstm import AttentionDecoder


class PoolingEncoder(nn.Module):
    """Each token with its position, beside the mean of its neighbours."""

    embedding: Embedding
    window: int

    def __call__(self, source: Source, keys: Array | None) -> Encoded:
        tokens, lengths = source["text"]
        positions = jnp.arange(tokens.shape[1])
        mask = positions < lengths[:, None]
        x = self.embedding(tokens) + sinusoids(positions, self.embedding.width, self.embedding.dtype)
        x = jnp.where(mask[..., None], x, 0)  # padding must not leak into its neighbours
        return Encoded(jnp.concatenate([x, nn.avg_pool(x, (self.window,), padding="SAME")], axis=-1), mask)


@dataclass(frozen=True)
class PoolingConfig(ModelConfig):
    """Its fields are the --model.* flags."""

    width: int = option(64, "Features of the embeddings and the decoder.", at_least=2)
    window: int = option(3, "Tokens in each mean.", at_least=1)

    def build(self, vocabularies: Vocabularies, dtype: Any) -> EncoderDecoder:
        embeddings = Embeddings.create(vocabularies, self.width, tied=True, dtype=dtype)
        decoder = AttentionDecoder(LSTMConfig(self.dropout, embedding=self.width, hidden=self.width), dtype)
        encoder = PoolingEncoder(embeddings.source, self.window)
        return EncoderDecoder(embeddings.target, embeddings.output, encoder, decoder)

"""Show, Attend and Tell (Xu et al. 2015).

The regions come from a frozen ResNet, where the paper has VGG, or from a small CNN that trains with the rest. They
are normalised, because their scale differs from one encoder to the next.
"""

from typing import Any

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Key

from seqlab.config.schema import Vocabularies
from seqlab.contracts.batch import GLANCES, Source, Stream
from seqlab.contracts.model import Prediction, wide
from seqlab.models.configs import ShowAttendTellConfig
from seqlab.models.layers.attention_decoder import AttentionDecoder, SourceMemory
from seqlab.models.layers.dropout import Dropout
from seqlab.models.layers.embedding import Embeddings
from seqlab.models.layers.encoder_decoder import Encoded, EncoderDecoder, read_stream


def show_attend_tell(config: ShowAttendTellConfig, vocabularies: Vocabularies, dtype: Any) -> EncoderDecoder:
    _, target, output = Embeddings.create(vocabularies, config.embedding, config.tie_embeddings, dtype)
    return Captioner(target, output, RegionEncoder(config, dtype), AttentionDecoder(config, dtype), config.coverage)


class RegionEncoder(nn.Module):
    config: ShowAttendTellConfig
    dtype: Any

    @nn.compact
    def __call__(self, source: Source, keys: Key[Array, " B"] | None) -> Encoded:
        if "regions" in source:
            x = source["regions"].values[:, 0].astype(self.dtype)
        else:
            x = source["pixels"].values[:, 0].astype(self.dtype) / 64 - 2
            for index in range(self.config.convolutions):
                x = nn.Conv(self.config.channels << index, (3, 3), 2, dtype=self.dtype, name=f"layer_{index}")(x)
                x = nn.relu(nn.LayerNorm(dtype=self.dtype, name=f"norm_{index}")(x))
        x = nn.LayerNorm(dtype=self.dtype, name="norm")(x.reshape(len(x), -1, x.shape[-1]))
        x, mask, seeds = read_stream(Stream(x, jnp.full(len(x), x.shape[1])), keys)
        return Encoded(Dropout(self.config.dropout)(x, seeds), mask)


class Captioner(EncoderDecoder):
    coverage: float

    def encode(self, source: Source, keys: Key[Array, " B"] | None) -> SourceMemory:
        return super().encode(source, keys)._replace(glances=source[GLANCES].values if GLANCES in source else None)

    def teacher_force(
        self,
        memory: SourceMemory,
        embeddings: Float[Array, "B K T D"],
        mask: Bool[Array, "B K T"],
        keys: Key[Array, "B K"] | None,
    ) -> Prediction:
        prediction = super().teacher_force(memory, embeddings, mask, keys)
        received = jnp.where(mask[..., None], prediction.attention, 0).sum(axis=2, dtype=wide(embeddings.dtype))
        return prediction._replace(penalty=self.coverage * ((1 - received) ** 2).sum(axis=-1))

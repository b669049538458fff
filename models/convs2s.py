"""Convolutional sequence to sequence learning (Gehring et al. 2017), with the scaling of the authors' code.

Every sum of two terms is multiplied by √0.5 and every matrix starts at the scale that keeps its input's variance, so
that no layer needs a norm. The `small` size trains with Adam, and `paper` with Nesterov's momentum as published.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int, Key

from seqlab.config.schema import Vocabularies
from seqlab.contracts.batch import MOST_TOKENS, Source
from seqlab.contracts.model import show_attention, wide
from seqlab.models.configs.convolutional import Block, ConvS2SConfig
from seqlab.models.layers.attention import masked_softmax
from seqlab.models.layers.convolution import ConvolutionalDecoder, Window, centred
from seqlab.models.layers.dropout import Dropout, Seeds
from seqlab.models.layers.embedding import Embedding, Embeddings
from seqlab.models.layers.encoder_decoder import Decoded, Encoded, EncoderDecoder, read_stream

_HALF = 0.5**0.5
_EMBEDDING_DEVIATION = 0.1


class SourceMemory(NamedTuple):
    keys: Float[Array, "B S D"]
    values: Float[Array, "B S D"]
    mask: Bool[Array, "B S"]


def convs2s(config: ConvS2SConfig, vocabularies: Vocabularies, dtype: Any) -> EncoderDecoder:
    embeddings = Embeddings.create(vocabularies, config.embedding, config.tie_embeddings, dtype, _EMBEDDING_DEVIATION)
    encoder = ConvS2SEncoder(config, dtype, embeddings.source)
    return EncoderDecoder(embeddings.target, embeddings.output, encoder, ConvS2SDecoder(dtype, config))


class NormalisedDense(nn.Module):
    """Weight normalisation (Salimans and Kingma 2016). The kernel starts with a variance of `scale` / inputs."""

    features: int
    dtype: Any
    scale: float = 1.0

    @nn.compact
    def __call__(self, x: Float[Array, "... D"]) -> Float[Array, "... features"]:
        shape = x.shape[-1], self.features
        kernel = self.param("kernel", nn.initializers.normal((self.scale / shape[0]) ** 0.5), shape)
        norms = jnp.linalg.norm(kernel.astype(wide(self.dtype)), axis=0)
        gain = self.param("gain", lambda _: norms)
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        return x @ kernel.astype(self.dtype) * (gain / norms).astype(self.dtype) + bias.astype(self.dtype)


class Entry(nn.Module):
    """Adds positions to embeddings. Returns the sum, and its projection for the first block."""

    config: ConvS2SConfig
    dtype: Any

    @nn.compact
    def __call__(
        self, x: Float[Array, "... T D"], positions: Int[Array, " T"], seeds: Seeds, features: int
    ) -> tuple[Float[Array, "... T D"], Float[Array, "... T features"]]:
        table = Embedding(MOST_TOKENS, self.config.embedding, self.dtype, _EMBEDDING_DEVIATION, name="positions")
        x = Dropout(self.config.dropout)(x + table(positions), seeds)
        return x, NormalisedDense(features, self.dtype, 1 - self.config.dropout, name="project")(x)


class GatedBlock(nn.Module):
    """Returns the gated convolution, and the residual that goes with it."""

    block: Block
    dropout: float
    dtype: Any

    @nn.compact
    def __call__(self, x: Float[Array, "... T D"], seeds: Seeds, window: Window) -> tuple[Array, Array]:
        features = self.block.features
        taps = window(Dropout(self.dropout)(x, seeds), self.block.kernel, 1)
        # A gate near one half passes a quarter of the variance, and dropout inflates it.
        gated = nn.glu(NormalisedDense(2 * features, self.dtype, 4 * (1 - self.dropout), name="convolution")(taps))
        return gated, x if x.shape[-1] == features else NormalisedDense(features, self.dtype, name="resize")(x)


class ConvS2SEncoder(nn.Module):
    config: ConvS2SConfig
    dtype: Any
    embedding: Embedding

    @nn.compact
    def __call__(self, source: Source, keys: Key[Array, " B"] | None) -> Encoded:
        config, blocks = self.config, self.config.blocks("encoder")
        tokens, mask, seeds = read_stream(source["text"], keys)
        entry = Entry(config, self.dtype, name="entry")
        embedded, x = entry(self.embedding(tokens), jnp.arange(mask.shape[1]), seeds, blocks[0].features)
        for index, block in enumerate(blocks):
            gated, residual = GatedBlock(block, config.dropout, self.dtype, name=f"block_{index}")(
                x, seeds, centred(mask)
            )
            x = (gated + residual) * _HALF
        z = NormalisedDense(config.embedding, self.dtype, name="exit")(x)
        if config.scale_gradient:
            fixed = jax.lax.stop_gradient(z)
            z = fixed + (z - fixed) / (2 * len(config.blocks("decoder")))
        return Encoded((z + embedded) * _HALF, mask, keys=z)


class ConvS2SDecoder(ConvolutionalDecoder):
    config: ConvS2SConfig

    def remember(self, encoded: Encoded) -> SourceMemory:
        values, mask, keys = encoded
        # A mean of S values has 1/S of their variance. S is the true length, not the padded one.
        scale = jnp.sqrt(mask.sum(axis=1).astype(self.dtype))[:, None, None]
        return SourceMemory(values if keys is None else keys, values * scale, mask)

    @nn.compact
    def __call__(
        self,
        memory: SourceMemory,
        x: Float[Array, "B K T D"],
        positions: Int[Array, " T"],
        seeds: Seeds,
        window: Window,
    ) -> Decoded:
        config, blocks, attention = self.config, self.config.blocks("decoder"), []
        embedded, x = Entry(config, self.dtype, name="entry")(x, positions, seeds, blocks[0].features)
        for index, block in enumerate(blocks):
            gated, residual = GatedBlock(block, config.dropout, self.dtype, name=f"block_{index}")(x, seeds, window)
            query = (NormalisedDense(config.embedding, self.dtype, name=f"query_{index}")(gated) + embedded) * _HALF
            weights = masked_softmax(jnp.einsum("bktd,bsd->bkts", query, memory.keys), memory.mask[:, None, None])
            context = jnp.einsum("bkts,bsd->bktd", weights, memory.values)
            context = NormalisedDense(block.features, self.dtype, name=f"context_{index}")(context)
            x = ((gated + context) * _HALF + residual) * _HALF
            show_attention(self, "source", weights)
            attention.append(weights)
        readout = Dropout(config.dropout)(NormalisedDense(config.embedding, self.dtype, name="exit")(x), seeds)
        return Decoded(readout, x, jnp.stack(attention).mean(axis=0))

    def windows(self) -> list[Block]:
        blocks = self.config.blocks("decoder")
        return [
            block._replace(features=below.features) for below, block in zip(blocks[:1] + blocks, blocks, strict=False)
        ]

    def offset_size(self) -> int:
        return self.config.embedding

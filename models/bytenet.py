"""ByteNet (Kalchbrenner et al. 2016): dilated residual blocks, and a decoder that lies on top of the encoder.

There is no attention. The encoder unfolds a source of n tokens into ⌈1.2 n⌉ columns, and step t reads column t, or
zeros past the last. A language model has the same ReLU blocks, where the paper's has multiplicative units.
"""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int, Key

from seqlab.config.schema import Vocabularies
from seqlab.contracts.batch import PAD, Source, Stream
from seqlab.models.configs.convolutional import Block, ByteNetConfig
from seqlab.models.layers.convolution import ConvolutionalDecoder, Window, centred
from seqlab.models.layers.dropout import Dropout, Seeds
from seqlab.models.layers.embedding import Embedding, Embeddings
from seqlab.models.layers.encoder_decoder import Decoded, Encoded, EncoderDecoder, NoSource, read_stream


class Columns(NamedTuple):
    values: Float[Array, "B S D"]  # zero past each example's own
    mask: Bool[Array, "B 0"]  # nothing is attended to


def bytenet(config: ByteNetConfig, vocabularies: Vocabularies, dtype: Any) -> EncoderDecoder:
    # A column fills half of the decoder's input. With no source, the embedding fills all of it.
    width = config.width if vocabularies.input == "text" else 2 * config.width
    embeddings = Embeddings.create(vocabularies, width, config.tie_embeddings, dtype)
    source = Embedding(vocabularies.source_size, 2 * config.width, dtype)
    encoder = ByteNetEncoder(config, dtype, source) if vocabularies.input == "text" else NoSource(dtype)
    return EncoderDecoder(embeddings.target, embeddings.output, encoder, ByteNetDecoder(dtype, config, width))


class ResidualBlocks(nn.Module):
    """Each is three rounds of norm, ReLU and convolution: down to d, dilated, and back to 2d. A last round follows."""

    blocks: tuple[Block, ...]
    outputs: int
    dropout: float
    dtype: Any

    @nn.compact
    def __call__(self, x: Float[Array, "... T 2d"], seeds: Seeds, window: Window) -> Float[Array, "... T outputs"]:
        def convolve(x: Array, block: Block, name: str) -> Array:
            x = nn.relu(nn.LayerNorm(epsilon=1e-5, dtype=self.dtype, name=f"{name}_norm")(x))
            x = window(x, block.kernel, block.dilation) if block.kernel > 1 else x
            return nn.Dense(block.features, dtype=self.dtype, name=name)(x)

        x = Dropout(self.dropout)(x, seeds)
        for index, block in enumerate(self.blocks):
            inner = convolve(convolve(x, Block(block.features, 1), f"down_{index}"), block, f"dilated_{index}")
            x = x + Dropout(self.dropout)(convolve(inner, Block(x.shape[-1], 1), f"up_{index}"), seeds)
        return convolve(x, Block(self.outputs, 1), "exit")


class ByteNetEncoder(nn.Module):
    config: ByteNetConfig
    dtype: Any
    embedding: Embedding

    @nn.compact
    def __call__(self, source: Source, keys: Key[Array, " B"] | None) -> Encoded:
        config = self.config
        tokens, mask, seeds = read_stream(unfold(source["text"], config.unfold), keys)
        blocks = tuple(config.blocks(config.encoder_layers))
        stack = ResidualBlocks(blocks, config.width, config.dropout, self.dtype, name="stack")
        return Encoded(stack(self.embedding(tokens), seeds, centred(mask)), mask)


def unfold(text: Stream, ratio: float) -> Stream:
    """Lengthens each example with PAD tokens, to `ratio` times its own length, rounded up."""
    length = text.values.shape[1]
    unfolded = [math.ceil(Fraction(str(ratio)) * n) for n in range(length + 1)]  # in floats, 1.1 × 50 exceeds 55
    tokens = jnp.where(jnp.arange(length) < text.lengths[:, None], text.values, PAD)
    return Stream(jnp.pad(tokens, [(0, 0), (0, unfolded[-1] - length)]), jnp.array(unfolded)[text.lengths])


class ByteNetDecoder(ConvolutionalDecoder):
    config: ByteNetConfig
    embedding: int

    def remember(self, encoded: Encoded) -> Columns:
        columns = jnp.where(encoded.mask[..., None], encoded.states, 0)
        # Every step past the end reads this last column.
        return Columns(jnp.pad(columns, [(0, 0), (0, 1), (0, 0)]), encoded.mask[:, :0])

    @nn.compact
    def __call__(
        self, memory: Columns, x: Float[Array, "B K T D"], positions: Int[Array, " T"], seeds: Seeds, window: Window
    ) -> Decoded:
        columns = jnp.take(memory.values, positions, axis=1, mode="clip")[:, None]
        x = jnp.concatenate([x, jnp.broadcast_to(columns, (*x.shape[:-1], columns.shape[-1]))], axis=-1)
        blocks = tuple(self.config.blocks(self.config.decoder_layers))
        x = ResidualBlocks(blocks, self.embedding, self.config.dropout, self.dtype, name="stack")(x, seeds, window)
        return Decoded(x, x, x[..., :0])

    def windows(self) -> list[Block]:
        return [block for block in self.config.blocks(self.config.decoder_layers) if block.kernel > 1]

    def offset_size(self) -> int:
        return self.embedding

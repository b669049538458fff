"""Joins any encoder to any decoder as one stepwise model."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int, Key

from seqlab.contracts.batch import Source, Stream
from seqlab.contracts.model import Memory, Prediction, State, Stepwise
from seqlab.models.layers.dropout import Seeds, position_seeds
from seqlab.models.layers.embedding import Embedding


class Encoded(NamedTuple):
    """What an encoder returns."""

    states: Float[Array, "B S D"]
    mask: Bool[Array, "B S"]
    keys: Float[Array, "B S D"] | None = None  # what queries are compared with, if the encoder makes that too


class NoSource(nn.Module):
    """The encoder of a language model. A decoder that is given no positions leaves its attention out."""

    dtype: Any

    def __call__(self, source: Source, keys: Key[Array, " B"] | None) -> Encoded:
        rows = len(next(iter(source.values())).lengths)  # under shallow fusion, the source is another model's
        return Encoded(jnp.zeros((rows, 0, 0), self.dtype), jnp.zeros((rows, 0), bool))


def read_stream(stream: Stream, keys: Key[Array, " B"] | None) -> tuple[Array, Bool[Array, "B S"], Seeds]:
    """Its values, which of them are real, and their seeds for dropout."""
    positions = jnp.arange(stream.values.shape[1])
    return stream.values, positions < stream.lengths[:, None], position_seeds(keys, positions)


class Decoded(NamedTuple):
    """What a decoder returns, for one step or for all."""

    readout: Float[Array, "... D"]  # goes to the output layer
    features: Float[Array, "... features"]
    attention: Float[Array, "... S"]


class Decoder(nn.Module):
    """`Stepwise` without the embeddings and the encoder. The methods mean the same."""

    def remember(self, encoded: Encoded) -> Memory:
        """Does once what every step would do to the source, such as projecting keys. The result has a `mask`."""
        raise NotImplementedError

    def init_state(self, memory: Memory, width: int, length: int) -> State:
        raise NotImplementedError

    def step(
        self,
        memory: Memory,
        state: State,
        position: Int[Array, ""],
        x: Float[Array, "B K D"],
        seeds: Seeds,
        offset: Float[Array, "B K offset"] | None,
    ) -> tuple[Decoded, State]:
        raise NotImplementedError

    def teacher_force(self, memory: Memory, x: Float[Array, "B K T D"], seeds: Seeds) -> Decoded:
        raise NotImplementedError

    def reorder(self, state: State, position: Int[Array, ""], parents: Int[Array, "B K"]) -> State:
        raise NotImplementedError

    def offset_size(self) -> int:
        raise NotImplementedError


class EncoderDecoder(Stepwise):
    target_embedding: Embedding
    output_embedding: Embedding
    encoder: nn.Module  # (source, keys) -> Encoded
    decoder: Decoder

    def encode(self, source: Source, keys: Key[Array, " B"] | None) -> Memory:
        return self.decoder.remember(self.encoder(source, keys))

    def embed(self, tokens: Int[Array, "..."]) -> Float[Array, "... D"]:
        return self.target_embedding(tokens)

    def init_state(self, memory: Memory, width: int, length: int) -> State:
        return jnp.zeros((), jnp.int32), self.decoder.init_state(memory, width, length)

    def step(
        self,
        memory: Memory,
        state: State,
        embedding: Float[Array, "B K D"],
        keys: Key[Array, "B K"] | None,
        offset: Float[Array, "B K offset"] | None,
    ) -> tuple[Prediction, State]:
        position, inner = state
        decoded, inner = self.decoder.step(memory, inner, position, embedding, position_seeds(keys, position), offset)
        return self._predict(decoded), (position + 1, inner)

    def teacher_force(
        self,
        memory: Memory,
        embeddings: Float[Array, "B K T D"],
        mask: Bool[Array, "B K T"],
        keys: Key[Array, "B K"] | None,
    ) -> Prediction:
        seeds = position_seeds(keys, jnp.arange(embeddings.shape[2]))
        return self._predict(self.decoder.teacher_force(memory, embeddings, seeds))

    def scores_of(self, prediction: Prediction, tokens: Int[Array, "..."]) -> Float[Array, "..."]:
        assert prediction.readout is not None
        return self.output_embedding.scores_of(prediction.readout, tokens)

    def reorder(self, state: State, parents: Int[Array, "B K"]) -> State:
        position, inner = state
        return position, self.decoder.reorder(inner, position, parents)

    def offset_size(self) -> int:
        return self.decoder.offset_size()

    def source_mask(self, memory: Memory) -> Bool[Array, "B S"]:
        return memory.mask

    def _predict(self, decoded: Decoded) -> Prediction:
        scores = self.output_embedding.scores(decoded.readout)
        return Prediction(scores, decoded.features, decoded.attention, readout=decoded.readout)

"""A bidirectional LSTM encoder and an LSTM decoder with attention.

bahdanau (Bahdanau et al. 2015): attend from the old state with v·tanh(W s + U h), update on the input and the
context, and read out from state, context and input. The paper's GRUs and maxout are LSTMs and a tanh here.

luong (Luong et al. 2015): update, attend from the new state with s·W h, and read out from state and context. With
input feeding the readout joins the next input. The score is divided by √hidden, or attention saturates under Adam.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int, Key

from seqlab.config.schema import Vocabularies
from seqlab.contracts.batch import Source
from seqlab.contracts.model import take_hypotheses
from seqlab.models.configs import LSTMConfig
from seqlab.models.layers.attention import masked_softmax
from seqlab.models.layers.dropout import Dropout, Seeds, position_seeds
from seqlab.models.layers.embedding import Embedding, Embeddings
from seqlab.models.layers.encoder_decoder import Decoded, Decoder, Encoded, EncoderDecoder
from seqlab.models.layers.recurrent import BiLSTM, LSTMState, lstm_update


class SourceMemory(NamedTuple):
    keys: Float[Array, "B S D"]
    values: Float[Array, "B S D"]
    mask: Bool[Array, "B S"]
    start: Float[Array, "B D"]  # the decoder's first hidden state


class DecoderState(NamedTuple):
    layers: list[LSTMState]
    readout: Float[Array, "B K D"]


def lstm(config: LSTMConfig, vocabularies: Vocabularies, dtype: Any) -> EncoderDecoder:
    embeddings = Embeddings.create(vocabularies, config.embedding, config.tie_embeddings, dtype)
    encoder = LSTMEncoder(config, dtype, embeddings.source)
    return EncoderDecoder(embeddings.target, embeddings.output, encoder, AttentionDecoder(config, dtype))


class LSTMEncoder(nn.Module):
    config: LSTMConfig
    dtype: Any
    embedding: Embedding

    @nn.compact
    def __call__(self, source: Source, keys: Key[Array, " B"] | None) -> Encoded:
        tokens, lengths = source["text"]
        positions = jnp.arange(tokens.shape[1])
        mask = positions < lengths[:, None]
        seeds = position_seeds(keys, positions)
        x = self.embedding(tokens.T)  # time first, as the scans read it
        for index in range(self.config.encoder_layers):
            x = Dropout(self.config.dropout)(x, None if seeds is None else seeds.T)
            x = BiLSTM(self.config.hidden // 2, self.dtype, name=f"layer_{index}")(x, mask.T)
        return Encoded(x.swapaxes(0, 1), mask)


class AttentionCell(nn.Module):
    """The part of a step that depends on the step before."""

    config: LSTMConfig
    dtype: Any

    @nn.compact
    def __call__(
        self, memory: SourceMemory, state: DecoderState, x: Float[Array, "B K D"], gates: Array, seeds: Seeds
    ) -> tuple[DecoderState, Decoded]:
        """`gates` is `x` projected for the first layer."""
        if self.config.attention == "bahdanau":
            query = self._dense(self.config.hidden, "query")(state.layers[-1].hidden)
            energy = self.param("energy", nn.initializers.normal(self.config.hidden**-0.5), (self.config.hidden,))
            scores = jnp.tanh(query[:, :, None] + memory.keys[:, None]) @ energy.astype(self.dtype)
            context, weights = _read(memory, scores)
            layers = self._update(state.layers, gates, [context], seeds)
            extra = [x]
        else:
            layers = self._update(state.layers, gates, [state.readout] if self.config.input_feeding else [], seeds)
            scores = jnp.einsum("bkd,bsd->bks", layers[-1].hidden * self.config.hidden**-0.5, memory.keys)
            context, weights = _read(memory, scores)
            extra = []
        features = jnp.concatenate([layers[-1].hidden, context], axis=-1)
        readout = jnp.tanh(self._dense(self.config.embedding, "readout")(jnp.concatenate([features, *extra], axis=-1)))
        readout = Dropout(self.config.dropout)(readout, seeds)
        return DecoderState(layers, readout), Decoded(readout, features, weights)

    def _update(self, layers: list[LSTMState], gates: Array, inputs: list[Array], seeds: Seeds) -> list[LSTMState]:
        updated: list[LSTMState] = []
        for index, (hidden, cell) in enumerate(layers):
            if updated:
                inputs = [Dropout(self.config.dropout)(updated[-1].hidden, seeds)]
            project = nn.Dense(4 * self.config.hidden, use_bias=bool(updated), dtype=self.dtype, name=f"layer_{index}")
            projected = project(jnp.concatenate([*inputs, hidden], axis=-1))
            updated.append(lstm_update(projected if updated else projected + gates, cell))
        return updated

    def _dense(self, features: int, name: str) -> nn.Dense:
        return nn.Dense(features, dtype=self.dtype, name=name)


def _read(memory: SourceMemory, scores: Float[Array, "B K S"]) -> tuple[Float[Array, "B K D"], Float[Array, "B K S"]]:
    weights = masked_softmax(scores, memory.mask[:, None])
    return weights @ memory.values, weights


class AttentionDecoder(Decoder):
    config: LSTMConfig
    dtype: Any

    def setup(self) -> None:
        self.keys = nn.Dense(self.config.hidden, use_bias=False, dtype=self.dtype)
        self.bridge = nn.Dense(self.config.hidden, dtype=self.dtype)
        self.input_dropout = Dropout(self.config.dropout)
        self.input = nn.Dense(4 * self.config.hidden, dtype=self.dtype)
        self.cell = AttentionCell(self.config, self.dtype)

    def remember(self, encoded: Encoded) -> SourceMemory:
        states, mask = encoded
        mean = jnp.where(mask[..., None], states, 0).sum(axis=1) / jnp.maximum(mask.sum(axis=1, keepdims=True), 1)
        return SourceMemory(self.keys(states), states, mask, jnp.tanh(self.bridge(mean)))

    def init_state(self, memory: SourceMemory, width: int, length: int) -> DecoderState:
        hidden = jnp.repeat(memory.start[:, None], width, axis=1)
        readout = jnp.zeros((len(hidden), width, self.config.embedding), self.dtype)
        return DecoderState([LSTMState(hidden, jnp.zeros_like(hidden))] * self.config.decoder_layers, readout)

    def step(
        self,
        memory: SourceMemory,
        state: DecoderState,
        position: Int[Array, ""],
        x: Float[Array, "B K D"],
        seeds: Seeds,
        offset: Float[Array, "B K hidden"] | None,
    ) -> tuple[Decoded, DecoderState]:
        if offset is not None:
            *lower, top = state.layers
            state = state._replace(layers=[*lower, top._replace(hidden=top.hidden + offset.astype(self.dtype))])
        x = self.input_dropout(x, seeds)
        state, decoded = self.cell(memory, state, x, self.input(x), seeds)
        return decoded, state

    def teacher_force(self, memory: SourceMemory, x: Float[Array, "B K T D"], seeds: Seeds) -> Decoded:
        state = self.init_state(memory, *x.shape[1:3])
        x, seeds = jax.tree.map(lambda a: jnp.moveaxis(a, 2, 0), (self.input_dropout(x, seeds), seeds))
        scan = nn.scan(
            lambda cell, state, inputs: cell(memory, state, *inputs),
            variable_broadcast="params",
            split_rngs={"params": False},
        )
        _, decoded = scan(self.cell, state, (x, self.input(x), seeds))
        return jax.tree.map(lambda a: jnp.moveaxis(a, 0, 2), decoded)

    def reorder(self, state: DecoderState, position: Int[Array, ""], parents: Int[Array, "B K"]) -> DecoderState:
        return take_hypotheses(state, parents)

    def offset_size(self) -> int:
        return self.config.hidden

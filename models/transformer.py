"""The Transformer of Vaswani et al. 2017, with post-norm as published or pre-norm (Xiong et al. 2020).

The decoder works on [B, K·T, D]: all hypotheses of an example are queries of one attention over its source.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int, Key

from seqlab.config.schema import Vocabularies
from seqlab.contracts.batch import Source
from seqlab.contracts.model import take_hypotheses
from seqlab.models.configs import TransformerConfig
from seqlab.models.layers.attention import Cache, attend, attend_cached, merge_heads, split_heads
from seqlab.models.layers.dropout import Dropout, Seeds, position_seeds
from seqlab.models.layers.embedding import Embedding, Embeddings, sinusoids
from seqlab.models.layers.encoder_decoder import Decoded, Decoder, Encoded, EncoderDecoder

Heads = Float[Array, "B H N D/H"]
# Mixes queries, keys and values along the sequence. The second result is the caller's own: a cache, say.
Mixer = Callable[[Heads, Heads, Heads], tuple[Heads, Any]]


class SourceMemory(NamedTuple):
    layers: list[tuple[Heads, Heads]]  # keys and values
    mask: Bool[Array, "B S"]


class DecoderState(NamedTuple):
    caches: list[Cache]
    ancestors: Int[Array, "B K T"] | None  # None until the first reordering


def transformer(config: TransformerConfig, vocabularies: Vocabularies, dtype: Any) -> EncoderDecoder:
    embeddings = Embeddings.create(vocabularies, config.width, config.tie_embeddings, dtype)
    encoder = TransformerEncoder(config, dtype, embeddings.source)
    return EncoderDecoder(embeddings.target, embeddings.output, encoder, TransformerDecoder(config, dtype))


def _dense(features: int, dtype: Any, name: str) -> nn.Dense:
    # A third of the variance that would preserve scale, so that each block starts as a small change to the stream.
    return nn.Dense(
        features, dtype=dtype, kernel_init=nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform"), name=name
    )


class Residual(nn.Module):
    """Wraps `block` in its norm, output projection, dropout and residual connection."""

    config: TransformerConfig
    dtype: Any

    @nn.compact
    def __call__(
        self, x: Float[Array, "B N D"], seeds: Seeds, features: int, block: Callable[[Array], tuple[Array, Any]]
    ) -> tuple[Float[Array, "B N D"], Any]:
        """`block` receives the input projected to `features`."""
        norm = nn.LayerNorm(epsilon=1e-5, dtype=self.dtype, name="norm")
        pre = self.config.norm == "pre"
        inner, extra = block(_dense(features, self.dtype, "input")(norm(x) if pre else x))
        x = x + Dropout(self.config.dropout)(_dense(self.config.width, self.dtype, "output")(inner), seeds)
        return (x if pre else norm(x)), extra


class Layer(nn.Module):
    """Self-attention, attention over the source if there is one, and a feed-forward block."""

    config: TransformerConfig
    dtype: Any

    @nn.compact
    def __call__(
        self, x: Float[Array, "B N D"], seeds: Seeds, mix: Mixer, source: tuple[Heads, Heads, Array] | None = None
    ) -> tuple[Float[Array, "B N D"], Any, Float[Array, "B H N S"] | None]:
        config = self.config

        def attend_to_self(projected: Array) -> tuple[Array, Any]:
            mixed, extra = mix(*(split_heads(part, config.heads) for part in jnp.split(projected, 3, axis=-1)))
            return merge_heads(mixed), extra

        x, extra = Residual(config, self.dtype, name="self_attention")(x, seeds, 3 * config.width, attend_to_self)
        weights = None
        if source is not None:

            def attend_to_source(queries: Array) -> tuple[Array, Array]:
                mixed, weights = attend(split_heads(queries, config.heads), *source)
                return merge_heads(mixed), weights

            x, weights = Residual(config, self.dtype, name="source_attention")(x, seeds, config.width, attend_to_source)
        x, _ = Residual(config, self.dtype, name="feed_forward")(x, seeds, config.hidden, lambda h: (nn.relu(h), None))
        return x, extra, weights


class Stack(nn.Module):
    """Positions, dropout, layers, and the last norm that pre-norm needs."""

    config: TransformerConfig
    dtype: Any

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "B N D"],
        positions: Int[Array, " N"],
        seeds: Seeds,
        mixers: list[Mixer],
        memory: SourceMemory | None = None,
    ) -> tuple[Float[Array, "B N D"], list[Any], Any]:
        x = Dropout(self.config.dropout)(x + sinusoids(positions, self.config.width, self.dtype), seeds)
        extras = []
        for index, mix in enumerate(mixers):
            source = None if memory is None else (*memory.layers[index], memory.mask[:, None, None])
            x, extra, weights = Layer(self.config, self.dtype, name=f"layer_{index}")(x, seeds, mix, source)
            extras.append(extra)
        if self.config.norm == "pre":
            x = nn.LayerNorm(epsilon=1e-5, dtype=self.dtype, name="norm")(x)
        return x, extras, weights


class TransformerEncoder(nn.Module):
    config: TransformerConfig
    dtype: Any
    embedding: Embedding

    @nn.compact
    def __call__(self, source: Source, keys: Key[Array, " B"] | None) -> Encoded:
        tokens, lengths = source["text"]
        positions = jnp.arange(tokens.shape[1])
        mask = positions < lengths[:, None]
        mixers: list[Mixer] = [lambda q, k, v: attend(q, k, v, mask[:, None, None])] * self.config.encoder_layers
        stack = Stack(self.config, self.dtype, name="stack")
        return Encoded(stack(self.embedding(tokens), positions, position_seeds(keys, positions), mixers)[0], mask)


class TransformerDecoder(Decoder):
    config: TransformerConfig
    dtype: Any

    def setup(self) -> None:
        layers = range(self.config.decoder_layers)
        self.projections = [_dense(2 * self.config.width, self.dtype, f"source_{index}") for index in layers]
        self.stack = Stack(self.config, self.dtype)

    def remember(self, encoded: Encoded) -> SourceMemory:
        halves = (jnp.split(project(encoded.states), 2, axis=-1) for project in self.projections)
        heads = self.config.heads
        return SourceMemory([(split_heads(k, heads), split_heads(v, heads)) for k, v in halves], encoded.mask)

    def init_state(self, memory: SourceMemory, width: int, length: int) -> DecoderState:
        heads = self.config.heads
        empty = jnp.zeros((len(memory.mask), heads, width, length, self.config.width // heads), self.dtype)
        return DecoderState([Cache(empty, empty)] * self.config.decoder_layers, None)

    def step(
        self,
        memory: SourceMemory,
        state: DecoderState,
        position: Int[Array, ""],
        x: Float[Array, "B K D"],
        seeds: Seeds,
        offset: Float[Array, "B K D"] | None,
    ) -> tuple[Decoded, DecoderState]:
        def from_cache(cache: Cache) -> Mixer:
            return lambda q, k, v: attend_cached(q, k, v, cache, position, state.ancestors)

        x = x if offset is None else x + offset.astype(x.dtype)
        x, caches, weights = self.stack(x, position[None], seeds, list(map(from_cache, state.caches)), memory)
        return Decoded(x, x, weights.mean(axis=1)), DecoderState(caches, state.ancestors)

    def teacher_force(self, memory: SourceMemory, x: Float[Array, "B K T D"], seeds: Seeds) -> Decoded:
        batch, width, length, _ = x.shape

        def causal(*parts: Heads) -> tuple[Heads, None]:
            q, k, v = (part.reshape(batch, self.config.heads, width, length, -1) for part in parts)
            return attend(q, k, v, jnp.tri(length, dtype=bool))[0].reshape(parts[0].shape), None

        x, _, weights = self.stack(
            x.reshape(batch, width * length, -1),
            jnp.tile(jnp.arange(length), width),
            None if seeds is None else seeds.reshape(batch, width * length),
            [causal] * self.config.decoder_layers,
            memory,
        )
        x = x.reshape(batch, width, length, -1)
        return Decoded(x, x, weights.mean(axis=1).reshape(batch, width, length, -1))

    def reorder(self, state: DecoderState, position: Int[Array, ""], parents: Int[Array, "B K"]) -> DecoderState:
        caches, ancestors = state
        own = jnp.arange(parents.shape[1], dtype=jnp.int32)[:, None]
        if ancestors is None:
            ancestors = jnp.broadcast_to(own, (*parents.shape, caches[0].keys.shape[3]))
            caches = [cache.pooled() for cache in caches]
        written = jnp.arange(ancestors.shape[2]) < position
        return DecoderState(caches, jnp.where(written, take_hypotheses(ancestors, parents), own))

    def offset_size(self) -> int:
        return self.config.width

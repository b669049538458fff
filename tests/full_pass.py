"""The reference sampler, which makes one pass over the whole example for each value."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from seqlab.config.schema import DecodeConfig
from seqlab.contracts.batch import Source
from seqlab.contracts.density import FREE
from seqlab.contracts.keys import example_keys
from seqlab.contracts.model import Model
from seqlab.decoding.density import choose_value, part_chances


def sample(model: Model, source: Source, known: np.ndarray, options: DecodeConfig, seed: int) -> np.ndarray:
    """As `seqlab.decoding.density.sample`, with the same random numbers."""
    part, count, size = model.call("part_size"), len(known), known[0].size
    keys = example_keys(jax.random.key(seed), jnp.arange(count))
    chances = jnp.hstack([part_chances(keys, jnp.int32(index), part) for index in range(-(-size // part))])
    first = int(np.argmax((known.reshape(count, -1) == FREE).any(axis=0)))
    return np.asarray(_fill(model, source, known, chances, first, options))


@partial(jax.jit, static_argnames="options")
def _fill(
    model: Model, source: Source, known: jax.Array, chances: jax.Array, first: int, options: DecodeConfig
) -> jax.Array:
    flat = known.reshape(len(known), -1)

    def draw(at: jax.Array, values: jax.Array) -> jax.Array:
        scores = model.call("scores", source, values.reshape(known.shape), None)
        scores = scores.reshape(len(known), -1, scores.shape[-1])
        drawn = choose_value(model, scores[:, at - (flat.shape[1] - scores.shape[1])], chances[:, at], options)
        return values.at[:, at].set(jnp.where(flat[:, at] == FREE, drawn, flat[:, at]).astype(jnp.uint8))

    return jax.lax.fori_loop(first, flat.shape[1], draw, jnp.maximum(flat, 0).astype(jnp.uint8)).reshape(known.shape)

"""Scores signals under a density model, and draws them from it."""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Key
from scipy.special import entr

from seqlab.config.schema import Config, DecodeConfig
from seqlab.contracts.batch import Source
from seqlab.contracts.density import FREE, nats
from seqlab.contracts.keys import example_keys
from seqlab.contracts.model import Model, State
from seqlab.contracts.signal import WHITE, Likelihood
from seqlab.data.batching import Batches
from seqlab.data.signals.corpus import Pieces, Signals
from seqlab.decoding.sampling import inverse_cdf, temper, truncate
from seqlab.errors import advising_on_memory
from seqlab.machine import count_lanes
from seqlab.report.console import track

_FEWEST_IN_A_LANE = 4  # samples
_GREYS = np.arange(WHITE + 1) / WHITE
_ENTROPY = entr(_GREYS) + entr(1 - _GREYS)  # the cross-entropy of a sigmoid that gives exactly the grey level
_nats = jax.jit(nats)


def pieces_of(signals: Signals, module: Any, config: Config) -> Pieces:
    data: Any = config.data
    return Pieces(signals, module.context(), data.stride)


def likelihoods(model: Model, signals: Signals, config: Config) -> list[Likelihood]:
    pieces, train = pieces_of(signals, model.module, config), config.train
    # No more at once than one pass of training holds.
    batches = Batches(pieces, max(1, train.batch_tokens // train.accumulate), train.buckets, seed=0)
    totals, unvaried = np.zeros((len(signals), 3)), batches.unvaried()
    for _ in track(range(batches.per_epoch), "scoring"):
        source, values, scored, ids = next(unvaried)
        found = _nats(model, source, values, scored)
        bounds = _ENTROPY[values].reshape(*scored.shape, -1).sum(axis=-1) * scored * (signals.signal.levels == 2)
        np.add.at(totals, pieces.examples[ids], np.stack([found, bounds.sum(axis=1), scored.sum(axis=1)], axis=1))
    size = int(np.prod(signals.signal.frame))
    return [Likelihood(total, bound, int(frames), int(frames) * size) for total, bound, frames in totals.tolist()]


@advising_on_memory("Lower --decode.batch_size or --count.")
def sample(model: Model, source: Source, known: np.ndarray, options: DecodeConfig, seed: int) -> np.ndarray:
    """Fills in the values of `known` [samples, frames, *frame] that are `FREE`.

    A sample follows from the seed and its row alone. A drawn value has seen the known ones before it, but none after.
    """
    model, part, count = model.detached(), model.call("part_size"), len(known)
    lanes, size = count_lanes(min(options.batch_size, count), _FEWEST_IN_A_LANE), known[0].size
    rows = -(-min(options.batch_size, count) // lanes)
    flat = np.pad(known.reshape(count, size), ((0, -count % rows), (0, -size % part)), constant_values=0)
    source = jax.tree.map(lambda x: np.resize(x, (len(flat), *x.shape[1:])), source)
    drawn, parts = flat.astype(np.uint8), flat.shape[1] // part

    def fill(first: int) -> Iterator[None]:
        """Draws one more part of its rows each time it is advanced."""
        own = jax.device_put(jax.tree.map(lambda x: x[first : first + rows], source))
        state, keys = _start(model, own, rows), example_keys(jax.random.key(seed), jnp.arange(first, first + rows))
        for index in range(parts):
            at = slice(first, first + rows), slice(index * part, (index + 1) * part)
            drawn[at], state = _draw(model, own, state, np.int32(index), flat[at].astype(np.int32), keys, options)
            yield

    firsts = range(0, len(flat), rows)
    with ThreadPoolExecutor(lanes) as pool:
        for batch, index in track(list(itertools.product(range(0, len(firsts), lanes), range(parts))), "sampling"):
            if not index:
                filling = list(map(fill, firsts[batch : batch + lanes]))
            list(pool.map(next, filling))
    return drawn[:count, :size].reshape(known.shape)


@partial(jax.jit, static_argnames="count")
def _start(model: Model, source: Source, count: int) -> State:
    return model.call("start", source, count)


@partial(jax.jit, static_argnames="options", donate_argnames="state")
def _draw(
    model: Model,
    source: Source,
    state: State,
    index: Int[Array, ""],
    known: Int[Array, "B part"],
    keys: Key[Array, " B"],
    options: DecodeConfig,
) -> tuple[Int[Array, "B part"], State]:
    chances = part_chances(keys, index, known.shape[1])

    def choose(scores: Float[Array, "B *places levels"], places: Int[Array, "*places"]) -> Array:
        return jnp.where(
            known[:, places] == FREE, choose_value(model, scores, chances[:, places], options), known[:, places]
        )

    return model.call("draw", source, state, index, known, choose)


def part_chances(keys: Key[Array, " B"], index: Int[Array, ""], size: int) -> Float[Array, "B size"]:
    return jax.vmap(lambda key: jax.random.uniform(jax.random.fold_in(key, index), (size,), jnp.float32))(keys)


def choose_value(
    model: Model, scores: Float[Array, "... levels"], chance: Float[Array, "..."], options: DecodeConfig
) -> Array:
    scores = truncate(temper(scores, options.temperature), options.top_k, options.top_p)
    if model.module.signal.greys:
        # It has never seen the black and white that a draw would give, and soon loses its way.
        return jnp.round(WHITE * jax.nn.softmax(scores)[..., 1]).astype(jnp.int32)
    return (inverse_cdf(scores, chance) * (WHITE // (scores.shape[-1] - 1))).astype(jnp.int32)

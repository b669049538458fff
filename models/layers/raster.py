"""Networks that read a picture in raster order, and then red, green, blue.

A network is written once, against a `View`. The view decides whether it sees a whole picture, one row beside what the
rows above have left, or one pixel beside what its row has left too. Feature f is in colour group f mod channels.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float, Int, Key, PyTree

from seqlab.contracts.batch import Source
from seqlab.contracts.density import FREE, Choose, Density, pure, scaled
from seqlab.contracts.model import State
from seqlab.models.layers.dropout import Seeds, position_seeds
from seqlab.models.layers.levels import Levels, condition

Map = Float[Array, "B H W D"]
Cache = dict[str, PyTree]  # by layer. What is missing is zero, as padding is.
_DOWN, _ACROSS = 1, 2


class View:
    """Without a `column`, it sees whole rows, and `kept` is for the next row. With one, it is for the next pixel."""

    def __init__(
        self,
        above: Cache | None = None,
        left: Cache | None = None,
        column: Int[Array, ""] | None = None,
        previous: Float[Array, "B 1 1 C"] | None = None,
    ) -> None:
        self.above, self.left, self.column, self._previous = above or {}, left or {}, column, previous
        self.kept: Cache = {}

    def here(self, rows: PyTree) -> PyTree:
        """The part of whole rows that is in view."""
        if (column := self.column) is None:
            return rows
        return jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, column, 1, _ACROSS), rows)

    def from_above(self, name: str, function: Callable[[Map], list[Map]], x: Map) -> list[Map]:
        """`function(x)`, moved down one row. It may look to both sides, and is computed once for a row."""
        if self.column is not None:
            return [self.here(self.above[f"{name}#{index}"]) for index in range(self._count(name))]
        return [self.with_rows_above(f"{name}#{index}", y, 1)[:, :-1] for index, y in enumerate(function(x))]

    def row_numbers(self, x: Map) -> Int[Array, " H"]:
        first = self.above.get("rows", jnp.int32(0))
        self.kept["rows"] = first + x.shape[_DOWN]
        return first + jnp.arange(x.shape[_DOWN])

    def with_rows_above(self, name: str, x: Map, count: int) -> Map:
        return self._extend(name, self.above, x, count, _DOWN)

    def with_columns_before(self, name: str, x: Map, count: int) -> Map:
        if self.column is None:
            return _padded(x, count, _ACROSS)
        return self._extend(name, self.left, x, count, _ACROSS)

    def previous(self, pixels: Map) -> Map:
        """The pixels to the left. They cannot come from a cache: a pass is over before its own pixel is drawn."""
        return _padded(pixels, 1, _ACROSS)[:, :, :-1] if self._previous is None else self._previous

    def _extend(self, name: str, cache: Cache, x: Map, count: int, axis: int) -> Map:
        longer = jnp.concatenate([cache[name], x], axis) if name in cache else _padded(x, count, axis)
        self.kept[name] = jax.lax.slice_in_dim(longer, x.shape[axis], None, axis=axis)
        return longer

    def _count(self, name: str) -> int:
        return sum(key.startswith(f"{name}#") for key in self.above)


def _padded(x: Map, count: int, axis: int) -> Map:
    return jnp.pad(x, [(count * (at == axis), 0) for at in range(x.ndim)])


def place(module: nn.Module) -> str:
    """A layer's name in a `Cache`."""
    return "/".join(module.path)


class Down(nn.Module):
    """A convolution over a row and those above it, centred sideways. It belongs inside `View.from_above`."""

    features: int
    rows: int
    columns: int

    @nn.compact
    def __call__(self, x: Map, view: View) -> Map:
        padding = (0, 0), (self.columns // 2,) * 2
        convolution = nn.Conv(self.features, (self.rows, self.columns), padding=padding, use_bias=False, dtype=x.dtype)
        return convolution(view.with_rows_above(place(self), x, self.rows - 1))


class Across(nn.Module):
    """A convolution over a pixel and `reach` to its left, with `parts` outputs of `features` each, side by side.

    At the pixel itself a colour group reads those before it (mask A, for the `first` layer) or itself too (mask B).
    """

    features: int
    channels: int
    reach: int = 0
    parts: int = 1
    first: bool = False

    @nn.compact
    def __call__(self, x: Map, view: View) -> Map:
        reads, writes = np.arange(x.shape[-1])[:, None], np.tile(np.arange(self.features), self.parts)
        allowed = reads % self.channels + self.first <= writes % self.channels
        if self.reach:
            earlier, count = (view.previous(x), self.reach - 1) if self.first else (x, self.reach)
            earlier = view.with_columns_before(place(self), earlier, count)
            x = jnp.concatenate([*(earlier[:, :, tap : tap + x.shape[2]] for tap in range(self.reach)), x], axis=-1)
            allowed = np.pad(allowed, ((x.shape[-1] - len(allowed), 0), (0, 0)), constant_values=True)
        kernel = self.param("kernel", nn.initializers.lecun_normal(), allowed.shape)
        bias = self.param("bias", nn.initializers.zeros, allowed.shape[1:])
        kernel = kernel if allowed.all() else kernel * allowed
        return x @ kernel.astype(x.dtype) + bias.astype(x.dtype)


class Masked(nn.Module):
    """A square convolution that reads the rows above and the pixels to the left. The rest is as in `Across`."""

    features: int
    channels: int
    size: int
    parts: int = 1
    first: bool = False

    @nn.compact
    def __call__(self, x: Map, view: View) -> Map:
        down = Down(self.parts * self.features, self.size // 2, self.size)
        (above,) = view.from_above(place(self), lambda x: [down(x, view)], x)
        return above + Across(self.features, self.channels, self.size // 2, self.parts, self.first)(x, view)


class Head(nn.Module):
    hidden: int
    channels: int
    levels: int

    @nn.compact
    def __call__(self, x: Map, view: View) -> Float[Array, "B H W channels levels"]:
        return Levels(self.channels, self.levels)(nn.relu(Across(self.hidden, self.channels)(nn.relu(x), view)))


# (pixels from −1 to 1, view) -> scores [B, H, W, C, levels]
Network = Callable[[Map, View], Array]


def pixel_seeds(keys: Key[Array, " B"] | None, shape: tuple[int, ...]) -> Seeds:
    return position_seeds(keys, jnp.arange(np.prod(shape)).reshape(shape))


def blank_cache(network: Network, row: Map) -> Cache:
    """What lies above the first row."""

    def kept() -> Cache:
        network(row, view := View())
        return view.kept

    return jax.tree.map(jnp.zeros_like, jax.eval_shape(kept))


def draw_row(
    network: Network, above: Cache, known: Int[Array, "B W C"], choose: Choose, dtype: Any
) -> tuple[Int[Array, "B W C"], Cache]:
    """Each value costs a pass over one pixel. One over the finished row then leaves the cache for the next."""
    count, width, channels = known.shape
    nothing = jnp.zeros((count, 1, 1, channels), dtype)

    def draw_pixel(before: tuple[Cache, Map], column: Int[Array, ""]) -> tuple[tuple[Cache, Map], Array]:
        values = jnp.zeros((count, channels), known.dtype)
        for channel in range(channels):
            view = View(above, before[0], column, before[1])
            scores = network(scaled(values, dtype)[:, None, None], view)[:, 0, 0, channel]
            values = values.at[:, channel].set(choose(scores, column * channels + channel))
        # The last pass saw every channel that a feature may read, so what it kept is final.
        return (view.kept, scaled(values, dtype)[:, None, None]), values

    def draw_pixels() -> Array:
        start = jax.tree.map(jnp.zeros_like, jax.eval_shape(lambda: draw_pixel(({}, nothing), jnp.int32(0))[0]))
        return jax.lax.scan(draw_pixel, start, jnp.arange(width))[1].swapaxes(0, 1)

    row = jax.lax.cond((known == FREE).any(), draw_pixels, lambda: known)
    network(scaled(row, dtype)[:, None], view := View(above))
    return row, view.kept


class PictureModel(Density):
    """Makes a density of a raster network, which is called with (pixels, h, view, seeds)."""

    network: nn.Module

    def scores(self, source: Source, values: Array, keys: Key[Array, " B"] | None) -> Array:
        h, seeds = condition(self.signal, source, self.dtype), pixel_seeds(keys, self.signal.frame[:2])
        return self.network(scaled(values[:, 0], self.dtype), h, View(), seeds)[:, None]

    def part_size(self) -> int:
        return self.signal.frame[1] * self.signal.frame[2]

    def start(self, source: Source, count: int) -> Cache:
        return blank_cache(self._pure(source), jnp.zeros((count, 1, *self.signal.frame[1:]), self.dtype))

    def draw(self, source: Source, state: State, index: Array, known: Array, choose: Choose) -> tuple[Array, Cache]:
        known = known.reshape(len(known), *self.signal.frame[1:])
        row, state = draw_row(self._pure(source), state, known, choose, self.dtype)
        return row.reshape(len(row), -1), state

    def _pure(self, source: Source) -> Network:
        network, h = pure(self.network), condition(self.signal, source, self.dtype)
        return lambda pixels, view: network(pixels, h, view, None)

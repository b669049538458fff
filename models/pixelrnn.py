"""PixelRNN (van den Oord et al. 2016a): residual blocks of a Row LSTM or a Diagonal BiLSTM."""

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from seqlab.contracts.signal import Signal
from seqlab.models.configs.densities import PixelRNNConfig
from seqlab.models.layers.dropout import Dropout, Seeds
from seqlab.models.layers.levels import Conditioned
from seqlab.models.layers.raster import Across, Head, Map, Masked, View, place
from seqlab.models.layers.recurrent import LSTMState, lstm_update, time_first


class RowLSTM(nn.Module):
    """A pixel's state follows from the three above it, so its field is a cone."""

    units: int
    channels: int

    @nn.compact
    def __call__(self, x: Map, h: Float[Array, "B 1 E"] | None, view: View) -> Map:
        terms = Conditioned()(Across(self.units, self.channels, reach=1, parts=4)(x, view), h)
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (3 * self.units, 4 * self.units)).astype(x.dtype)
        if view.column is not None:
            term, cell = view.here(view.above[place(self)])
            return lstm_update(terms + term, cell).hidden

        def step(above: tuple[Map, Map], row: Map) -> tuple[tuple[Map, Map], Map]:
            hidden, cell = lstm_update(row + above[0], above[1])
            wide = jnp.pad(hidden, ((0, 0), (0, 0), (1, 1), (0, 0)))
            return (jnp.concatenate([wide[:, :, :-2], hidden, wide[:, :, 2:]], axis=-1) @ kernel, cell), hidden

        blank = jnp.zeros_like(terms[:, :1]), jnp.zeros_like(terms[:, :1, :, : self.units])
        start = view.above.get(place(self), blank)
        view.kept[place(self)], rows = jax.lax.scan(step, start, time_first(terms)[:, :, None])
        return time_first(rows[:, :, 0])


class Diagonal(nn.Module):
    """One direction. A pixel's state follows from those to its left and above, so each diagonal is one step."""

    @nn.compact
    def __call__(self, terms: Map, view: View) -> Map:
        count, height, width, units = *terms.shape[:3], terms.shape[3] // 4
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (2 * units, 4 * units)).astype(terms.dtype)

        def update(term: Array, left: LSTMState, up: Array) -> LSTMState:
            return lstm_update(term + jnp.concatenate([left.hidden, up], axis=-1) @ kernel, left.cell)

        top = view.here(view.above.get(place(self), jnp.zeros((count, 1, width, units), terms.dtype)))
        if view.column is not None:
            left = view.left.get(place(self), LSTMState(jnp.zeros_like(top), jnp.zeros_like(top)))
            view.kept[place(self)] = state = update(terms, left, top)
            return state.hidden

        def step(left: LSTMState, diagonal: tuple[Array, Array, Array]) -> tuple[LSTMState, Array]:
            term, over_first, index = diagonal
            state = update(term, left, jnp.concatenate([over_first[None], left.hidden[:-1]]))
            # Row i starts at step i, from zeros.
            state = jax.tree.map(lambda x: jnp.where((jnp.arange(height) <= index)[:, None, None], x, 0), state)
            return state, state.hidden

        steps, zeros = height + width - 1, jnp.zeros((height, count, units), terms.dtype)
        tops = jnp.pad(time_first(top[:, 0]), ((0, height - 1), (0, 0), (0, 0)))
        hidden = _unskew(jax.lax.scan(step, LSTMState(zeros, zeros), (_skew(terms), tops, jnp.arange(steps)))[1])
        view.kept[place(self)] = hidden[:, -1:]
        return hidden


def _skew(x: Map) -> Float[Array, "H+W-1 H B D"]:
    """Moves row i right by i: rows that are one place too long are read at their proper length."""
    count, height, width, features = x.shape
    long = jnp.pad(x, ((0, 0), (0, 0), (0, height), (0, 0))).reshape(count, -1, features)
    return long[:, :-height].reshape(count, height, height + width - 1, features).transpose(2, 1, 0, 3)


def _unskew(x: Float[Array, "H+W-1 H B D"]) -> Map:
    steps, height, count, features = x.shape
    long = jnp.pad(x.transpose(2, 1, 0, 3).reshape(count, -1, features), ((0, 0), (0, height), (0, 0)))
    return long.reshape(count, height, steps + 1, features)[:, :, : steps + 1 - height]


class DiagonalBiLSTM(nn.Module):
    """The direction from the right has seen the rest of its row, so it is moved down one before it is added."""

    units: int
    channels: int

    @nn.compact
    def __call__(self, x: Map, h: Float[Array, "B 1 E"] | None, view: View) -> Map:
        project, condition, mirrored = nn.Dense(4 * self.units, dtype=x.dtype), Conditioned(), Diagonal()

        def from_the_right(x: Map) -> list[Map]:
            return [mirrored(condition(project(x[:, :, ::-1]), h), view)[:, :, ::-1]]

        terms = Conditioned()(Across(self.units, self.channels, parts=4)(x, view), h)
        return Diagonal()(terms, view) + view.from_above(place(self), from_the_right, x)[0]


class PixelRNN(nn.Module):
    config: PixelRNNConfig
    signal: Signal

    @nn.compact
    def __call__(self, x: Map, h: Float[Array, "B 1 E"] | None, view: View, seeds: Seeds) -> Array:
        config, channels = self.config, self.signal.frame[2]
        recurrence = {"row": RowLSTM, "diagonal": DiagonalBiLSTM}[config.cell]
        x = Masked(2 * config.hidden, channels, config.first_kernel, first=True)(x, view)
        for _ in range(config.layers):
            hidden = Dropout(config.dropout)(recurrence(config.hidden, channels)(x, h, view), seeds)
            x += Across(2 * config.hidden, channels)(hidden, view)
        return Head(config.head, channels, self.signal.levels)(x, view)

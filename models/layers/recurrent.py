"""LSTM layers that take their input already projected, so that the projection can leave the recurrence."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float, PyTree


class LSTMState(NamedTuple):
    hidden: Float[Array, "... D"]
    cell: Float[Array, "... D"]


def time_first(tree: PyTree) -> PyTree:
    """Turns [B, S, ...] into the [S, B, ...] that a scan reads, or back."""
    return jax.tree.map(lambda x: x.swapaxes(0, 1), tree)


def lstm_update(gates: Float[Array, "... 4D"], cell: Float[Array, "... D"]) -> LSTMState:
    """The forget gate's bias starts at 1 (Jozefowicz et al. 2015)."""
    write, forget, read, candidate = jnp.split(gates, 4, axis=-1)
    cell = nn.sigmoid(forget + 1) * cell + nn.sigmoid(write) * jnp.tanh(candidate)
    return LSTMState(nn.sigmoid(read) * jnp.tanh(cell), cell)


class LSTM(nn.Module):
    """Reads a padded sequence. The state stands still on padding, so a reversed one starts at the true end."""

    units: int
    dtype: Any
    reverse: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "S B D"], mask: Bool[Array, "S B"]) -> Float[Array, "S B units"]:
        inputs = nn.Dense(4 * self.units, dtype=self.dtype, name="input")(x)
        recurrent = self.param("recurrent", nn.initializers.lecun_normal(), (self.units, 4 * self.units))

        def advance(state: LSTMState, column: tuple[Array, Array]) -> tuple[LSTMState, Array]:
            projected, real = column
            new = lstm_update(projected + state.hidden @ recurrent.astype(self.dtype), state.cell)
            state = jax.tree.map(lambda a, b: jnp.where(real[:, None], a, b), new, state)
            return state, state.hidden

        zeros = jnp.zeros((x.shape[1], self.units), self.dtype)
        return jax.lax.scan(advance, LSTMState(zeros, zeros), (inputs, mask), reverse=self.reverse)[1]


class BiLSTM(nn.Module):
    units: int  # of each direction
    dtype: Any

    @nn.compact
    def __call__(self, x: Float[Array, "S B D"], mask: Bool[Array, "S B"]) -> Float[Array, "S B 2*units"]:
        forward = LSTM(self.units, self.dtype, name="forward")(x, mask)
        backward = LSTM(self.units, self.dtype, reverse=True, name="backward")(x, mask)
        return jnp.concatenate([forward, backward], axis=-1)

"""Convolutions along a sequence, as a window that gathers each position's taps and a matrix that mixes them.

A stack of blocks is written once, against a `Window`. The window decides whether it sees both ways, only the past, or
one new position beside a buffer of earlier ones.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from seqlab.contracts.model import Memory, take_hypotheses
from seqlab.models.configs.convolutional import Block
from seqlab.models.layers.dropout import Seeds
from seqlab.models.layers.encoder_decoder import Decoded, Decoder

# (x, kernel, dilation) -> the taps of each position side by side, earliest first
Window = Callable[[Float[Array, "... T D"], int, int], Float[Array, "... T kernel*D"]]
Ring = Float[Array, "B K size D"]  # position t lies at t mod size


def centred(mask: Bool[Array, "... T"]) -> Window:
    """Sees zeros past each example's own end, whatever earlier layers have left there."""
    return lambda x, kernel, dilation: _taps(jnp.where(mask[..., None], x, 0), kernel, dilation, ahead=kernel // 2)


def causal(x: Float[Array, "... T D"], kernel: int, dilation: int) -> Float[Array, "... T kernel*D"]:
    return _taps(x, kernel, dilation, ahead=0)


def _taps(x: Float[Array, "... T D"], kernel: int, dilation: int, ahead: int) -> Float[Array, "... T kernel*D"]:
    padding = (kernel - 1 - ahead) * dilation, ahead * dilation
    padded = jnp.pad(x, [(0, 0)] * (x.ndim - 2) + [padding, (0, 0)])
    return jnp.concatenate([padded[..., tap * dilation :, :][..., : x.shape[-2], :] for tap in range(kernel)], axis=-1)


def halve(x: Float[Array, "... H W D"]) -> Float[Array, "... H/2 W/2 D"]:
    """The maximum of each 2 × 2 square.

    The gradient of a windowed reduction is slow. That of `max` divides by the number of inputs that equal it, which is
    0 where XLA computes the inputs again and rounds them differently.
    """
    *lead, height, width, features = x.shape
    rows = jnp.maximum(*jnp.unstack(x.reshape(*lead, height // 2, 2, width // 2, 2, features), axis=-4))
    return jnp.maximum(*jnp.unstack(rows, axis=-2))


class Buffered:
    """`causal` for one position. Each call uses the next of `rings`, and leaves it updated in `written`.

    A ring is never shifted, so a step costs the same at any dilation. Its unwritten slots are the left padding.
    """

    def __init__(self, rings: Sequence[Ring], position: Int[Array, ""]) -> None:
        self._rings, self._position = iter(rings), position
        self.written: list[Ring] = []

    def __call__(self, x: Float[Array, "B K 1 D"], kernel: int, dilation: int) -> Float[Array, "B K 1 kernel*D"]:
        ring = next(self._rings)
        slots = [(self._position - back * dilation) % ring.shape[2] for back in reversed(range(kernel))]
        ring = jax.lax.dynamic_update_slice_in_dim(ring, x, slots[-1], axis=2)
        self.written.append(ring)
        return jnp.concatenate([jax.lax.dynamic_slice_in_dim(ring, slot, 1, axis=2) for slot in slots], axis=-1)


class ConvolutionalDecoder(Decoder):
    """Makes a decoder of a causal stack, which a subclass writes as `__call__`."""

    dtype: Any

    def __call__(
        self, memory: Memory, x: Float[Array, "B K T D"], positions: Int[Array, " T"], seeds: Seeds, window: Window
    ) -> Decoded:
        raise NotImplementedError

    def windows(self) -> list[Block]:
        """What each call of the window is given, in order."""
        raise NotImplementedError

    def init_state(self, memory: Memory, width: int, length: int) -> list[Ring]:
        sizes = [((kernel - 1) * dilation + 1, features) for features, kernel, dilation in self.windows()]
        return [jnp.zeros((len(memory.mask), width, *size), self.dtype) for size in sizes]

    def step(
        self,
        memory: Memory,
        state: list[Ring],
        position: Int[Array, ""],
        x: Float[Array, "B K D"],
        seeds: Seeds,
        offset: Float[Array, "B K D"] | None,
    ) -> tuple[Decoded, list[Ring]]:
        window, x = Buffered(state, position), x if offset is None else x + offset.astype(x.dtype)
        decoded = self(memory, x[:, :, None], position[None], None if seeds is None else seeds[:, :, None], window)
        return jax.tree.map(lambda a: a[:, :, 0], decoded), window.written

    def teacher_force(self, memory: Memory, x: Float[Array, "B K T D"], seeds: Seeds) -> Decoded:
        return self(memory, x, jnp.arange(x.shape[2]), seeds, causal)

    def reorder(self, state: list[Ring], position: Int[Array, ""], parents: Int[Array, "B K"]) -> list[Ring]:
        return take_hypotheses(state, parents)

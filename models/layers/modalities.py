"""MultiModel's small networks that bring pictures, sound and lips to the width of its body."""

from typing import Any

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float

from seqlab.contracts.batch import Source, Stream
from seqlab.models.layers.convolution import halve

Grid = Float[Array, "B H W D"]


def _padded(x: Grid, height: int, width: int) -> Grid:
    """To multiples of these."""
    return jnp.pad(x, ((0, 0), (0, -x.shape[1] % height), (0, -x.shape[2] % width), (0, 0)))


def _patches(x: Grid, height: int, width: int) -> Grid:
    x = _padded(x, height, width)
    x = x.reshape(len(x), -1, height, x.shape[2] // width, width, x.shape[3]).swapaxes(2, 3)
    return x.reshape(*x.shape[:3], -1)


class Reducer(nn.Module):
    """Patches, and then residual blocks that halve the grid: two separable 3 × 3 steps and a max-pool, beside a
    strided 1 × 1 shortcut. A grid has `lengths` real rows, and so does the result."""

    patch: tuple[int, int]
    channels: tuple[int, ...]
    dtype: Any

    @nn.compact
    def __call__(self, grid: Stream) -> Stream:
        x, lengths = grid

        def real(x: Grid) -> Grid:
            rows: Bool[Array, "B H"] = jnp.arange(x.shape[1]) < lengths[:, None]
            return jnp.where(rows[..., None, None], x, 0)

        def step(x: Grid, features: int, name: str) -> Grid:
            # As nine products, because XLA's grouped convolutions are many times slower on a CPU.
            taps = self.param(name, nn.initializers.normal(1 / 3), (3, 3, x.shape[-1])).astype(self.dtype)
            padded, (height, width) = jnp.pad(real(nn.relu(x)), ((0, 0), (1, 1), (1, 1), (0, 0))), x.shape[1:3]
            mixed: Any = sum(padded[:, i : i + height, j : j + width] * taps[i, j] for i in range(3) for j in range(3))
            return nn.LayerNorm(dtype=self.dtype)(nn.Dense(features, dtype=self.dtype)(mixed))

        x = nn.Dense(self.channels[0], dtype=self.dtype)(_patches(real(x.astype(self.dtype)), *self.patch))
        lengths = -(-lengths // self.patch[0])
        for index, features in enumerate(self.channels[1:]):
            inner = step(step(x, features, f"first_{index}"), features, f"second_{index}")
            x = halve(_padded(real(inner), 2, 2)) + nn.Dense(features, dtype=self.dtype)(x[:, ::2, ::2])
            lengths = -(-lengths // 2)
        return Stream(x, lengths)


class Modality(nn.Module):
    """Ends in a projection of what `positions` makes of the source."""

    width: int
    channels: tuple[int, ...]
    dtype: Any

    def positions(self, source: Source) -> Stream:
        raise NotImplementedError

    @nn.compact
    def __call__(self, source: Source) -> Stream:
        x, lengths = self.positions(source)
        return Stream(nn.LayerNorm(dtype=self.dtype)(nn.Dense(self.width, dtype=self.dtype)(x)), lengths)

    def reduce(self, x: Grid, patch: tuple[int, int], lengths: Array | None = None) -> Stream:
        lengths = jnp.full(len(x), x.shape[1]) if lengths is None else lengths
        return Reducer(patch, self.channels, self.dtype)(Stream(x, lengths))


class PictureNet(Modality):
    """Regions, row by row: its own, or those of a frozen ResNet."""

    def positions(self, source: Source) -> Stream:
        values, present = source["regions" if "regions" in source else "pixels"]
        x = values[:, 0] if "regions" in source else self.reduce(values[:, 0] / 127.5 - 1, (2, 2)).values
        x = x.reshape(len(x), -1, x.shape[-1])
        return Stream(x, present * x.shape[1])


class SoundNet(Modality):
    def positions(self, source: Source) -> Stream:
        x, lengths = self.reduce(source["audio"].values[..., None], (2, 4), source["audio"].lengths)
        return Stream(x.reshape(*x.shape[:2], -1), lengths)


class LipsNet(Modality):
    """A position for each frame. The paper has no video."""

    def positions(self, source: Source) -> Stream:
        frames, lengths = source["lips"]
        x = self.reduce(frames.reshape(-1, *frames.shape[2:]), (4, 4)).values
        return Stream(x.reshape(*frames.shape[:2], -1), lengths)


NETS = {"pictures": PictureNet, "audio": SoundNet, "video": LipsNet}  # by `Task.input`

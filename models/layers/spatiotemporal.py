"""Convolutions over a clip, which leave a vector for each frame.

Each frame is normalised by itself, where the papers have batch norm, so that padding, batch-mates and the number of
devices change nothing.
"""

from typing import Any

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Key

from seqlab.contracts.batch import Stream
from seqlab.errors import UserError
from seqlab.models.configs.lips import WatchingConfig
from seqlab.models.layers.convolution import centred, halve
from seqlab.models.layers.dropout import Dropout
from seqlab.models.layers.encoder_decoder import read_stream


class Spatiotemporal(nn.Module):
    config: WatchingConfig
    dtype: Any

    @nn.compact
    def __call__(self, clip: Stream, keys: Key[Array, " B"] | None) -> Stream:
        x, mask, seeds = read_stream(clip, keys)
        x = x.astype(self.dtype)
        for index, (channels, frames, pixels) in enumerate(self.config.convolutions()):
            # A convolution over time and space is one over space, of the neighbouring frames side by side.
            taps = jnp.moveaxis(centred(mask[:, None, None])(jnp.moveaxis(x, 1, 3), frames, 1), 3, 1)
            x = nn.Conv(channels, (pixels, pixels), 1 if index else 2, dtype=self.dtype, name=f"layer_{index}")(taps)
            x = nn.LayerNorm(dtype=self.dtype, reduction_axes=(2, 3, 4), name=f"norm_{index}")(_pool(x))
            x = nn.relu(x)
        return Stream(Dropout(self.config.dropout)(x.reshape(*mask.shape, -1), seeds), clip.lengths)


def _pool(x: Array) -> Array:
    height, width = x.shape[2:4]
    if min(height, width) < 2:
        raise UserError(
            "--model.stages halves the picture until nothing is left. Raise --data.height and --data.width."
        )
    return halve(x[:, :, : height - height % 2, : width - width % 2])

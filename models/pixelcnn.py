"""The gated, conditional PixelCNN (van den Oord et al. 2016b).

A vertical stack reads the rows above and a horizontal one the row so far, so there is no blind spot. Beyond the
paper, the vertical stack has residual connections too, without which a deep one starts with no signal.
"""

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from seqlab.contracts.signal import Signal
from seqlab.models.configs.densities import PixelCNNConfig
from seqlab.models.layers.dropout import Dropout, Seeds
from seqlab.models.layers.levels import Conditioned, gate
from seqlab.models.layers.raster import Across, Down, Head, Map, View, place


class Layout(nn.Module):
    """The paper's location-dependent bias s = m(h), here a weighted sum of `waves` × `waves` cosines.

    Convolutions alone cannot tell where they are, so they know neither when a digit is due nor which part comes next.
    """

    waves: int
    height: int

    @nn.compact
    def __call__(self, x: Map, h: Float[Array, "B 1 E"] | None, view: View) -> Map:
        def cosines(places: Array, size: int) -> Array:
            return jnp.cos(jnp.pi * (places[:, None] + 0.5) / size * jnp.arange(self.waves)).astype(x.dtype)

        weights = self.param("weights", nn.initializers.zeros, (self.waves**2 * x.shape[-1],)).astype(x.dtype)
        weights = Conditioned(nn.initializers.zeros)(jnp.tile(weights, (len(x), 1)), h)
        down, across = cosines(view.row_numbers(x), self.height), cosines(jnp.arange(x.shape[2]), x.shape[2])
        return x + jnp.einsum("iu,jv,buvd->bijd", down, across, weights.reshape(len(x), self.waves, self.waves, -1))


class Vertical(nn.Module):
    """Returns each layer's link to the horizontal stack."""

    config: PixelCNNConfig
    height: int

    @nn.compact
    def __call__(self, x: Map, h: Float[Array, "B 1 E"] | None, view: View) -> list[Map]:
        links = []
        for layer, size in enumerate(self.config.kernels):
            both = Down(2 * self.config.width, size // 2 + 1, size)(x, view)
            if self.config.waves and not layer:
                both = Layout(self.config.waves, self.height)(both, h, view)
            links.append(nn.Dense(2 * self.config.width, use_bias=False, dtype=x.dtype)(both))
            if layer < self.config.layers - 1:
                bias = self.param(f"bias_{layer}", nn.initializers.zeros, both.shape[-1:]).astype(x.dtype)
                x = gate(Conditioned()(both + bias, h)) + (x if layer else 0)
        return links


class PixelCNN(nn.Module):
    config: PixelCNNConfig
    signal: Signal

    @nn.compact
    def __call__(self, x: Map, h: Float[Array, "B 1 E"] | None, view: View, seeds: Seeds) -> Array:
        config, channels, vertical = self.config, self.signal.frame[2], Vertical(self.config, self.signal.frame[0])
        links = view.from_above(place(self), lambda x: vertical(x, h, view), x)
        for layer, (size, link) in enumerate(zip(config.kernels, links, strict=True)):
            both = Across(config.width, channels, size // 2, parts=2, first=not layer)(x, view)
            gated = Dropout(config.dropout)(gate(Conditioned()(both + link, h)), seeds)
            x = Across(config.width, channels)(gated, view) + (x if layer else 0)
        return Head(config.head, channels, self.signal.levels)(x, view)

"""The gated, conditional PixelCNN (van den Oord et al. 2016b).

A vertical stack reads the rows above and a horizontal one the row so far, so there is no blind spot. Beyond the
paper, the vertical stack has residual connections too, without which a deep one starts with no signal.
"""

from flax import linen as nn
from jaxtyping import Array, Float

from seqlab.contracts.signal import Signal
from seqlab.models.configs.densities import PixelCNNConfig
from seqlab.models.layers.dropout import Dropout, Seeds
from seqlab.models.layers.levels import Conditioned, gate
from seqlab.models.layers.raster import Across, Down, Head, Map, View, place


class Vertical(nn.Module):
    """Returns each layer's link to the horizontal stack."""

    config: PixelCNNConfig

    @nn.compact
    def __call__(self, x: Map, h: Float[Array, "B 1 E"] | None, view: View) -> list[Map]:
        links = []
        for layer, size in enumerate(self.config.kernels):
            both = Down(2 * self.config.width, size // 2 + 1, size)(x, view)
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
        config, channels, vertical = self.config, self.signal.frame[2], Vertical(self.config)
        links = view.from_above(place(self), lambda x: vertical(x, h, view), x)
        for layer, (size, link) in enumerate(zip(config.kernels, links, strict=True)):
            both = Across(config.width, channels, size // 2, parts=2, first=not layer)(x, view)
            gated = Dropout(config.dropout)(gate(Conditioned()(both + link, h)), seeds)
            x = Across(config.width, channels)(gated, view) + (x if layer else 0)
        return Head(config.head, channels, self.signal.levels)(x, view)

"""Video Pixel Networks (Kalchbrenner et al. 2017).

Each frame is encoded at full resolution, and a convolutional LSTM runs over time. Its output conditions a masked
decoder of the next frame. The paper's baseline has a decoder that sees nothing of the frame that it predicts.
"""

import itertools
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Key

from seqlab.contracts.batch import Source
from seqlab.contracts.density import FREE, Choose, Density, pure, scaled
from seqlab.contracts.signal import Signal
from seqlab.models.configs.densities import VPNConfig
from seqlab.models.layers.dropout import Dropout, Seeds
from seqlab.models.layers.raster import Across, Cache, Head, Map, Masked, View, blank_cache, draw_row, pixel_seeds
from seqlab.models.layers.recurrent import LSTMState, lstm_update, time_first


def multiplicative_unit(h: Map, convolve: Callable[[Map], Float[Array, "B H W 4D"]]) -> Map:
    """g₁ tanh(g₂ h + g₃ u)."""
    *gates, update = jnp.split(convolve(h), 4, axis=-1)
    output, keep, write = map(nn.sigmoid, gates)
    return output * jnp.tanh(keep * h + write * jnp.tanh(update))


class Block(nn.Module):
    """A residual multiplicative block. Given a view, it is masked."""

    channels: int = 1
    dilation: int = 1

    @nn.compact
    def __call__(self, x: Map, view: View | None = None) -> Map:
        width = x.shape[-1] // 2
        h = Across(width, self.channels)(x, view or View())
        for _ in range(2):
            if view:
                h = multiplicative_unit(h, partial(Masked(width, self.channels, 3, parts=4), view=view))
            else:
                h = multiplicative_unit(h, nn.Conv(4 * width, (3, 3), kernel_dilation=self.dilation, dtype=x.dtype))
        return x + Across(2 * width, self.channels)(h, view or View())


class Encoder(nn.Module):
    """The LSTM's output after each frame, and its last state."""

    config: VPNConfig

    @nn.compact
    def __call__(self, frames: Float[Array, "B T H W C"], state: LSTMState) -> tuple[Array, LSTMState]:
        config, units = self.config, self.config.hidden
        x = nn.Conv(2 * config.width, (3, 3), dtype=frames.dtype)(jax.lax.collapse(time_first(frames), 0, 2))
        for dilation in itertools.islice(itertools.cycle((1, 2, 4, 8)), config.encoder_blocks):
            x = Block(dilation=dilation)(x)
        terms = nn.Conv(4 * units, (3, 3), dtype=x.dtype)(x).reshape(-1, len(frames), *x.shape[1:3], 4 * units)
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (3, 3, units, 4 * units)).astype(x.dtype)

        def step(state: LSTMState, term: Map) -> tuple[LSTMState, Map]:
            layout = ("NHWC", "HWIO", "NHWC")
            term += jax.lax.conv_general_dilated(state.hidden, kernel, (1, 1), "SAME", dimension_numbers=layout)
            state = lstm_update(term, state.cell)
            return state, state.hidden

        state, outputs = jax.lax.scan(step, state, terms)
        return time_first(outputs), state


class FrameDecoder(nn.Module):
    config: VPNConfig
    signal: Signal

    @nn.compact
    def __call__(self, pixels: Map, past: Map, view: View, seeds: Seeds) -> Array:
        config, channels = self.config, self.signal.frame[2]
        x = nn.Dense(2 * config.width, dtype=past.dtype)(Dropout(config.dropout)(view.here(past), seeds))
        if not config.baseline:  # g₂ h passes any mask by, so the pixels enter through a plain convolution
            x += Masked(2 * config.width, channels, config.first_kernel, first=True)(pixels, view)
        for _ in range(config.decoder_blocks):
            x = Block()(x) if config.baseline else Block(channels)(x, view)
        return Head(config.head, channels, self.signal.levels)(x, view)


class VPN(Density):
    config: VPNConfig

    def setup(self) -> None:
        self.encoder, self.decoder = Encoder(self.config), FrameDecoder(self.config, self.signal)

    def scores(self, source: Source, values: Array, keys: Key[Array, " B"] | None) -> Array:
        frames, given = scaled(values, self.dtype), self.signal.given
        pasts = self.encoder(frames[:, :-1], self.start(source, len(values)))[0][:, given - 1 :]
        seeds = pixel_seeds(keys, pasts.shape[1:4])
        pixels, past, seeds = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), (frames[:, given:], pasts, seeds))
        scores = self.decoder(pixels, past, View(), seeds)
        return scores.reshape(len(values), -1, *scores.shape[1:])

    def part_size(self) -> int:
        return self.signal.pixels * self.signal.frame[2]

    def start(self, source: Source, count: int) -> LSTMState:
        return LSTMState(*jnp.zeros((2, count, *self.signal.frame[:2], self.config.hidden), self.dtype))

    def draw(
        self, source: Source, state: LSTMState, index: Array, known: Array, choose: Choose
    ) -> tuple[Array, LSTMState]:
        decoder, shape = pure(self.decoder), self.signal.frame
        known = known.reshape(len(known), *shape)

        def network(past: Map, pixels: Map, view: View) -> Array:
            return decoder(pixels, past, view, None)

        def all_at_once() -> Array:
            scores = network(state.hidden, scaled(known, self.dtype), View())
            return choose(scores, jnp.arange(self.part_size()).reshape(shape))

        def next_row(above: Cache, row: tuple[Array, ...]) -> tuple[Cache, Array]:
            past, wanted, start = row
            return draw_row(
                partial(network, past[:, None]), above, wanted, lambda x, at: choose(x, start + at), self.dtype
            )[::-1]

        def row_by_row() -> Array:
            blank = blank_cache(partial(network, state.hidden[:, :1]), scaled(known[:, :1], self.dtype))
            rows = *time_first((state.hidden, known)), jnp.arange(shape[0]) * shape[1] * shape[2]
            return time_first(jax.lax.scan(next_row, blank, rows)[1])

        frame = jax.lax.cond((known == FREE).any(), all_at_once if self.config.baseline else row_by_row, lambda: known)
        return frame.reshape(len(frame), -1), self.encoder(scaled(frame, self.dtype)[:, None], state)[1]

"""Dropout whose mask is a hash of (key, position, layer, feature).

The mask of one position therefore never depends on padding, on batch-mates, or on whether the sequence is read at
once or step by step. The hash is a few integer operations, which fuse into their neighbours; threefry would not.
"""

import zlib

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax.scipy.special import ndtri
from jaxtyping import Array, Float, Int, Key, UInt32

Seeds = UInt32[Array, "..."] | None  # one per feature vector; None switches dropout off

_ODD_STRIDE = 0x9E3779B9


def position_seeds(keys: Key[Array, "*rows"] | None, positions: Int[Array, "*steps"]) -> Seeds:
    """A seed for every key and position, of shape [*rows, *steps]."""
    if keys is None:
        return None
    words = jax.random.key_data(keys).reshape(*keys.shape, *(1,) * positions.ndim, -1)
    return _scramble(words[..., 0] + _scramble(words[..., 1] + positions.astype(jnp.uint32)))


class Dropout(nn.Module):
    rate: float

    def __call__(self, x: Float[Array, "... D"], seeds: Seeds) -> Float[Array, "... D"]:
        if seeds is None or self.rate == 0:
            return x
        kept = _bits(self, seeds, x.shape[-1]) >= jnp.uint32(int(self.rate * 2**32))
        return jnp.where(kept, x / (1 - self.rate), 0)


def normal_noise(layer: nn.Module, seeds: UInt32[Array, "..."], count: int) -> Float[Array, "... count"]:
    """Standard normal, from the same hash."""
    return ndtri(((_bits(layer, seeds, count) >> 9).astype(jnp.float32) + 0.5) / 2**23)


def _bits(layer: nn.Module, seeds: UInt32[Array, "..."], count: int) -> UInt32[Array, "... count"]:
    name = jnp.uint32(zlib.crc32("/".join(layer.path).encode()))
    return _scramble(_scramble(seeds ^ name)[..., None] + jnp.arange(count, dtype=jnp.uint32) * jnp.uint32(_ODD_STRIDE))


def _scramble(x: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    """MurmurHash3's finaliser: each input bit flips each output bit about half the time."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)

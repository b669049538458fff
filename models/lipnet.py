"""LipNet (Assael et al. 2016): spatiotemporal convolutions, bidirectional GRUs, and a CTC label for each frame.

Dropout is of single features, after the last convolution and each GRU, where the paper drops whole channels.
"""

from typing import Any

from flax import linen as nn
from jaxtyping import Array, Key

from seqlab.contracts.batch import Source, Stream
from seqlab.contracts.model import Framewise
from seqlab.models.configs import LipNetConfig
from seqlab.models.layers.ctc import ctc_log_probs
from seqlab.models.layers.dropout import Dropout
from seqlab.models.layers.encoder_decoder import read_stream
from seqlab.models.layers.recurrent import GRU, Bidirectional, time_first
from seqlab.models.layers.spatiotemporal import Spatiotemporal


class LipNet(Framewise):
    config: LipNetConfig
    size: int  # of the vocabulary
    dtype: Any

    @nn.compact
    def encode(self, source: Source, keys: Key[Array, " B"] | None) -> Stream:
        frames = Spatiotemporal(self.config, self.dtype, name="convolutions")(source["lips"], keys)
        x, mask, seeds = time_first(read_stream(frames, keys))
        for index in range(self.config.layers):
            x = Bidirectional(self.config.units, self.dtype, GRU, name=f"layer_{index}")(x, mask)
            x = Dropout(self.config.dropout)(x, seeds)
        return Stream(ctc_log_probs(nn.Dense(self.size, dtype=self.dtype, name="ctc")(time_first(x))), frames.lengths)

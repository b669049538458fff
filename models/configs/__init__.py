"""Each architecture's flags and sizes. Kept apart from the modules so that `--help` need not import JAX."""

from seqlab.models.configs.convolutional import ByteNetConfig, ConvS2SConfig
from seqlab.models.configs.densities import PixelCNNConfig, PixelRNNConfig, VPNConfig, WaveNetConfig
from seqlab.models.configs.lips import LipNetConfig, WLASConfig
from seqlab.models.configs.multimodel import MultiModelConfig
from seqlab.models.configs.recurrent import GNMTConfig, LASConfig, LSTMConfig, MixerRNNConfig, ShowAttendTellConfig
from seqlab.models.configs.transformers import T5Config, TransformerConfig

__all__ = [
    "ByteNetConfig",
    "ConvS2SConfig",
    "GNMTConfig",
    "LASConfig",
    "LSTMConfig",
    "LipNetConfig",
    "MixerRNNConfig",
    "MultiModelConfig",
    "PixelCNNConfig",
    "PixelRNNConfig",
    "ShowAttendTellConfig",
    "T5Config",
    "TransformerConfig",
    "VPNConfig",
    "WLASConfig",
    "WaveNetConfig",
]

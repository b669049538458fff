"""A frozen ResNet (He et al. 2016) with published ImageNet weights, in the layout of timm or of transformers.

Weights are named stem, STAGE.BLOCK.INDEX and STAGE.BLOCK.shortcut. Each batch norm is folded into its convolution.
"""

import re
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float, UInt8

from seqlab.config import published
from seqlab.errors import UserError

_MEAN, _DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
_BLOCK = r"encoder\.stages\.(\d+)\.layers\.(\d+)"
# A convolution's published name, that of its norm, and ours. timm counts stages and convolutions from 1.
_LAYOUTS = [
    (r"conv1", r"bn1", "stem"),
    (r"layer(\d+)\.(\d+)\.conv(\d)", r"layer\1.\2.bn\3", r"\1.\2.\3"),
    (r"layer(\d+)\.(\d+)\.downsample\.0", r"layer\1.\2.downsample.1", r"\1.\2.shortcut"),
    (r"(embedder\.embedder)\.convolution", r"\1.normalization", "stem"),
    (rf"({_BLOCK}\.layer\.(\d))\.convolution", r"\1.normalization", r"\2.\3.\4"),
    (rf"({_BLOCK}\.shortcut)\.convolution", r"\1.normalization", r"\2.\3.shortcut"),
]


def load(name: str) -> dict[str, np.ndarray]:
    facts = published.facts(name)
    plain = re.fullmatch(r"resnet\d+", str(facts.get("architecture"))) or facts.get("model_type") == "resnet"
    if not plain or facts.get("downsample_in_bottleneck") or facts.get("downsample_in_first_stage"):
        raise UserError(f"--data.encoder={name} is not a plain ResNet, such as hf:timm/resnet18.a1_in1k.")
    tensors = {key.removeprefix("resnet."): x for key, x in published.tensors(name).items()}
    weights = {}
    for convolution, norm, ours in _LAYOUTS:
        for match in filter(None, (re.fullmatch(rf"{convolution}\.weight", key) for key in tensors)):
            parts = ("weight", "bias", "running_mean", "running_var")
            gain, bias, mean, variance = (tensors[f"{match.expand(norm)}.{part}"] for part in parts)
            scale = gain / np.sqrt(variance + 1e-5)
            weights[f"{match.expand(ours)}.kernel"] = tensors[match[0]].transpose(2, 3, 1, 0) * scale
            weights[f"{match.expand(ours)}.bias"] = bias - mean * scale
    if "stem.kernel" not in weights:
        raise UserError(f"The weights of {name} are not named as those of a ResNet in timm or transformers.")
    return weights


@jax.jit
def resnet(weights: Mapping[str, Array], pixels: UInt8[Array, "B H W 3"]) -> Float[Array, "B H/32 W/32 D"]:
    def convolve(name: str, x: Array, stride: int) -> Array:
        kernel = weights[f"{name}.kernel"]
        padding, layout = [(len(kernel) // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
        y = jax.lax.conv_general_dilated(x, kernel, (stride, stride), padding, None, None, layout, precision="highest")
        return y + weights[f"{name}.bias"]

    x = nn.relu(convolve("stem", (pixels.astype(jnp.float32) / 255 - _MEAN) / _DEVIATION, 2))
    x = nn.max_pool(x, (3, 3), (2, 2), [(1, 1), (1, 1)])
    blocks = sorted({tuple(map(int, name.split(".")[:2])) for name in weights if not name.startswith("stem")})
    for stage, block in blocks:
        prefix, stride = f"{stage}.{block}", 2 if block == 0 and stage != blocks[0][0] else 1
        names = [f"{prefix}.{index}" for index in range(4) if f"{prefix}.{index}.kernel" in weights]
        strided, y = next(name for name in names if len(weights[f"{name}.kernel"]) == 3), x
        for name in names:
            y = convolve(name, y if name == names[0] else nn.relu(y), stride if name == strided else 1)
        x = nn.relu(y + (convolve(f"{prefix}.shortcut", x, stride) if f"{prefix}.shortcut.kernel" in weights else x))
    return x

"""Published ResNets, against the PyTorch implementation in transformers."""

import re
import shutil

import numpy as np
import pytest

import seqlab
from seqlab import UserError
from seqlab.config import published
from seqlab.models import resnet

pytestmark = pytest.mark.slow

PIXELS = np.random.default_rng(0).integers(256, size=(1, 12, 12, 3), dtype=np.uint8).repeat(9, 1).repeat(9, 2)


@pytest.fixture(scope="module")
def transformers():
    pytest.importorskip("torch")
    return pytest.importorskip("transformers")


def assert_same_features(name, reference):
    import torch

    inputs = (PIXELS / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with torch.no_grad():
        expected = reference.eval()(torch.tensor(inputs).float().permute(0, 3, 1, 2)).last_hidden_state
    assert expected.max() > 1
    np.testing.assert_allclose(resnet.resnet(resnet.load(name), PIXELS), expected.permute(0, 2, 3, 1), atol=1e-3)


def test_resnet_50(transformers):
    assert_same_features("hf:microsoft/resnet-50", transformers.ResNetModel.from_pretrained("microsoft/resnet-50"))


def test_timm_s_resnet_18(transformers):
    import torch

    def rename(key):
        key = re.sub(r"^(conv|bn)1", r"embedder.embedder.\1", key)
        key = re.sub(r"^layer(\d)", lambda m: f"encoder.stages.{int(m[1]) - 1}.layers", key)
        key = re.sub(r"(conv|bn)(\d)", lambda m: f"layer.{int(m[2]) - 1}.{m[1]}", key)
        key = key.replace("downsample.0", "shortcut.conv").replace("downsample.1", "shortcut.bn")
        return key.replace(".conv.", ".convolution.").replace(".bn.", ".normalization.")

    name, sizes = "hf:timm/resnet18.a1_in1k", {"hidden_sizes": [64, 128, 256, 512], "depths": [2] * 4}
    reference = transformers.ResNetModel(transformers.ResNetConfig(layer_type="basic", **sizes))
    reference.load_state_dict({rename(k): torch.tensor(x) for k, x in published.tensors(name).items() if k[:2] != "fc"})
    assert_same_features(name, reference)


def test_a_run_keeps_its_encoder(transformers, pictured, tmp_path):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], layer_type="basic")
    transformers.ResNetModel(config).save_pretrained(tmp_path / "resnet")
    flags = {"data.encoder": tmp_path / "resnet", "train.steps": 50, "metric": "wer"}
    result = seqlab.train({**pictured, **flags, "workdir": tmp_path / "run"})
    shutil.rmtree(tmp_path / "resnet")
    assert seqlab.load(tmp_path / "run").evaluate("valid", method="greedy")["wer"] == result["wer"]
    with pytest.raises(UserError, match="not a plain ResNet"):
        resnet.load("hf:google-t5/t5-small")

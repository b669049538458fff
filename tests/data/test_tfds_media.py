"""Stand-ins with the layout of librispeech and coco_captions, built from features that need no TensorFlow."""

import io

import numpy as np
import pytest
import soundfile
import tensorflow_datasets as tfds
from PIL import Image

from seqlab import UserError
from seqlab.data.pictures import read_picture
from seqlab.data.tasks.captioning import Captioning, CaptioningConfig
from seqlab.data.tasks.speech import Speech, SpeechConfig

SAMPLES = np.arange(-300, 300, dtype=np.int16)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))


class SeqlabSpeech(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {"speech": tfds.features.Tensor(shape=(None,), dtype=np.int16), "text": tfds.features.Text()}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        return {name: self._generate_examples(name) for name in ("train_a", "train_b", "dev_a", "test_a", "test_b")}

    def _generate_examples(self, name):
        yield 0, {"speech": SAMPLES, "text": f'"{name}"'}


class SeqlabCaptions(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {"image": tfds.features.Image(), "captions": tfds.features.Sequence({"text": np.str_})}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        return {name: self._generate_examples(name) for name in ("train", "restval", "val", "test")}

    def _generate_examples(self, name):
        Image.new("RGB", (3, 2), "red").save(file := io.BytesIO(), "PNG")
        yield 0, {"image": io.BytesIO(file.getvalue()), "captions": [{"text": f"In {name}."}, {"text": "Red"}]}


def test_speech(monkeypatch):
    def read(path, split):
        return Speech().read(SpeechConfig(f"tfds:seqlab_speech{path}"), split)

    monkeypatch.setattr(tfds.features.Tensor, "sample_rate", 16000, raising=False)
    assert [example.references for example in read("", "train")] == [('"train_a"',), ('"train_b"',)]
    ((file, references),) = read("#test_b", "test")
    samples, rate = soundfile.read(file, dtype="int16")
    assert (references, samples.tolist(), rate) == (('"test_b"',), SAMPLES.tolist(), 16000)
    for path, message in (("", "2 test sets"), ("#test_c", "has no test_c")):
        with pytest.raises(UserError, match=message):
            read(path, "test")


def test_captions():
    train = Captioning().read(CaptioningConfig("tfds:seqlab_captions"), "train")
    assert [example.references for example in train] == [("in restval", "red"), ("in train", "red")]
    assert read_picture(train[0].source).getpixel((2, 1)) == (255, 0, 0)

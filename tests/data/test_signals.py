import gzip
import io
import lzma
import unicodedata

import numpy as np
import pytest
import soundfile
import tensorflow_datasets as tfds
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from seqlab import UserError
from seqlab.contracts.signal import Signal
from seqlab.data.ragged import Ragged
from seqlab.data.signals import arrays
from seqlab.data.signals.corpus import Pieces, Signals
from seqlab.data.signals.moving_digits import MovingDigits, path
from seqlab.data.signals.sound import SoundFile, from_mu_law, to_mu_law
from seqlab.data.tasks.audio import Audio, AudioConfig
from seqlab.data.tasks.images import Images, ImagesConfig
from seqlab.data.tasks.video import Video, VideoConfig
from tests.clips import save_clip, save_idx

GREYS = np.random.default_rng(0).integers(256, size=(40, 4, 6), dtype=np.uint8)


def images(folder, split="train", signal=None, **flags):
    return Images().signals(ImagesConfig(str(folder), **flags), split, signal)


def everything(signals, frames=1):
    return signals.values(np.arange(len(signals)), frames)


def save(file, pixels):
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(file)


def test_mu_law():
    assert to_mu_law(np.array([-3, -1, -0.5, 0, 0.5, 1])).tolist() == [0, 0, 16, 128, 239, 255]
    assert to_mu_law(from_mu_law(np.arange(256))).tolist() == list(range(256))


def test_a_click_is_loudest_in_the_frame_of_its_own_samples(tmp_path):
    for at in (3 * 80 + 5, 3 * 80 + 75):
        soundfile.write(tmp_path / "click.wav", 0.5 * (np.arange(500) == at), 8000)
        found = SoundFile(8000, 8).features(tmp_path / "click.wav")
        assert (len(found["frames"]), len(found["mels"]), found["mels"].sum(axis=1).argmax()) == (500, 7, 3)


@given(st.lists(st.integers(4, 40), min_size=1, max_size=4), st.integers(3, 9), st.integers(1, 9), st.integers(1, 3))
def test_pieces_score_every_frame_once_with_its_context(lengths, context, stride, hop):
    frames = Ragged(np.concatenate([np.arange(n, dtype=np.uint8) for n in lengths]), np.array(lengths))
    mels = Ragged.of(range(-(-n // hop)) for n in lengths)
    pieces = Pieces(Signals(Signal((), given=3, hop=hop), frames, {"mels": mels}, ""), context, stride)
    source, values, scored, ids = pieces.batch(np.r_[pieces.kept, -1], *pieces.lengths.max(axis=0))
    for example, length in enumerate(lengths):
        own = pieces.examples[ids] == example
        assert values[own][scored[own]].tolist() == list(range(3, length))
    assert (np.nonzero(scored)[1] >= np.minimum(context, values[scored])).all()
    assert np.array_equal(source["mels"].values.repeat(hop, axis=1)[scored], values[scored] // hop)


@pytest.mark.parametrize(
    ("name", "pack"), [("-idx{}-ubyte", bytes), (".idx{}-ubyte.gz", gzip.compress), ("-idx{}-ubyte.xz", lzma.compress)]
)
def test_idx_files(tmp_path, name, pack):
    for part, count in (("train", 40), ("t10k", 3)):
        save_idx(tmp_path / f"{part}-images{name.format(3)}", GREYS[:count], pack)
        save_idx(tmp_path / f"{part}-labels{name.format(1)}", np.arange(count) % 11, pack)
    train = images(tmp_path, condition=("class",))
    assert train.signal == Signal((4, 6, 1), labels=(("class", tuple(map(str, range(11)))),))
    for split, expected in (("train", GREYS[:38]), ("valid", GREYS[38:]), ("test", GREYS[:3])):
        assert np.array_equal(everything(images(tmp_path, split))[:, 0, :, :, 0], expected)
    assert train.conditions["class"].tokens.tolist() == (np.arange(38) % 11).tolist()


@pytest.mark.parametrize(
    ("damage", "message"),
    [(lambda x: x[:-1], "header says"), (gzip.compress, "still compressed"), (lambda x: b"", "not an idx")],
)
def test_a_damaged_idx_file_is_named(tmp_path, damage, message):
    save_idx(tmp_path / "train-images-idx3-ubyte", GREYS, damage)
    with pytest.raises(UserError, match=f"train-images.*{message}"):
        images(tmp_path)


def test_folders_by_class_with_or_without_splits(tmp_path):
    for index, pixels in enumerate(GREYS):
        name = f"{unicodedata.normalize('NFD', 'grün') if index % 2 else 'cat'}/{index}.PNG"
        save(tmp_path / "flat" / name, pixels)
        save(tmp_path / "split" / ("Val", "test", "train", "train")[index // 10] / name, pixels)
    for litter in (".DS_Store", "cat/._0.png", "__MACOSX/cat/0.png", "notes.txt"):
        (file := tmp_path / "flat" / litter).parent.mkdir(parents=True, exist_ok=True)
        file.write_text("no picture")
    for folder, sizes in (("flat", [36, 2, 2]), ("split", [20, 10, 10])):
        parts = [everything(images(tmp_path / folder, split)) for split in ("train", "valid", "test")]
        assert list(map(len, parts)) == sizes
        assert sorted(x.tobytes() for x in np.concatenate(parts)) == sorted(x.tobytes() for x in GREYS)
        assert images(tmp_path / folder, condition=("class",)).signal.names == {"class": ("cat", "grün")}
    save(tmp_path / "split" / "stray.png", GREYS[0])
    with pytest.raises(UserError, match=r"stray\.png is outside"):
        images(tmp_path / "split")


def test_sizes_and_colours(tmp_path):
    for index, pixels in enumerate(GREYS[:6]):
        save(tmp_path / "train" / f"{index}.png", pixels)
    save(tmp_path / "test" / "red.png", np.full((4, 6, 3), (255, 0, 0), np.uint8))
    grey = images(tmp_path).signal
    assert (grey.frame, np.unique(everything(images(tmp_path, "test", grey))).tolist()) == ((4, 6, 1), [76])
    with pytest.raises(UserError, match="have none"):
        images(tmp_path, condition=("class",))
    for name in ("wide", "wider"):
        save(tmp_path / "train" / f"{name}.png", np.full((9, 300, 3), (0, 0, 255), np.uint8))
    with pytest.raises(UserError, match=r"is 300 × 9, where others are 6 × 4.*--data\.size"):
        images(tmp_path)
    assert images(tmp_path, size=5).signal.frame == (5, 5, 3)


def test_binarizing_draws_each_pixel_from_its_grey_level_once():
    pictures = np.tile(np.array([0, 51, 204, 255], np.uint8), (2, 1, 5000, 1))[..., None]
    signals = Signals(Signal((5000, 4, 1), 2), Ragged.even(pictures), {}, "")
    drawn = everything(signals)
    assert (set(np.unique(drawn)), np.array_equal(drawn[0], drawn[1])) == ({0, 255}, True)
    shares = drawn[0, 0, :, :, 0].mean(axis=0) / 255
    assert (shares[[0, 3]].tolist(), shares[1:3]) == ([0, 1], pytest.approx([0.2, 0.8], abs=0.02))


def test_embeddings_lie_beside_their_pictures(tmp_path):
    for index, pixels in enumerate(GREYS[:6]):
        save(tmp_path / f"{index}.png", pixels)
        np.save(tmp_path / f"{index}.npy", pixels[0])
    signals = images(tmp_path, condition=("embedding",))
    assert np.array_equal(signals.conditions["embedding"].tokens, everything(signals)[:, 0, 0, :, 0])
    for index in range(6):
        np.save(tmp_path / f"{index}.npy", np.array([print], object))
    with pytest.raises(UserError, match=r"\.npy as a \.npy array"):
        images(tmp_path, condition=("embedding",))


def test_a_manifest_of_sounds_needs_only_paths(tmp_path):
    for index in range(6):
        soundfile.write(tmp_path / f"{index}.wav", np.zeros(2205), 11025)
    (tmp_path / "plain.csv").write_text("path\n" + "".join(f"{n}.wav\n" for n in range(6)))
    rows = "".join(f"{n}.wav;{'xy'[n % 2]};{'pq'[n // 3]}\r\n" for n in range(6))
    (tmp_path / "full.csv").write_text(f"\ufeffPath;Label;Speaker\r\n{rows}")
    plain = Audio().signals(AudioConfig(str(tmp_path / "plain.csv")), "train", None)
    assert (plain.signal, plain.frames.lengths.tolist()) == (Signal((), rate=11025), [2205] * 4)
    config = AudioConfig(str(tmp_path / "full.csv"), condition=("speaker", "class", "mels"))
    full = Audio().signals(config, "train", None).signal
    assert (full.names, full.rate, full.hop) == ({"class": ("x", "y"), "speaker": ("p", "q")}, 11000, 110)
    (tmp_path / "full.csv").write_text(f"path;label;speaker\n{rows}{rows.replace('x', 'z')}")
    with pytest.raises(UserError, match="or several"):
        Audio().signals(config, "train", None)


def test_clips_keep_every_frame_at_any_rate(tmp_path):
    frames = np.arange(0, 250, 50, dtype=np.uint8)[:, None, None] * np.ones((8, 8), np.uint8)
    for split in ("train", "valid", "test"):
        (tmp_path / split).mkdir()
        save_clip(tmp_path / split / "a.mkv", frames, fps=7)
        first, *rest = map(Image.fromarray, frames)
        first.save(tmp_path / split / "b.gif", save_all=True, append_images=rest, duration=300)
    signals = Video().signals(VideoConfig(str(tmp_path), frames=4, given=2), "train", None)
    assert (signals.signal, signals.frames.lengths.tolist()) == (Signal((8, 8, 1), given=2), [5, 5])
    assert np.abs(everything(signals, 5)[..., 0] - frames.astype(int)).max() <= 2
    with pytest.raises(UserError, match=r"a\.mkv has 5 frames"):
        Video().signals(VideoConfig(str(tmp_path)), "train", None)


@given(st.integers(0, 10**6))
def test_a_digit_moves_at_one_speed_and_turns_at_walls(seed):
    places = path(np.random.default_rng(seed), 40)
    steps, at_wall = np.diff(places, axis=0), (places == 0) | (places == 1)
    assert ((places >= 0) & (places <= 1)).all()
    assert np.linalg.norm(steps[~at_wall[1:].any(axis=1)], axis=1) == pytest.approx(0.1)
    assert np.array_equal(steps[1:] * steps[:-1] < 0, at_wall[1:-1])


def test_moving_digits_are_fixed_and_whole():
    digits = np.full((1, 1, 28, 28, 1), 200, np.uint8)
    clips = MovingDigits(digits, "test", 9, 20, 64).padded(np.array([3, 4, 3, -1]), 20)[0]
    assert np.array_equal(clips[0], clips[2]) and not np.array_equal(clips[0], clips[1]) and not clips[3].any()
    areas = (clips[:3] == 200).sum(axis=(2, 3, 4))
    assert (set(np.unique(clips)), areas.min() >= 28**2, areas.max() <= 2 * 28**2) == ({0, 200}, True, True)
    assert not np.array_equal(clips[0], MovingDigits(digits, "valid", 9, 20, 64).padded(np.array([3]), 20)[0][0])


@pytest.mark.slow
def test_moving_mnist_has_the_published_lower_bound(corpora):
    """Kalchbrenner et al. 2017 give 86.3 nats a frame."""
    signals = Video().signals(VideoConfig(str(corpora("mnist"))), "test", None)
    shares = np.bincount(signals.values(np.arange(1500), 20)[:, 10:].ravel())[1:255] / 15_000
    grey = np.arange(1, 255) / 255
    assert -shares @ (grey * np.log(grey) + (1 - grey) * np.log(1 - grey)) == pytest.approx(86.3, abs=1.5)


def _png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return io.BytesIO(file.getvalue())


class SeqlabPictures(tfds.core.GeneratorBasedBuilder):
    """Labelled like mnist and cifar10, with the 0 and 1 and the validation split of binarized_mnist."""

    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {"image": tfds.features.Image(shape=(4, 6, 1)), "label": tfds.features.ClassLabel(names=["x", "y"])}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        return {name: self._generate_examples(n) for name, n in (("train", 4), ("validation", 2), ("test", 1))}

    def _generate_examples(self, count):
        yield from ((n, {"image": _png(GREYS[n] % 2), "label": n % 2}) for n in range(count))


class SeqlabClips(tfds.core.GeneratorBasedBuilder):
    """Like moving_mnist, whose Video feature needs TensorFlow."""

    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {"image_sequence": tfds.features.Tensor(shape=(3, 4, 6, 1), dtype=np.uint8)}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        return {"test": self._generate_examples()}

    def _generate_examples(self):
        yield 0, {"image_sequence": GREYS[:3, :, :, None]}


def test_tfds(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    train, test = (
        images("tfds:seqlab_pictures", split, condition=("class",) * (split == "train")) for split in ("train", "test")
    )
    assert (len(train), train.signal) == (4, Signal((4, 6, 1), 2, labels=(("class", ("x", "y")),)))
    assert np.array_equal(everything(test)[0, 0, :, :, 0], GREYS[0] % 2 * 255)
    assert np.array_equal(arrays.read_arrays("tfds:seqlab_clips", "test").values[0, ..., 0], GREYS[:3])

import dataclasses

import numpy as np
import pytest

from seqlab import UserError
from seqlab.config.resolve import resolve
from seqlab.data.batching import Batches
from seqlab.data.codec import Codec
from seqlab.data.corpus import Corpus
from seqlab.data.grid import read_alignment
from seqlab.data.tasks.lipreading import LipReading, LipReadingConfig
from seqlab.data.video import TalkingMouth, add_noise, read_pictures, read_soundtrack
from tests.clips import save_clip

MEDIUM = TalkingMouth((16, 8), False, 2.0)
MOUTH = np.random.default_rng(0).integers(30, 220, size=(10, 4, 8)).repeat(4, 1).repeat(4, 2)


def test_a_box_another_frame_rate_or_a_phone_s_rotation_gives_the_same_lips(tmp_path):
    expected = MEDIUM.features(save_clip(tmp_path / "plain.mkv", MOUTH))["lips"]
    assert expected.shape == (10, 8, 16, 1)
    full = save_clip(tmp_path / "full.mkv", np.pad(MOUTH, [(0, 0), (20, 12), (6, 10)]))
    np.testing.assert_array_equal(dataclasses.replace(MEDIUM, box=(6, 20, 32, 16)).features(full)["lips"], expected)
    faster = save_clip(tmp_path / "faster.mkv", MOUTH.repeat(2, 0), fps=50)
    turned = save_clip(tmp_path / "turned.mkv", np.rot90(MOUTH, -1, (1, 2)), rotation=90)
    for path in (faster, turned):
        np.testing.assert_array_equal(MEDIUM.features(path)["lips"], expected)
    assert len(list(read_pictures(save_clip(tmp_path / "slow.mkv", MOUTH, fps=10), ()))) == 25
    with pytest.raises(UserError, match="Give the mouth's box"):
        MEDIUM.features(full)
    with pytest.raises(UserError, match="lies outside"):
        dataclasses.replace(MEDIUM, box=(6, 20, 32, 16)).features(faster)


def test_what_is_not_a_clip_or_an_alignment_is_named(tmp_path):
    (tmp_path / "a.mp4").write_text("not a video")
    (tmp_path / "a.align").write_text("0 10 sil\n\nbin blue\n")
    with pytest.raises(UserError, match=r"a\.mp4 as a video"):
        MEDIUM.features(tmp_path / "a.mp4")
    with pytest.raises(UserError, match="line 3"):
        read_alignment(tmp_path / "a.align")
    with pytest.raises(UserError, match="has no sound"):
        dataclasses.replace(MEDIUM, streams="audio").features(save_clip(tmp_path / "silent.mkv", MOUTH))


def test_a_list_of_other_files_is_not_followed(tmp_path):
    save_clip(tmp_path / "other.mkv", MOUTH)
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.mkv\n")
    with pytest.raises(UserError, match=r"list\.mp4"):
        MEDIUM.features(tmp_path / "list.mp4")


@pytest.mark.parametrize("snr", [0, 10])
def test_noise_has_its_power(snr):
    samples = 0.3 * np.sin(np.arange(100_000))
    noise = add_noise(samples, snr, np.random.default_rng(0)) - samples
    assert noise.var() == pytest.approx(0.3**2 / 2 / 10 ** (snr / 10), rel=0.02)


def test_grid_s_own_files(corpora):
    folder = corpora("grid") / "original"
    (example,) = LipReading().read(LipReadingConfig(str(folder)), "test")
    assert example.references[0] in ("bin blue at f two now", "lay white in r five again")
    found = dataclasses.replace(MEDIUM, box=(110, 190, 100, 50)).features(folder / "s1" / "bbaf2n.mpg")
    assert (len(found["lips"]), found["words"][0].tolist()) == (75, [23.75, 29.5])
    assert len(read_soundtrack(folder / "s1" / "bbaf2n.mpg")) == pytest.approx(48_000, rel=0.02)


@pytest.fixture(scope="module")
def batches(mouthed):
    config, task = (
        resolve({"task": "lipreading", "data.path": mouthed["data.path"], "data.curriculum": 30}, {}),
        LipReading(),
    )
    examples = task.read(config.data, "train")
    codec = Codec.learn(task, config.data, examples)
    return Batches(Corpus(examples, codec, 100), 10_000, 1, 0), codec


@pytest.mark.parametrize(("step", "count"), [(0, 1), (10, 2), (29, 3), (30, 3)])
def test_the_curriculum_grows_and_its_pictures_say_its_words(batches, step, count):
    batch, codec = batches[0][step], batches[1]
    lips, lengths = batch.source["lips"]
    np.testing.assert_array_equal(batch.references[:, 0], batch.target)
    for row in np.flatnonzero(lengths):
        change = lips[row, 3 : lengths[row] : 6] - lips[row, 0 : lengths[row] : 6]
        seen = ["l" if frame[:, :24].mean() > frame[:, 24:].mean() else "r" for frame in change]
        assert (len(seen), codec.target.decode(batch.target[row].tolist()).split()) == (count, seen)


def test_each_stream_is_dropped_a_third_of_the_time_and_never_both(batches):
    sources = [batches[0][step].source for step in range(30, 36)]
    lips, audio = (np.concatenate([source[name].lengths > 0 for source in sources]) for name in ("lips", "audio"))
    assert (lips | audio).all()
    assert [lips.mean(), audio.mean()] == pytest.approx([2 / 3, 2 / 3], abs=0.07)

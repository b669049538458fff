import dataclasses
import os

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from seqlab import UserError
from seqlab.contracts.task import Example, Task
from seqlab.data.audio import LogMel, mel_power
from seqlab.data.batching import Batches
from seqlab.data.codec import Codec
from seqlab.data.corpus import Corpus
from seqlab.data.features import extract
from seqlab.data.inputs import MediaInput
from seqlab.data.vocabulary import Symbols

MEDIUM = LogMel(8000, 20, masks=2, stretch=0.2)
CODEC = Codec(Task(), MediaInput(MEDIUM), Symbols("char", "a"))


def sweep(rate, seconds=1.0):
    return 0.5 * signal.chirp(np.arange(round(rate * seconds)) / rate, 200, seconds, 3000)


def save(path, samples, rate=8000):
    soundfile.write(path, samples, rate)
    return path


def test_mel_power_is_scipy_s_spectrogram_under_triangular_filters():
    samples = np.random.default_rng(0).normal(size=800)
    power = signal.ShortTimeFFT(np.hanning(200), 80, 8000, mfft=512).spectrogram(samples, p0=0, p1=10)
    bins, edges = (2595 * np.log10(1 + hertz / 700) for hertz in (np.arange(257) * 8000 / 512, np.array([20, 3600])))
    edges = np.linspace(*edges, 22)
    filters = np.array([np.interp(bins, edges[band : band + 3], [0, 1, 0]) for band in range(20)])
    np.testing.assert_allclose(mel_power(samples, 8000, 20), (filters @ power).T, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "rate", "channels", "tolerance"),
    [
        ("a.wav", 8000, [1, 1], 0),
        ("a.flac", 8000, [1], 0.002),
        ("a.wav", 8000, [1, 0], 0.002),
        ("a.wav", 44100, [0.3], 0.01),
        ("a.ogg", 22050, [1], 0.2),
        ("a.mp3", 48000, [1, 1], 0.2),
    ],
)
def test_format_rate_channels_and_loudness_hardly_matter(tmp_path, name, rate, channels, tolerance):
    expected = MEDIUM.features(save(tmp_path / "plain.wav", sweep(8000)))["audio"]
    found = MEDIUM.features(save(tmp_path / name, sweep(rate)[:, None] * channels, rate))["audio"]
    assert expected.shape == (100, 20)
    assert np.abs(found - expected).mean() <= tolerance * np.abs(expected).mean()


def test_silence_and_a_single_sample_are_finite(tmp_path):
    for samples in (np.zeros(800), np.ones(1) / 2):
        assert np.abs(MEDIUM.features(save(tmp_path / "a.wav", samples))["audio"]).max() < 1e-4


def test_an_unreadable_or_overlong_file_is_named(tmp_path):
    (tmp_path / "text.wav").write_text("not a sound")
    save(tmp_path / "empty.wav", np.zeros(0))
    save(tmp_path / "long.wav", np.zeros(8000 * 90))
    good = str(save(tmp_path / "good.wav", sweep(8000)))
    for name, message in [("text", "as WAV"), ("empty", "no samples"), ("gone", "No such"), ("long", "81.92 seconds")]:
        with pytest.raises(UserError, match=f"{name}.wav.* {message}"):
            CODEC.encode_inputs([good, str(tmp_path / f"{name}.wav")], keep=True)


def test_kept_features_are_memory_mapped_until_a_file_or_a_setting_changes(tmp_path):
    paths = [str(save(tmp_path / f"{n}.wav", sweep(8000, n / 10))) for n in (3, 5)]
    paths.insert(1, "")
    fresh, kept = (extract(MEDIUM, paths, keep)["audio"] for keep in (False, True))
    assert (fresh.lengths.tolist(), isinstance(fresh.tokens, np.memmap)) == ([30, 0, 50], False)
    np.testing.assert_array_equal(kept.tokens, fresh.tokens)
    assert isinstance(extract(dataclasses.replace(MEDIUM, masks=0), paths, False)["audio"].tokens, np.memmap)
    assert extract(dataclasses.replace(MEDIUM, mels=9), paths, True)["audio"].tokens.shape == (80 + 1, 9)
    os.utime(save(paths[0], sweep(8000, 0.3)[::-1]), (0, 0))
    assert not np.array_equal(extract(MEDIUM, paths, True)["audio"].tokens, kept.tokens)


@given(st.integers(1, 200), st.integers(0, 1000))
def test_augmentation_stays_in_its_room_and_keeps_most_of_the_sound(length, seed):
    room, random = -(-length // 8), np.random.default_rng(seed)
    varied = MEDIUM.augment({"audio": np.ones((length, 20))}, room, 0, random)["audio"]
    assert 0.8 * length - 1 <= len(varied) <= min(8 * room, 1.2 * length + 1)
    assert varied.mean() >= 0.6 * 0.8 - 1e-6
    frames = random.normal(size=(length, 20)).astype(np.float32)
    np.testing.assert_allclose(LogMel(8000, 20).augment({"audio": frames}, room, 0, random)["audio"], frames, atol=1e-6)


def test_a_batch_s_variation_follows_from_its_step_and_not_from_the_device_count(tmp_path):
    examples = [Example(str(save(tmp_path / f"{n}.wav", sweep(8000, n / 10))), ("a",)) for n in (3, 4, 5)]
    corpus = Corpus(examples, CODEC, 100)
    one, again, wider, later = (
        Batches(corpus, 100, 1, 0, rows)[step].source["audio"] for rows, step in ((1, 0), (1, 0), (4, 0), (1, 1))
    )
    np.testing.assert_array_equal(one.values, again.values)
    np.testing.assert_array_equal(one.values, wider.values[:3])
    assert sorted(one.lengths) != sorted(later.lengths) != [30, 40, 50]

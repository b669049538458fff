"""Sound files as log-mel frames, and the variations of them that training sees."""

import contextlib
import functools
import json
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import numpy as np
import soundfile

from seqlab.contracts.batch import MOST_TOKENS
from seqlab.contracts.medium import Features, Medium, Timeline
from seqlab.errors import UserError
from seqlab.files import write_text

FACTS = "audio.json"
FRAMES_PER_SECOND = 100
_FRAMES_PER_POSITION = 8  # about the length of a spoken character
MOST_SECONDS = MOST_TOKENS * _FRAMES_PER_POSITION / FRAMES_PER_SECOND
_WINDOW_SECONDS = 0.025
_WIDEBAND = 16_000
# Resamplers and codecs disagree near the Nyquist frequency and in near silence, so neither is looked at.
_BANDWIDTH, _DYNAMIC_RANGE = 0.9, 1e-7


@contextlib.contextmanager
def open_sound(path: Path) -> Iterator[soundfile.SoundFile]:
    try:
        with path.open("rb") as raw, soundfile.SoundFile(raw) as file:
            yield file
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except soundfile.LibsndfileError as error:
        raise UserError(f"Cannot read {path} as WAV, FLAC, Ogg or MP3: {error.error_string}") from None


def read_sound(path: Path, rate: int, most_seconds: float) -> np.ndarray:
    """The mean of the channels, at `rate` samples a second."""
    from scipy.signal import resample_poly

    with open_sound(path) as file:
        samples = file.read(math.ceil(most_seconds * file.samplerate), "float32", always_2d=True).mean(axis=1)
        own_rate = file.samplerate
    if not len(samples) or not np.isfinite(samples).all():
        raise UserError(f"{path} has {'samples that are not numbers' if len(samples) else 'no samples'}.")
    return resample_poly(samples, rate, own_rate)


def mel_power(samples: np.ndarray, rate: int, mels: int) -> np.ndarray:
    """[frames, mels]: frame f is a Hann window of 25 ms that is centred on f × 10 ms."""
    width = round(_WINDOW_SECONDS * rate)
    starts = np.arange(math.ceil(len(samples) * FRAMES_PER_SECOND / rate)) * rate // FRAMES_PER_SECOND
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(samples, (width // 2, width)), width)[starts]
    size = 1 << (2 * width - 1).bit_length()  # padded, so that the narrow low bands each have several bins
    spectrum = np.fft.rfft(frames * np.hanning(width).astype(np.float32), size)
    return (spectrum.real**2 + spectrum.imag**2) @ _mel_filters(rate, size, mels)


def log_mel(samples: np.ndarray, rate: int, mels: int) -> np.ndarray:
    """Each band less its mean over the clip, which removes the loudness and the colour of the microphone."""
    power = mel_power(samples - samples.mean(), rate, mels)
    logs = np.log(power + max(_DYNAMIC_RANGE * power.max(), 1e-30))
    return (logs - logs.mean(axis=0)) / 3  # a deviation of about 1 for speech


@functools.cache
def _mel_filters(rate: int, size: int, mels: int) -> np.ndarray:
    """[bins, mels]: triangles that are evenly spaced on the mel scale, from 20 Hz."""

    def mel(hertz: np.ndarray) -> np.ndarray:
        return np.log1p(hertz / 700)

    low, high = mel(np.array([20, _BANDWIDTH * rate / 2]))
    edges = np.linspace(low, high, mels + 2)
    distances = np.abs(mel(np.fft.rfftfreq(size, 1 / rate))[:, None] - edges[1:-1]) / (edges[1] - edges[0])
    return np.maximum(0, 1 - distances).astype(np.float32)


def usual_rate(paths: Sequence[Path]) -> int:
    """That of most clips, up to 16 kHz. Bands that are empty in training would be noise to a model later."""
    rates = []
    for path in paths[:: len(paths) // 100 + 1]:
        with open_sound(path) as file:
            rates.append(file.samplerate)
    return min(statistics.median_low(rates), _WIDEBAND)


@dataclass(frozen=True)
class LogMel(Medium):
    suffixes: ClassVar[tuple[str, ...]] = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".sph")
    rates: ClassVar[Mapping[str, int]] = {"audio": _FRAMES_PER_POSITION}
    limit: ClassVar[str] = f"{MOST_SECONDS} seconds"

    sample_rate: int
    mels: int
    masks: int = field(default=0, repr=False)
    stretch: float = field(default=0.0, repr=False)

    def features(self, path: Path) -> Features:
        samples = read_sound(path, self.sample_rate, MOST_SECONDS + 1)
        return {"audio": log_mel(samples, self.sample_rate, self.mels).astype(np.float16)}

    def augment(self, features: Features, room: int, step: int, random: np.random.Generator) -> Features:
        """SpecAugment's masks (Park et al. 2019). Where it warps time, this stretches both time and frequency."""
        frames = features["audio"].astype(np.float32)
        tempo, pitch = 1 + self.stretch * random.uniform(-1, 1, 2) * (1, 0.5)
        length = np.clip(round(len(frames) * tempo), 1, room * _FRAMES_PER_POSITION)
        frames = _interpolate(frames, np.linspace(0, len(frames) - 1, length))
        frames = _interpolate(frames.T, np.minimum(np.arange(self.mels) * pitch, self.mels - 1)).T
        for _ in range(self.masks):
            for view, widest in ((frames.T, self.mels // 5), (frames, min(length // 10, FRAMES_PER_SECOND // 4))):
                width = random.integers(widest + 1)
                view[random.integers(len(view) - width + 1) :][:width] = 0
        return {"audio": frames}

    def show(self, path: Path) -> Timeline:
        frames = self.features(path)["audio"]
        return Timeline(frames.T.astype(np.float32), len(frames) / FRAMES_PER_SECOND)

    def save(self, folder: Path) -> None:
        write_text(folder / FACTS, json.dumps({"sample_rate": self.sample_rate}))


def _interpolate(rows: np.ndarray, places: np.ndarray) -> np.ndarray:
    below = places.astype(int)
    share = (places - below).astype(np.float32)[:, None]
    return (1 - share) * rows[below] + share * rows[np.minimum(below + 1, len(rows) - 1)]

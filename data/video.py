"""Clips of a talking mouth: pictures at 25 a second, and MFCCs of the sound."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import av
import numpy as np
from PIL import Image
from scipy.fft import dct

from seqlab.contracts.medium import Features, Medium, Talk, Timeline
from seqlab.data.audio import FRAMES_PER_SECOND, MOST_SECONDS, log_mel
from seqlab.data.grid import SUFFIXES, find_alignment, read_alignment
from seqlab.errors import UserError
from seqlab.files import write_text

FACTS = "video.json"
PICTURES_PER_SECOND = 25
_SAMPLE_RATE, _MELS, _CEPSTRA = 16_000, 40, 13
_SAMPLES_PER_PICTURE = _SAMPLE_RATE // PICTURES_PER_SECOND
_TRAINING_SNRS = (None, 10, 0)  # in decibels, as in Chung et al. 2017
_SHAPE_TOLERANCE = 1.25
_SHOWN_PICTURES = 6

Box = tuple[int, ...]  # left, top, width and height; or empty for the whole frame


@contextlib.contextmanager
def open_video(path: Path) -> Iterator[Any]:
    # From a file object and with no protocol allowed, so that a playlist cannot make FFmpeg open anything else.
    try:
        with path.open("rb") as raw, av.open(raw, options={"protocol_whitelist": "none"}) as container:
            yield container
    except (OSError, av.FFmpegError) as error:
        raise UserError(f"Cannot read {path} as a video: {error.strerror}.") from None


def video_stream(container: Any, path: Path) -> Any:
    if not container.streams.video:
        raise UserError(f"{path} has no pictures in it.")
    return container.streams.video[0]


def read_pictures(path: Path, box: Box) -> Iterator[Image.Image]:
    """Upright and cropped. Frames are dropped or repeated to make 25 a second."""
    with open_video(path) as container:
        interval, count, start = 1 / float(video_stream(container, path).guessed_rate or PICTURES_PER_SECOND), 0, None
        for index, frame in enumerate(container.decode(video=0)):
            time = index * interval if frame.time is None else frame.time
            start = time if start is None else start
            picture = _cropped(frame.to_image().rotate(frame.rotation, expand=True), box, path)
            while (count + 0.5) / PICTURES_PER_SECOND < time - start + interval:
                yield picture
                count += 1
                if count > (MOST_SECONDS + 1) * PICTURES_PER_SECOND:
                    return
    if not count:
        raise UserError(f"{path} has no pictures in it.")


def _cropped(picture: Image.Image, box: Box, path: Path) -> Image.Image:
    left, top, width, height = box or (0, 0, *picture.size)
    if left + width > picture.width or top + height > picture.height:
        size = f"{picture.width} × {picture.height}"
        raise UserError(f"--data.crop lies outside {path}, which is {size}. If that is the mouth, pass --data.crop=")
    return picture.crop((left, top, left + width, top + height))


def read_soundtrack(path: Path) -> np.ndarray:
    """Mono samples; none if the clip is silent."""
    resampler, parts, count = av.AudioResampler("flt", "mono", _SAMPLE_RATE), [np.zeros(0, np.float32)], 0
    with open_video(path) as container:
        for frame in container.decode(audio=0) if container.streams.audio else ():
            parts += [part.to_ndarray()[0] for part in resampler.resample(frame)]
            count += frame.samples / frame.sample_rate
            if count > MOST_SECONDS + 1:
                break
    return np.concatenate(parts)


def add_noise(samples: np.ndarray, snr: float | None, random: np.random.Generator) -> np.ndarray:
    """White noise, `snr` decibels below the power of these samples."""
    if snr is None or not len(samples):
        return samples
    deviation = np.sqrt(np.mean(samples**2) / 10 ** (snr / 10))
    return samples + deviation * random.standard_normal(len(samples), np.float32)


def mfcc(samples: np.ndarray) -> np.ndarray:
    if not len(samples):
        return np.zeros((0, _CEPSTRA), np.float16)
    return (dct(log_mel(samples, _SAMPLE_RATE, _MELS), norm="ortho")[:, :_CEPSTRA] / 2).astype(np.float16)


@dataclass(frozen=True)
class TalkingMouth(Medium):
    """A stream that is absent has no frames. `samples` and `words` are only there to make variations from."""

    suffixes: ClassVar[tuple[str, ...]] = SUFFIXES
    rates: ClassVar[Mapping[str, int]] = {"lips": 2, "audio": 8, "samples": 2 * _SAMPLES_PER_PICTURE, "words": 2}
    limit: ClassVar[str] = f"{MOST_SECONDS} seconds"

    size: tuple[int, int]  # width and height
    colour: bool
    aspect: float  # of the training clips
    box: Box = ()
    streams: str = "both"
    snr: float | None = None
    mirror: bool = field(default=False, repr=False)
    curriculum: int = field(default=0, repr=False)
    noise_from: int = field(default=0, repr=False)

    def features(self, path: Path) -> Features:
        nothing = np.zeros((0, *self.size[::-1], 3 if self.colour else 1), np.float16)
        lips = nothing if self.streams == "audio" else self._lips(path)
        samples = read_soundtrack(path) if self.streams != "lips" else np.zeros(0, np.float32)
        if self.streams == "audio" and not len(samples):
            raise UserError(f"{path} has no sound, and --data.streams=audio needs it.")
        # The noise follows from the clip's length, so that its place in a list does not matter.
        samples = add_noise(samples, self.snr, np.random.default_rng(len(samples)))
        timed = read_alignment(found) if (found := find_alignment(path)) else []
        words = np.array([(start, end) for start, end, _ in timed], np.float32).reshape(-1, 2)
        return {"lips": lips, "audio": mfcc(samples), "samples": samples.astype(np.float16), "words": words}

    def files(self, path: Path) -> list[Path]:
        return [path, *filter(None, [find_alignment(path)])]

    def excerpt(
        self, features: Features, words: int, step: int, random: np.random.Generator
    ) -> tuple[Features, slice] | None:
        """From single words at first to whole sentences at the end of the curriculum."""
        if step >= self.curriculum:
            return None
        if len(features["words"]) != words:
            raise UserError("--data.curriculum needs an .align file for each clip, with the words of its text.")
        count = 1 + step * words // self.curriculum
        first = int(random.integers(words - count + 1))
        start, end = int(features["words"][first, 0]), int(np.ceil(features["words"][first + count - 1, 1]))
        each = {name: rate // self.rates["lips"] for name, rate in self.rates.items() if name != "words"}
        part = {name: features[name][start * frames : end * frames] for name, frames in each.items()}
        return part, slice(first, first + count)

    def augment(self, features: Features, room: int, step: int, random: np.random.Generator) -> Features:
        """An example with both streams keeps the lips, the sound or both, equally often."""
        lips, audio, samples = features["lips"], features["audio"], features["samples"].astype(np.float32)
        kept, snr = random.integers(3) if len(lips) and len(audio) else 2, _TRAINING_SNRS[random.integers(3)]
        if kept == 0:
            audio = audio[:0]
        elif snr is not None and step >= self.noise_from:
            audio = mfcc(add_noise(samples, snr, random))
        lips = lips[:, :, ::-1].copy() if self.mirror and random.integers(2) else lips
        return {"lips": lips[:0] if kept == 1 else lips, "audio": audio}

    def show(self, path: Path) -> Talk:
        found = self.features(path)
        lips, samples = found["lips"], found["samples"].astype(np.float32)
        film = sound = None
        if len(lips):
            pictures = [np.asarray(p.convert("L").resize(self.size))[::-1] for p in read_pictures(path, self.box)]
            chosen = np.linspace(0, len(lips), 2 * _SHOWN_PICTURES, endpoint=False)[1::2].astype(int)
            film = Timeline(np.hstack([pictures[at] for at in chosen]), len(lips) / PICTURES_PER_SECOND, film=True)
        if len(samples):
            sound = Timeline(log_mel(samples, _SAMPLE_RATE, _MELS).T, len(found["audio"]) / FRAMES_PER_SECOND)
        return Talk(len(lips), film, sound)

    def save(self, folder: Path) -> None:
        write_text(folder / FACTS, json.dumps({"aspect": self.aspect}))

    def _lips(self, path: Path) -> np.ndarray:
        """Less the clip's mean picture, which leaves the movement, and scaled to a deviation of 1."""
        frames = []
        for picture in read_pictures(path, self.box):
            if not 1 / _SHAPE_TOLERANCE < picture.width / picture.height / self.aspect < _SHAPE_TOLERANCE:
                raise UserError(
                    f"{path} is {picture.width} × {picture.height}, and the training clips are {self.aspect:.2g} times "
                    "as wide as high. Give the mouth's box as --data.crop=LEFT,TOP,WIDTH,HEIGHT."
                )
            frames.append(np.atleast_3d(np.asarray(picture.convert("RGB" if self.colour else "L").resize(self.size))))
        moving = np.array(frames, np.float32) - np.mean(frames, axis=0, dtype=np.float32)
        return (moving / max(moving.std(), 1)).astype(np.float16)

"""Sound files as 8-bit mu-law samples, with the log-mel spectrogram that a vocoder is given."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from seqlab.contracts.medium import Features, Medium
from seqlab.contracts.signal import MELS
from seqlab.data.audio import FRAMES_PER_SECOND, LogMel, mel_power, read_sound
from seqlab.errors import UserError

MOST_SECONDS = 600
_MU = 255
_FLOOR = 1e-6  # of a band's power: about the noise that mu-law itself adds to silence


def to_mu_law(samples: np.ndarray) -> np.ndarray:
    squeezed = np.sign(samples) * np.log1p(_MU * np.minimum(np.abs(samples), 1)) / np.log1p(_MU)
    return np.floor(_MU / 2 * (squeezed + 1) + 0.5).astype(np.uint8)


def from_mu_law(codes: np.ndarray) -> np.ndarray:
    squeezed = codes / (_MU / 2) - 1
    return np.sign(squeezed) * np.expm1(np.abs(squeezed) * np.log1p(_MU)) / _MU


@dataclass(frozen=True)
class SoundFile(Medium):
    suffixes: ClassVar[tuple[str, ...]] = LogMel.suffixes
    rates: ClassVar[Mapping[str, int]] = {"frames": 1, MELS: 1}

    rate: int
    mels: int

    def features(self, path: Path) -> Features:
        samples = read_sound(path, self.rate, MOST_SECONDS + 1)
        if len(samples) > MOST_SECONDS * self.rate:
            raise UserError(f"{path} is longer than the limit of {MOST_SECONDS} seconds. Split it.")
        return {"frames": to_mu_law(samples), **({MELS: self._spectrogram(samples)} if self.mels else {})}

    def _spectrogram(self, samples: np.ndarray) -> np.ndarray:
        """Frame f is centred on the middle of the f-th 10 ms. Loudness stays in, as a vocoder has to render it."""
        half = self.rate // FRAMES_PER_SECOND // 2
        power = mel_power(np.pad(samples, (0, half))[half:], self.rate, self.mels)
        return (np.log(power + _FLOOR) / 5 + 1).astype(np.float16)

"""From a corpus or a user's files to `Signals`. With no `signal`, the examples are for training, and decide it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from seqlab.contracts.signal import EMBEDDING, MELS, Signal
from seqlab.data import features
from seqlab.data.audio import FRAMES_PER_SECOND, usual_rate
from seqlab.data.manifest import Entry
from seqlab.data.ragged import Ragged
from seqlab.data.signals.arrays import Arrays, read_arrays
from seqlab.data.signals.corpus import Signals, checksum, encode_labels, name_labels
from seqlab.data.signals.files import checksum_of, labels_of, read_vectors
from seqlab.data.signals.moving_digits import SIDE, MovingDigits
from seqlab.data.signals.pixels import PictureFile, channels_in, fitted_arrays, is_binary, own_size
from seqlab.data.signals.sound import SoundFile
from seqlab.errors import UserError

_TRAINING_CLIPS, _VALIDATION_CLIPS = 10_000, 100


def pixels_from_files(
    kind: type[PictureFile], config: Any, entries: Sequence[Entry], signal: Signal | None, keep: bool
) -> Signals:
    frames = kind.read([entry.path for entry in entries], _size(config, signal), config.size > 0, keep)
    for row in np.flatnonzero(frames.lengths <= config.given).tolist():
        count, given = frames.lengths[row], config.given
        raise UserError(f"{entries[row].path} has {count} frames, so none to predict after --data.given={given}.")
    embeddings = _embeddings(entries, signal) if EMBEDDING in config.condition else {}
    return _pixels(config, frames, labels_of(entries, config.condition), embeddings, checksum_of(entries), signal)


def pixels_from_arrays(config: Any, arrays: Arrays, signal: Signal | None) -> Signals:
    if EMBEDDING in config.condition:
        raise UserError("--data.condition=embedding needs picture files, each with a .npy file beside it.")
    size = _size(config, signal) or own_size(arrays.values.shape[2:4], config.path)
    frames = Ragged.even(fitted_arrays(arrays.values, size, config.size > 0, config.path))
    labels = {"class": arrays.classes} if "class" in config.condition else {}
    return _pixels(config, frames, labels, {}, checksum(arrays.values), signal)


def moving_digits(config: Any, path: str, split: str, signal: Signal | None) -> Signals:
    digits, side = read_arrays(path, split).values, (_size(config, signal) or (SIDE,))[0]
    if max(digits.shape[2:4]) >= SIDE or digits.shape[1] > 1:
        raise UserError(f"--data.path={path}: the pictures that move must be stills of under {SIDE} pixels a side.")
    count = {"train": _TRAINING_CLIPS, "valid": _VALIDATION_CLIPS, "test": config.test_clips}[split]
    signal = signal or Signal(
        (side, side, digits.shape[-1]), config.levels or 2, config.given, greys=config.levels != 256
    )
    clips = MovingDigits(digits, split, count, config.frames, side)
    return Signals(signal, clips, {}, checksum(digits, clips.lengths), endless=True)


def sounds(config: Any, entries: Sequence[Entry], signal: Signal | None, keep: bool) -> Signals:
    labels = labels_of(entries, config.condition)
    if signal is None:
        rate = config.sample_rate or usual_rate([entry.path for entry in entries])
        signal = Signal((), labels=name_labels(labels), rate=rate)
        if MELS in config.condition:  # a frame must be a whole number of samples
            hop = rate // FRAMES_PER_SECOND
            signal = dataclasses.replace(signal, mels=config.mels, hop=hop, rate=hop * FRAMES_PER_SECOND)
    streams = features.extract(SoundFile(signal.rate, signal.mels), [str(entry.path) for entry in entries], keep)
    conditions = encode_labels(signal, labels) | ({MELS: streams[MELS]} if signal.mels else {})
    return Signals(signal, streams["frames"], conditions, checksum_of(entries))


def _size(config: Any, signal: Signal | None) -> tuple[int, ...] | None:
    if signal and config.size and signal.frame[:2] != (config.size,) * 2:
        raise UserError(
            f"--data.size={config.size}, but the model was trained on {signal.frame[1]} × {signal.frame[0]}."
        )
    return signal.frame[:2] if signal else (config.size,) * 2 if config.size else None


def _embeddings(entries: Sequence[Entry], signal: Signal | None) -> dict[str, Ragged]:
    size, vectors = signal.embedding if signal else 0, []
    for entry in entries:
        vectors.append(read_vectors(file := entry.path.with_suffix(".npy"), size))
        count, size = vectors[-1].shape
        if count > 1:
            raise UserError(f"{file} has {count} vectors, where its picture needs one.")
    return {EMBEDDING: Ragged.even(np.array(vectors))}


def _pixels(
    config: Any,
    frames: Ragged,
    labels: Mapping[str, Sequence[str]],
    embeddings: Mapping[str, Ragged],
    digest: str,
    signal: Signal | None,
) -> Signals:
    if signal is None:
        real = frames.tokens[: frames.lengths.sum()]
        levels = config.levels or (2 if is_binary(real) else 256)
        size = embeddings[EMBEDDING].tokens.shape[1] if embeddings else 0
        signal = Signal((*real.shape[1:3], channels_in(real)), levels, config.given, name_labels(labels), size)
        signal = dataclasses.replace(signal, greys=levels == 2 and config.given > 0 and not is_binary(real))
    return Signals(signal, frames, {**encode_labels(signal, labels), **embeddings}, digest)

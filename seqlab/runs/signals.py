"""A trained model of pictures, sound or video: its likelihoods, and its samples as arrays."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from seqlab.config.options import Settings
from seqlab.config.schema import Config
from seqlab.contracts.batch import Source, Stream
from seqlab.contracts.density import FREE
from seqlab.contracts.model import Model
from seqlab.contracts.signal import EMBEDDING, MELS, WHITE
from seqlab.data.signals.corpus import Signals, encode_labels
from seqlab.data.signals.files import checked_vectors, find_all
from seqlab.data.tasks.signal import load_signal
from seqlab.decoding import density
from seqlab.errors import UserError
from seqlab.metrics.scoring import Outputs
from seqlab.runs import Run
from seqlab.training.problem import check_metrics

MOST_EXAMPLES, MOST_VALUES = 100_000, 2**28  # in one call


class SignalRun(Run):
    """An example is an array from 0 to 255: [height, width, channels], [samples] or [frames, height, width, channels].

    `conditions` gives what the model was trained with: "class" and "speaker" by name, and an "embedding", either once
    or for each example; "mels" as [frames, bands]. Labels that are left out are taken in turn.
    """

    def __init__(self, workdir: Path, checkpoint: str, given: Settings) -> None:
        super().__init__(workdir, checkpoint, given)
        self.signal = signal = load_signal(workdir)
        self.model = Model(self._weights["params"], self.config.model.build(signal, self._dtype), self._dtype)
        self._still = bool(signal.frame) and not signal.given

    def examples(self, split: str) -> Signals:
        return self.task.signals(self.config.data, split, self.signal)

    def read(self, inputs: Path, references: Sequence[Path]) -> Signals:
        if references:
            raise UserError(f"--references has no effect with --task={self.config.choices.task}, which scores --input.")
        return self.task.from_files(self.config.data, find_all(inputs, self.task.suffixes()), self.signal, keep=False)

    def outputs(self, examples: Signals, config: Config, **options: Any) -> Outputs:
        check_metrics(config, self.task)
        return {"likelihoods": density.likelihoods(self.model, examples, self.config)}

    def sample(
        self,
        count: int,
        conditions: Mapping[str, Any] | None = None,
        start: np.ndarray | None = None,
        length: int = 0,
        **options: Any,
    ) -> np.ndarray:
        """`count` examples. `start` [count or 1, n, ...] is their first n rows, samples or frames.

        A sound or a clip has `length` samples or frames in all: by default a second, its mels, or --data.frames.
        """
        self.check_count(count)
        signal, source = self.signal, self._source(count, conditions or {})
        usual = source[MELS].values.shape[1] * signal.hop if signal.mels else signal.rate
        length = signal.frame[0] if self._still else length or usual or self.config.flags()["data.frames"]
        shape = (count, length, *signal.frame[self._still :])
        if not 0 < np.prod(shape, dtype=float) <= MOST_VALUES or (signal.mels and length > usual):
            raise UserError(f"Cannot draw {shape}: the limit is {MOST_VALUES:,} values, and the end of any mels.")
        known = np.full(shape, FREE, np.int16)
        start = np.zeros((1, 0, *shape[2:]), int) if start is None else _checked(start, shape[2:], "start")
        if len(start) not in (1, count) or not signal.given <= start.shape[1] <= length:
            raise UserError(
                f"start has the shape {start.shape}. Expected ({count} or 1, {signal.given} to {length}, …)."
            )
        known[:, : start.shape[1]] = start
        config = self._with(options)
        return density.sample(self.model, source, known, config.decode, config.choices.seed)

    def check_count(self, count: int) -> None:
        if not 0 < count <= MOST_EXAMPLES or count * np.prod(self.signal.frame) > MOST_VALUES:
            raise UserError(
                f"Cannot draw {count:,}: the limit is {MOST_EXAMPLES:,} examples or {MOST_VALUES:,} values."
            )

    def probabilities(self, examples: np.ndarray, conditions: Mapping[str, Any] | None = None) -> np.ndarray:
        """The softmax of each value given those before it, on a new last axis. A clip's given frames have none."""
        values = _checked(examples, self.signal.frame[self._still :], "examples")
        source, values = self._source(len(values), conditions or {}), values[:, None] if self._still else values
        found = np.asarray(
            jax.jit(lambda model: jax.nn.softmax(model.call("scores", source, values, None)))(self.model)
        )
        return found[:, 0] if self._still else found

    def labels(self, count: int, conditions: Mapping[str, Any]) -> dict[str, list[str]]:
        """Those of each of `count` examples. A second kind moves on each time that the first is through."""
        labels, turns = {}, np.arange(count)
        for kind, names in self.signal.labels:
            given = [str(name) for name in np.atleast_1d(conditions.get(kind, names))]
            if kind in conditions and len(given) not in (1, count):
                raise UserError(f"Give one {kind}, or one for each of the {count} examples.")
            labels[kind] = [given[turn % len(given)] for turn in (range(count) if kind in conditions else turns)]
            turns = turns if kind in conditions else turns // len(given)
        return labels

    def _source(self, count: int, conditions: Mapping[str, Any]) -> Source:
        sizes = {name: size for name, size in ((EMBEDDING, self.signal.embedding), (MELS, self.signal.mels)) if size}
        for name in conditions.keys() - {*sizes, *self.signal.names}:
            raise UserError(f"{self.workdir} was not trained with --data.condition={name}.")
        labels = encode_labels(self.signal, self.labels(count, conditions))
        arrays: dict[str, Any] = {kind: one.tokens[:, None] for kind, one in labels.items()}
        for name, size in sizes.items():
            if name not in conditions:
                raise UserError(f"{self.workdir} was trained with --data.condition={name}, and needs it here too.")
            vectors = checked_vectors(np.atleast_2d(np.asarray(conditions[name], np.float32)), size, name)
            if name == EMBEDDING and len(vectors) not in (1, count):
                raise UserError(f"Give one embedding, or one for each of the {count} examples.")
            each = vectors[None] if name == MELS else vectors[:, None]
            arrays[name] = np.broadcast_to(each, (count, *each.shape[1:]))
        return {name: Stream._make((x, np.full(count, x.shape[1], np.int32))) for name, x in arrays.items()}


def _checked(values: Any, inner: tuple[int, ...], name: str) -> np.ndarray:
    values = np.asarray(values)
    if values.ndim < 2 or values.shape[2:] != inner:
        raise UserError(
            f"{name} has the shape {values.shape}. Expected (examples, n{''.join(f', {n}' for n in inner)})."
        )
    if values.dtype.kind not in "iu" or not ((values >= 0) & (values <= WHITE)).all():
        raise UserError(f"{name} must hold whole numbers from 0 to {WHITE}.")
    return values.astype(np.uint8)

"""`python -m benchmarks.samplers`: the cached samplers beside a full pass for each value, which the tests keep."""

import time
from functools import partial
from typing import Any

import jax
import numpy as np

from seqlab.config.resolve import resolve
from seqlab.contracts.density import FREE
from seqlab.contracts.model import Model
from seqlab.contracts.signal import Signal
from seqlab.decoding import density
from seqlab.report.console import print_table
from seqlab.training import devices
from tests import full_pass

DIGIT = Signal((28, 28, 1), levels=2)
CASES = {  # the flags, the signal, and the frames in each of 4 samples
    "pixelcnn, 28 × 28": ({"task": "images"}, DIGIT, 1),
    "pixelrnn, 28 × 28": ({"task": "images", "model": "pixelrnn"}, DIGIT, 1),
    "wavenet, 1,000 samples": ({"task": "audio"}, Signal(()), 1000),
    "vpn, a frame of 16 × 16 after 10": ({"task": "video"}, Signal((16, 16, 1), levels=2, given=10), 11),
}


def arguments(flags: dict[str, Any], signal: Signal, frames: int, count: int) -> tuple[Any, ...]:
    """Those of either sampler, for a model with random weights."""
    config = resolve(flags, {})
    dtype = devices.compute_dtype(config.train.precision)
    model = Model.create(config.model.build(signal, dtype), dtype, jax.random.key(0), {})
    known = np.full((count, frames, *signal.frame), FREE, np.int16)
    known[:, : signal.given] = 0
    return model, {}, known, config.decode, 0


def _seconds(sampler: Any, given: tuple[Any, ...]) -> float:
    model, source, known, *rest = given
    nearly_known = np.where(np.arange(known[0].size).reshape(known.shape[1:]) < known[0].size - 1, 0, known)
    sampler(model, source, nearly_known.astype(known.dtype), *rest)  # compiles
    started = time.perf_counter()
    sampler(*given)
    return time.perf_counter() - started


def main() -> None:
    devices.start(1)
    rows = []
    for name, case in CASES.items():
        cached, full = map(partial(_seconds, given=arguments(*case, count=4)), (density.sample, full_pass.sample))
        rows.append([name, 1000 * cached, 1000 * full, full / cached])
    print_table(["model", "cached (ms)", "full pass (ms)", "ratio"], rows)


if __name__ == "__main__":
    main()

"""GIFs that continue the first frames of test clips or of a user's, and a sheet of the same frames."""

import io

import numpy as np

from seqlab.config.commands import SampleArguments
from seqlab.data.signals.pixels import ClipFile, as_picture
from seqlab.errors import UserError
from seqlab.galleries import Files, input_paths, open_pixels, sheet
from seqlab.runs.signals import SignalRun

_MILLISECONDS_A_FRAME = 100


def clips(run: SignalRun, arguments: SampleArguments) -> Files:
    given = run.signal.given
    if arguments.input:
        run.check_count(len(paths := input_paths(run, arguments)) * arguments.count)
        signals = open_pixels(run, ClipFile, paths)
        for row in np.flatnonzero(signals.frames.lengths < given):
            raise UserError(f"{paths[row]} has {signals.frames.lengths[row]} frames, and the model needs {given}.")
        rows = np.arange(len(paths)).repeat(1 if run.signal.greys else arguments.count)  # greys leave nothing to chance
    else:
        run.check_count(arguments.count)
        signals = run.examples("test")
        rows = np.arange(arguments.count) % len(signals)
    drawn = run.sample(len(rows), start=signals.values(rows, given))
    return {"frames.png": sheet(drawn), **{f"{number}.gif": _gif(clip) for number, clip in enumerate(drawn, 1)}}


def _gif(clip: np.ndarray) -> bytes:
    first, *rest = map(as_picture, clip)
    first.save(file := io.BytesIO(), "GIF", save_all=True, append_images=rest, duration=_MILLISECONDS_A_FRAME, loop=0)
    return file.getvalue()

"""WAV files: drawn from nothing, continuing a user's sound, or rebuilt from its spectrogram."""

import io
import re
from typing import Any

import numpy as np
import soundfile

from seqlab.config.commands import SampleArguments
from seqlab.contracts.signal import MELS
from seqlab.data.signals.sound import SoundFile, from_mu_law
from seqlab.errors import UserError
from seqlab.galleries import Files, chosen_labels, input_paths
from seqlab.runs.signals import SignalRun


def sounds(run: SignalRun, arguments: SampleArguments) -> Files:
    signal = run.signal
    files: Files = {}
    if signal.mels and (arguments.seconds or not arguments.input):
        raise UserError(f"{run.workdir} is a vocoder. It needs --input, a sound to rebuild, and takes no --seconds.")
    for path in input_paths(run, arguments) if arguments.input else [None]:
        heard = SoundFile(signal.rate, signal.mels).features(path) if path else {"frames": np.zeros(0, np.uint8)}
        conditions: dict[str, Any] = chosen_labels(arguments)
        if signal.mels:
            drawn = run.sample(arguments.count, {**conditions, MELS: heard[MELS]}, length=len(heard["frames"]))
        else:
            more = max(1, round((arguments.seconds or 1) * signal.rate))
            drawn = run.sample(arguments.count, conditions, heard["frames"][None], len(heard["frames"]) + more)
        for codes, *labels in zip(drawn, *run.labels(arguments.count, conditions).values(), strict=True):
            soundfile.write(file := io.BytesIO(), from_mu_law(codes), signal.rate, "PCM_16", format="WAV")
            words = (re.sub(r"\W+", "_", word)[:40] for word in (*([path.stem] if path else []), *labels))
            files["-".join((str(len(files) + 1), *words)) + ".wav"] = file.getvalue()
    return files

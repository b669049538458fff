"""What a table records of a run. Everything is plain JSON, so reporting needs no model."""

import base64
import dataclasses
import importlib.metadata
import json
import pkgutil
import statistics
import subprocess
import tempfile
import zlib
from pathlib import Path
from typing import Any

import jax

from seqlab import api, machine
from seqlab.config.commands import SampleArguments
from seqlab.experiments.tables.plan import BUILT_IN
from seqlab.metrics import scoring
from seqlab.report.attention import save_attention
from seqlab.report.history import read_history
from seqlab.training.checkpoints import Checkpoints

_EXAMPLES = 4


def costs(folder: Path, seconds: float | None) -> dict[str, Any]:
    """The time of a run that was interrupted is not known."""
    speeds = [row["tokens_per_second"] for row in read_history(folder) if row["split"] == "train"]
    return {
        "parameters": sum(x.size for x in jax.tree.leaves(Checkpoints(folder).weights("last")[1]["params"])),
        "tokens_per_second": statistics.median(speeds) if speeds else None,  # the first rows include compilation
        "minutes": seconds and seconds / 60,
        "hardware": machine.describe(),
        "commit": _commit(),
    }


def score(run: Any, split: str, metrics: list[str]) -> dict[str, Any]:
    """The scores, and the first metric's statistics of each example, from which significance follows."""
    if not metrics:
        return {"scores": {}}
    config = dataclasses.replace(run.config, choices=dataclasses.replace(run.config.choices, metric=tuple(metrics)))
    examples = run.examples(split)
    outputs, references = run.outputs(examples, config), run.references(examples)
    first = scoring.create_metric(metrics[0], config.score)
    return {
        "scores": scoring.score(outputs, references, metrics, config.score),
        "statistics": scoring.statistics(first, outputs[first.reads], references).tolist(),
        "basis": zlib.crc32(json.dumps([metrics[0], len(examples), references]).encode()),
        "sign": 1 if first.higher_is_better else -1,
    }


def examples(run: Any, split: str) -> dict[str, Any]:
    """A few outputs, with pictures of their attention or of samples as base64 PNG."""
    if run.task.output != "text":
        files = pkgutil.resolve_name(run.task.gallery)(run, SampleArguments(count=3))
        return {"texts": [], "pictures": [_encoded(files[name]) for name in files if name.endswith(".png")]}
    every = run.examples(split)
    chosen = every[:: -(-len(every) // _EXAMPLES)]
    found = list(run.search(example.source for example in chosen))
    texts = [
        {
            "source": example.source if run.task.input == "text" else Path(example.source).name,
            "references": list(example.references),
            "outputs": [
                {
                    "text": one.text,
                    "score": one.score,
                    "wer": api.score([one.text], [example.references], {"metric": "wer"})["wer"],
                }
                for one in outputs
            ],
        }
        for example, outputs in zip(chosen, found, strict=True)
    ]
    return {"texts": texts, "pictures": _attention(run, chosen[0].source, found[0][0].text)}


def _attention(run: Any, source: str, output: str) -> list[str]:
    maps = run.attention_maps(source, output) if source else {}
    if "source" not in maps:
        return []
    with tempfile.TemporaryDirectory() as folder:
        save_attention({"source": maps["source"]._replace(weights=maps["source"].weights[-1:])}, Path(folder), "1")
        return [_encoded(path.read_bytes()) for path in sorted(Path(folder).iterdir())]


def _encoded(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _commit() -> str:
    """Or the version, where seqlab is not run from a clone."""
    clone = BUILT_IN.resolve().parent
    if not (clone / ".git").exists():
        return importlib.metadata.version("seqlab")
    command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    return subprocess.run(command, cwd=clone, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()

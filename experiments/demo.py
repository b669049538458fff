"""`make demo`: learn to pronounce English words, then fine-tune on edit distance. Needs no files."""

import os
import sys
from pathlib import Path
from typing import Any

import seqlab
from seqlab.report.console import print_table, say
from seqlab.report.scores import print_comparison

WORDS = ("knightly", "phlegmatically", "quokka", "tokenizer", "backpropagation", "wuthering")
# So few updates would not repay the compiling of more batch shapes.
_BRIEF = {
    "train.steps": 100,
    "train.validate_every": 100,
    "train.checkpoint_every": 100,
    "train.buckets": 2,
    "train.learning_rate": 1e-4,
    "train.average": 0.5,
}
STAGES: dict[str, dict[str, Any]] = {
    "warm start": {"train.schedule": "linear", "train.learning_rate": 5e-3, "train.average": 0.03},
    "fine-tuned": {"loss": "reinforce", "reward": "edit_distance", "loss.samples": 4, **_BRIEF},
    "cross-entropy continued": {"loss": "xent", **_BRIEF},
}


def main(folder: Path, common: dict[str, Any]) -> None:
    """Finished stages in `folder` are kept, so a second call only prints."""
    runs = [folder / name.replace(" ", "-") for name in STAGES]
    for index, (name, settings) in enumerate(STAGES.items()):
        say(f"\n{index + 1}/{len(STAGES)}: {name}")
        start = {"init_from": runs[0]} if index else {"task": "g2p"}
        seqlab.train({**start, **settings, **common, "workdir": runs[index]})
    print("\nOn the test words, at each run's last step (per: phoneme error rate; exact: words wholly right):\n")
    rows = seqlab.compare(runs, {"checkpoint": "last", "decode.method": "greedy"})
    print_comparison([{**row, "run": name} for row, name in zip(rows, STAGES, strict=True)])
    print()
    pronunciations = seqlab.load(runs[1], {"checkpoint": "last"}).decode(WORDS)
    print_table(["word", "pronunciation"], zip(WORDS, pronunciations, strict=True))
    print(f"\nTry your own: echo seqlab | {os.path.relpath(sys.executable)} launch.py decode --workdir={runs[1]}")


if __name__ == "__main__":
    main(Path("runs/demo"), {})

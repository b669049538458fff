"""`make demo`: a short form of the `losses` table, and some pronunciations. Needs no files."""

import os
import sys
from pathlib import Path

import seqlab
from seqlab.report.console import print_table
from seqlab.report.tables import grids

WORDS = ("knightly", "phlegmatically", "quokka", "tokenizer", "backpropagation", "wuthering")
ROWS = ("Warm start", "Cross-entropy", "REINFORCE")


def main(folder: Path, scale: str) -> None:
    """Finished runs in `folder` are kept, so a second call only prints."""
    results = seqlab.table({"name": "losses", "scale": scale, "workdir": folder, "rows": ROWS, "columns": "LSTM"})
    print("Phoneme error rates on the test words, after fine-tuning the first row under each loss:\n")
    print_table(*grids(results)[0])
    print()
    run = folder / "runs" / results["cells"][-1]["runs"][0]
    print_table(["word", "pronunciation"], zip(WORDS, seqlab.load(run).decode(WORDS), strict=True))
    print(f"\nTry your own: echo seqlab | {os.path.relpath(sys.executable)} launch.py decode --workdir={run}")
    print(f"For every loss: seqlab table --name=losses --workdir={folder}")


if __name__ == "__main__":
    main(Path("runs/demo"), "demo")

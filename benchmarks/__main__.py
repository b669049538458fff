"""Runs each side in a process of its own, so that neither holds the other's memory, and prints the ratios."""

import json
import subprocess
import sys
from typing import Any

from absl import app, flags

from benchmarks.workloads import SHAPES, TITLES
from seqlab.report.console import print_table

_SCALE = flags.DEFINE_enum("scale", "cpu", list(SHAPES), "Which sizes to time.")
_WORKLOADS = flags.DEFINE_multi_enum("workload", list(TITLES), list(TITLES), "What to time.")
_REPEATS = flags.DEFINE_integer("repeats", 15, "Timed calls of each workload.", lower_bound=1)
_PEERS = flags.DEFINE_string("peers_python", sys.executable, "A Python that has the peers installed; empty for none.")


def _time(python: str, module: str, name: str) -> dict[str, Any]:
    command = [python, "-m", f"benchmarks.{module}", _SCALE.value, str(_REPEATS.value), name]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])[name]


def main(argv: list[str]) -> None:
    rows = []
    for name in _WORKLOADS.value:
        results = _time(sys.executable, "product", name) | (_time(_PEERS.value, "peers", name) if _PEERS.value else {})
        ours = next(iter(results.values()))["median_ms"]
        rows += [[TITLES[name], who, t["median_ms"], t["median_ms"] / ours, t["first_s"]] for who, t in results.items()]
    print_table(["workload", "tool", "median (ms)", "× seqlab's", "first call (s)"], rows)


if __name__ == "__main__":
    app.run(main)

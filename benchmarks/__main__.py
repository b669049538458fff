"""Runs each tool in a process of its own, so that none holds another's memory, and prints the ratios."""

import json
import subprocess
import sys

from absl import app, flags

from benchmarks.workloads import SHAPES, WORKLOADS
from seqlab.report.console import print_table

_SCALE = flags.DEFINE_enum("scale", "cpu", list(SHAPES), "Which sizes to time.")
_WORKLOADS = flags.DEFINE_multi_enum("workload", list(WORKLOADS), list(WORKLOADS), "What to time.")
_REPEATS = flags.DEFINE_integer("repeats", 15, "Timed calls of each workload.", lower_bound=1)
_PEERS = flags.DEFINE_string("peers_python", sys.executable, "A Python that has the peers installed; empty for none.")


def _time(python: str, module: str, *names: str) -> dict[str, float]:
    command = [python, "-m", f"benchmarks.{module}", _SCALE.value, str(_REPEATS.value), *names]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])


def main(argv: list[str]) -> None:
    rows = []
    for name in _WORKLOADS.value:
        title, peers = WORKLOADS[name]
        results = {"seqlab": _time(sys.executable, "product", name)}
        results |= {peer: _time(_PEERS.value, "peers", name, peer) for peer in peers if _PEERS.value}
        for tool, own in results.items():
            ratio = own["median_ms"] / results["seqlab"]["median_ms"]
            rows.append([title, tool, own["median_ms"], ratio, own["first_s"], own["peak_bytes"] / 1e9])
    print_table(["workload", "tool", "median (ms)", "× seqlab's", "first call (s)", "peak memory (GB)"], rows)


if __name__ == "__main__":
    app.run(main)

"""What this process runs on."""

import os
import platform
import re
from pathlib import Path

import jax


def count_cores() -> int:
    """Those that it may use, which a scheduler or `taskset` can make fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def count_lanes(rows: int, fewest: int) -> int:
    """How many parts of a batch, of at least `fewest` rows, to step through at once in threads.

    The operations of one step are too small for XLA to share among cores.
    """
    return max(1, min(count_cores(), rows // fewest)) if jax.default_backend() == "cpu" else 1


def describe() -> str:
    if jax.default_backend() != "cpu":
        return f"{jax.device_count()} × {jax.devices()[0].device_kind}"
    facts = Path("/proc/cpuinfo")  # Python does not know a processor's name on Linux
    named = re.findall(r"^model name\s*: (.+)", facts.read_text(), re.MULTILINE) if facts.exists() else []
    return f"{count_cores()} core{'s' * (count_cores() > 1)} of {named[0] if named else platform.machine()}"

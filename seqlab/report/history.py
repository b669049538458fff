"""Reads a run's metrics.jsonl."""

import json
from pathlib import Path
from typing import Any

METRICS_FILE = "metrics.jsonl"


def read_history(workdir: Path) -> list[dict[str, Any]]:
    path = workdir / METRICS_FILE
    # What follows the last newline is a row that a kill cut short.
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []

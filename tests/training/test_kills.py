"""kill -9, at moments that a seed picks."""

import multiprocessing
import random
import signal
import time

import pytest

from seqlab import train
from seqlab.report.history import read_history
from tests.training.test_runs import everything

KILLS, STEPS = 20, 420


def rows(workdir):
    return [{name: x for name, x in row.items() if name != "tokens_per_second"} for row in read_history(workdir)]


@pytest.mark.slow
def test_twenty_kills_change_nothing(toy, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    # Each run is forked from a process that has imported everything, and has not started JAX.
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["seqlab.training.session", "seqlab.training.text"])
    often = {"train.log_every": 1, "train.checkpoint_every": 7, "train.validate_every": 70, "train.patience": 0}
    settings = {**toy, **often, "model": "lstm", "train.steps": STEPS}
    whole, killed, generator = tmp_path / "whole", tmp_path / "killed", random.Random(0)

    def start(workdir):
        process = processes.Process(target=train, args=({**settings, "workdir": workdir},), daemon=True)
        process.start()
        return process

    def drafts():
        return set(killed.glob("checkpoints/*tmp*"))

    def wait(process, until):
        while not until():
            assert process.is_alive()
            time.sleep(0.002)

    reference, during_a_save = start(whole), 0
    reference.join()
    for kill, step in enumerate(sorted(generator.sample(range(STEPS - 60), KILLS))):
        process, old = start(killed), drafts()
        if kill % 5 == 0:  # as it starts
            time.sleep(generator.uniform(0, 2))
        else:
            step = max(step, len(read_history(killed)) + 1)
            wait(process, lambda: len(read_history(killed)) >= step)  # noqa: B023
            if kill % 2:
                wait(process, lambda: drafts() - old)  # noqa: B023
            time.sleep(generator.uniform(0, 0.03))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        during_a_save += bool(drafts() - old)
    last = start(killed)
    last.join()
    assert (reference.exitcode, last.exitcode) == (0, 0) and during_a_save >= 3
    assert [row["step"] for row in rows(killed) if row["split"] == "train"] == list(range(1, STEPS + 1))
    assert rows(killed) == rows(whole) and everything(killed) == everything(whole)

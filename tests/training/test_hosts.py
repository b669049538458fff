"""Two real processes on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

import seqlab
from seqlab import UserError
from seqlab.config.commands import TrainArguments
from seqlab.report.history import read_history
from seqlab.training.checkpoints import Checkpoints
from seqlab.training.hosts import cluster
from tests.tiny import assert_close, flat


def test_a_cluster_is_named_by_flags_or_found():
    def found(environment, **flags):
        return cluster(TrainArguments(**flags), environment)

    srun, pod = {"SLURM_STEP_NUM_TASKS": "4"}, {"TPU_WORKER_HOSTNAMES": "a,b"}
    assert [found({}), found({"SLURM_NTASKS": "4"}), found(srun, hosts=1)] == [None] * 3
    assert [found(srun), found(pod), found({}, coordinator="auto")] == [{}] * 3
    assert found(srun, coordinator="n:1", hosts=3, host=2) == {
        "coordinator_address": "n:1",
        "num_processes": 3,
        "process_id": 2,
    }
    for flags in ({"hosts": 2}, {"coordinator": "n", "hosts": 2}, {"coordinator": "n:1", "hosts": 2, "host": 2}):
        with pytest.raises(UserError, match="--coordinator=HOST:PORT"):
            found({}, **flags)


@pytest.fixture
def launch():
    """Starts two hosts with two devices each. The second may get other flags."""
    started = []

    def start(flags, second=None):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            flags = {**flags, "devices": 2, "hosts": 2, "coordinator": f"127.0.0.1:{probe.getsockname()[1]}"}
        environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
        for own in ({**flags, "host": 0}, {**flags, "host": 1, **(second or {})}):
            words = [Path(__file__).parents[2] / "launch.py", "train", *(f"--{name}={x}" for name, x in own.items())]
            started.append(
                subprocess.Popen([sys.executable, *words], env=environment, stderr=subprocess.PIPE, text=True)
            )
        return started[-2:]

    yield start
    for process in started:
        process.kill()


def finish(processes):
    errors = [process.communicate(timeout=600)[1] for process in processes]
    return [process.returncode for process in processes], errors


def weights(workdir, step):
    return flat(Checkpoints(workdir).restore_weights(step))


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("loss", ["xent", "reinforce", "bso"])
def test_two_hosts_make_the_same_updates_as_one_device(launch, trained, tmp_path, loss):
    """Plain SGD, so that the weights differ as the gradients do."""
    flags = {"init_from": trained, "loss": loss, "train.precision": "float64", "train.optimizer": "sgd"}
    flags |= {"train.learning_rate": 0.1, "train.batch_tokens": 35, "train.steps": 3, "train.log_every": 1}
    one, many = tmp_path / "one", tmp_path / "many"
    seqlab.train({**flags, "devices": 1, "workdir": one})
    codes, errors = finish(launch({**flags, "workdir": many}))
    assert codes == [0, 0], errors
    assert_close(weights(many, 3) - weights(many, 0), weights(one, 3) - weights(one, 0))
    assert [row["step"] for row in read_history(many)] == [row["step"] for row in read_history(one)]


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
def test_a_signal_to_either_host_saves_and_runs_move_between_hosts(launch, spoken, tmp_path):
    """On speech, so that each host also varies its own rows as one would."""
    flags = {**spoken, "train.precision": "float64", "train.optimizer": "sgd", "train.log_every": 1}
    flags |= {"train.validate_every": 10_000, "train.checkpoint_every": 10_000}
    one, moved = tmp_path / "one", tmp_path / "moved"
    seqlab.train({**flags, "train.steps": 2, "workdir": moved})
    shutil.copytree(moved, one)
    processes = launch({**flags, "train.steps": 10_000, "workdir": moved})
    while read_history(moved)[-1]["step"] < 4 and all(process.poll() is None for process in processes):
        time.sleep(0.05)
    processes[1].send_signal(signal.SIGTERM)
    assert "Interrupted, and saved" in finish(processes)[1][0]
    last = Checkpoints(moved).steps()[-1] + 2
    for workdir in (one, moved):
        seqlab.train({**flags, "train.steps": last, "workdir": workdir})
    assert_close(weights(moved, last), weights(one, last), 1e-8)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("second", "message"), [({"seed": 1}, "differ in --seed"), ({"data.source": "c"}, "On host 1")]
)
def test_a_mistake_on_one_host_stops_both(launch, toy, tmp_path, second, message):
    codes, errors = finish(launch({**toy, "model": "lstm", "workdir": tmp_path}, second))
    assert codes == [1, 1] and all(message in error for error in errors), errors
    assert not list(tmp_path.iterdir())

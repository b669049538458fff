"""Starts or resumes a run in its folder, and keeps that folder safe while it trains."""

import contextlib
import dataclasses
import signal
import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import filelock

from seqlab.config import saved
from seqlab.config.commands import TrainArguments
from seqlab.config.schema import Config
from seqlab.errors import UserError, advising_on_memory
from seqlab.report.console import STDERR, say
from seqlab.report.history import METRICS_FILE
from seqlab.training import devices, hosts
from seqlab.training.checkpoints import CHECKPOINT_FOLDER, Checkpoints, Progress
from seqlab.training.logs import Logs
from seqlab.training.loop import Loop, is_finished
from seqlab.training.setup import Setup, prepare
from seqlab.training.step import TrainState

_LOCK_FILE = ".lock"


@advising_on_memory("Raise --train.accumulate, or lower --train.batch_tokens or the model's size.")
def train(config: Config, workdir: Path, arguments: TrainArguments) -> dict[str, Any]:
    """Trains to the end and says how far it got. After Ctrl-C or SIGTERM it saves, then lets the signal through."""
    was_run = saved.is_run(workdir)
    if not was_run:
        _require_unused(workdir)
    found, prepared = devices.start(arguments.devices, partial(hosts.join, arguments)), list[Setup]()
    STDERR.quiet = not hosts.leads()
    hosts.together(lambda: prepared.append(prepare(config, workdir, found)))
    (setup,) = prepared
    _require_agreement({**config.flags(), "data.path": setup.fingerprint, "devices": len(found)})
    with contextlib.ExitStack() as held:

        def claim() -> None:
            held.enter_context(_locked(workdir))
            if saved.is_run(workdir) and not was_run:
                raise UserError(f"Another process has just started a run in {workdir}.")

        hosts.together(claim, leader_only=True)
        progress = _continue(setup, workdir)
    if progress.step < config.train.steps and is_finished(config.train, progress):
        say(f"Stopped early: no new best in {progress.validations_since_best} validations (--train.patience).")
    metric = config.choices.metric[0]
    return {"step": progress.step, "loss": progress.loss, "best_step": progress.best_step, metric: progress.best_score}


def _continue(setup: Setup, workdir: Path) -> Progress:
    config, checkpoints = setup.config, Checkpoints(workdir)
    state = None

    def begin() -> tuple[dict[str, Any], int | None, bool]:
        nonlocal state
        last = max(checkpoints.steps(), default=None)
        progress = Progress(setup.fingerprint) if last is None else checkpoints.last_progress()
        if progress.data_fingerprint != setup.fingerprint:
            raise UserError(
                f"The training data is not what {workdir} was started on. Use --init_from and a new --workdir."
            )
        if last == progress.step and is_finished(config.train, progress):
            return dataclasses.asdict(progress), last, True
        if last is None:
            setup.problems.save(workdir)
        else:
            state, progress = checkpoints.resume(like=fresh())
            say(f"Resuming from step {(last := progress.step)}.")
        saved.write(workdir, config)  # last, because it is what makes the folder a run
        return dataclasses.asdict(progress), last, False

    def fresh() -> TrainState:
        return setup.first.learner.initial_state(setup.first.batches[0])

    facts, last, finished = hosts.together(begin, leader_only=True)
    progress = Progress(**facts)
    if finished:
        say(f"{workdir} has already finished, at step {progress.step}.")
        return progress
    logs = Logs(workdir, last, config.train.steps) if hosts.leads() else contextlib.nullcontext()
    with _deferred_signals() as interrupted, logs as kept:
        Loop(setup, hosts.from_leader(state or fresh()), progress, checkpoints, kept).run(interrupted)
        if not is_finished(config.train, progress):
            say(f"Interrupted, and saved at step {progress.step}. The same command resumes.")
    return progress


def _require_agreement(own: dict[str, Any]) -> None:
    """The data is compared by its content, so it may lie in different places."""
    first, *others = hosts.gather(own)
    for index, other in enumerate(others, 1):
        for name in (name for name in first if first[name] != other.get(name)):
            raise UserError(f"Host {index} and host 0 differ in --{name}. Give every host the same flags and data.")


def _require_unused(workdir: Path) -> None:
    if workdir.exists() and not workdir.is_dir():
        raise UserError(f"--workdir={workdir} is a file.")
    # Other files may stay, such as a job's log. These would be taken for the run's own, or overwritten.
    for name in (CHECKPOINT_FOLDER, METRICS_FILE):
        if (workdir / name).exists():
            raise UserError(f"--workdir={workdir} has {name} but no {saved.FILE_NAME}. Choose another folder.")


@contextlib.contextmanager
def _locked(workdir: Path) -> Iterator[None]:
    workdir.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(workdir / _LOCK_FILE).acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(f"Another process is training in {workdir}.") from None
    with held:
        yield


@contextlib.contextmanager
def _deferred_signals() -> Iterator[threading.Event]:
    """Holds the first Ctrl-C or SIGTERM back until the block ends. A second one acts at once."""
    interrupted, caught = threading.Event(), []
    # Only the main thread may handle signals.
    kinds = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

    def restore() -> None:
        for kind, handler in previous.items():
            signal.signal(kind, handler)

    def hold(kind: int, frame: object) -> None:
        caught.append(kind)
        interrupted.set()
        restore()

    previous = {kind: signal.signal(kind, hold) for kind in kinds if signal.getsignal(kind) != signal.SIG_IGN}
    try:
        yield interrupted
    finally:
        restore()
    if caught:
        signal.raise_signal(caught[0])

"""Starts or resumes a run in its folder, and keeps that folder safe while it trains."""

import contextlib
import dataclasses
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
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
from seqlab.training import devices, hosts, loop
from seqlab.training.checkpoints import CHECKPOINT_FOLDER, Checkpoints, Progress
from seqlab.training.logs import Logs
from seqlab.training.problem import Fingerprints
from seqlab.training.setup import Setup, prepare
from seqlab.training.step import TrainState
from seqlab.training.trainee import Trainee, is_finished

_LOCK_FILE = ".lock"


@advising_on_memory("Raise --train.accumulate, or lower --train.batch_tokens or the model's size.")
def train(runs: Mapping[Path, Config], arguments: TrainArguments) -> list[dict[str, Any]]:
    """Trains to the end and says how far each got. After Ctrl-C or SIGTERM it saves, then lets the signal through.

    The runs differ only in their seed.
    """
    new = [workdir for workdir in runs if not saved.is_run(workdir)]
    for workdir in new:
        _require_unused(workdir)
    found, setups = devices.start(arguments.devices, partial(hosts.join, arguments)), dict[Path, Setup]()
    STDERR.quiet = not hosts.leads()
    if len(runs) > 1 and hosts.share()[1] > 1:
        raise UserError("--seeds trains on one host. Give each host its own seeds, with --hosts=1.")

    def prepare_all() -> None:
        for workdir in sorted(runs, key=new.__contains__):  # one that has begun decides the vocabulary
            setups[workdir] = prepare(runs[workdir], workdir, found, next(iter(setups.values()), None))

    hosts.together(prepare_all)
    first = next(iter(setups.values()))
    _require_agreement({**first.config.flags(), "data.path": first.fingerprints.training, "devices": len(found)})
    with contextlib.ExitStack() as held:
        for workdir in runs:
            hosts.together(partial(_claim, workdir, workdir in new, held), leader_only=True)
        progress = _continue(setups, held)
    return [_result(config, progress[workdir]) for workdir, config in runs.items()]


def _claim(workdir: Path, is_new: bool, held: contextlib.ExitStack) -> None:
    held.enter_context(_locked(workdir))
    if is_new and saved.is_run(workdir):
        raise UserError(f"Another process has just started a run in {workdir}.")


def _continue(setups: Mapping[Path, Setup], held: contextlib.ExitStack) -> dict[Path, Progress]:
    # The logs are closed before a signal is let through, which ends the process at once.
    progress, trainees, opened = {}, list[Trainee](), held.enter_context(contextlib.ExitStack())
    for workdir, setup in setups.items():
        train, restored = setup.config.train, list[TrainState]()
        facts, resumed = hosts.together(partial(_begin, setup, workdir, restored.append), leader_only=True)
        progress[workdir] = own = Progress(**facts)
        if resumed and is_finished(train, own):
            say(f"{workdir} has already finished, at step {own.step}.")
            continue
        label, logs = f"{workdir.name} " * (len(setups) > 1), None
        if hosts.leads():
            logs = opened.enter_context(Logs(workdir, own.step if resumed else None, train.steps, label, not trainees))
        state = hosts.from_leader(restored.pop() if restored else _fresh(setup))
        trainees.append(Trainee(setup, state, own, Checkpoints(workdir), logs))
    with _deferred_signals() as interrupted, opened:
        loop.run(trainees, interrupted)
        if steps := [trainee.progress.step for trainee in trainees if not trainee.finished]:
            say(f"Interrupted, and saved at step {min(steps)}. The same command resumes.")
    return progress


def _begin(setup: Setup, workdir: Path, keep: Callable[[TrainState], None]) -> tuple[dict[str, Any], bool]:
    """The progress, and whether it is that of a checkpoint, whose state goes to `keep`."""
    checkpoints, progress = Checkpoints(workdir), Progress(*setup.fingerprints)
    if resumed := bool(checkpoints.steps()):
        _require_same_data(checkpoints.last_progress(), setup.fingerprints, workdir)
        state, progress = checkpoints.resume(like=_fresh(setup))
        if is_finished(setup.config.train, progress):
            return dataclasses.asdict(progress), True
        keep(state)
        say(f"Resuming from step {progress.step}.")
        progress.validation_fingerprint = setup.fingerprints.validation
    else:
        setup.problems.save(workdir)
    saved.write(workdir, setup.config)  # last, because it is what makes the folder a run
    return dataclasses.asdict(progress), resumed


def _fresh(setup: Setup) -> TrainState:
    return setup.first.learner.initial_state(setup.first.batches[0])


def _result(config: Config, progress: Progress) -> dict[str, Any]:
    if progress.step < config.train.steps and is_finished(config.train, progress):
        say(f"Stopped early: no new best in {progress.validations_since_best} validations (--train.patience).")
    metric = config.choices.metric[0]
    return {"step": progress.step, "loss": progress.loss, "best_step": progress.best_step, metric: progress.best_score}


def _require_same_data(progress: Progress, now: Fingerprints, workdir: Path) -> None:
    """Scores on other validation data could not be compared with the best so far."""
    before = progress.data_fingerprint, progress.validation_fingerprint
    for kind, old, new in zip(now._fields, before, now, strict=True):
        if old not in (new, None):
            raise UserError(
                f"The {kind} data is not what {workdir} was started on. Use --init_from and a new --workdir."
            )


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

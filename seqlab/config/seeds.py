"""The runs that one call of `train` works on: that in --workdir, or one for each of --seeds inside it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from seqlab.config import saved
from seqlab.config.options import Settings, options_of, spell
from seqlab.config.resolve import for_new_run, for_resumed_run
from seqlab.config.schema import Choices, Config
from seqlab.errors import UserError


def for_seeds(seeds: Sequence[str], given: Settings, template: Settings, workdir: Path) -> dict[Path, Config]:
    if not seeds:
        if not saved.is_run(workdir) and any(seed_runs(workdir)):
            raise UserError(f"{workdir} holds a run for each of several seeds. Name them with --seeds.")
        return {workdir: _resolve(given, template, workdir)}
    if "seed" in given:
        raise UserError("--seed has no effect with --seeds.")
    if saved.is_run(workdir):
        raise UserError(f"--seeds makes a folder for each run, and --workdir={workdir} is a run already.")
    folders = {workdir / f"seed-{seed}": seed for seed in map(options_of(Choices)["seed"].parse, seeds)}
    runs = {folder: _resolve({**given, "seed": seed}, template, folder) for folder, seed in folders.items()}
    (first, usual), *others = ((folder, config.flags()) for folder, config in runs.items())
    for folder, flags in others:
        for name in (name for name in usual if name != "seed" and usual[name] != flags.get(name)):
            raise UserError(
                f"Seeds train together only with the same flags, and --{name} is {spell(usual[name])} "
                f"for {first} but {spell(flags.get(name))} for {folder}."
            )
    return runs


def seed_runs(workdir: Path) -> Iterator[Path]:
    return filter(saved.is_run, sorted(workdir.glob("seed-*")))


def _resolve(given: Settings, template: Settings, workdir: Path) -> Config:
    return for_resumed_run(given, template, workdir) if saved.is_run(workdir) else for_new_run(given, template)

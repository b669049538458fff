"""The parts of --task=multitask. Each is a table in a TOML file, whose keys are that task's own flags."""

import dataclasses
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from seqlab import registry
from seqlab.config.options import Settings, options_of, spell
from seqlab.config.resolve import component, matches, resolve
from seqlab.config.schema import Config, DecodeConfig, ScoreConfig
from seqlab.errors import UserError, did_you_mean

FOR_EACH_PART = ("metric", "decode.", "score.")  # where a trained mix is given them
_OWN = ("task", "metric", "reward", "data.", "decode.", "score.", "train.batch_tokens")
_SHARED = ("data.vocab", "data.source_vocab", "data.vocab_size")
_MOST_WEIGHT = 1000


class Part(NamedTuple):
    name: str
    command: str  # several parts may share one, as those that write English do
    weight: int  # its updates in each round
    settings: Settings  # all its own flags, resolved

    def config(self, whole: Config, given: Settings | None = None, alone: bool = False) -> Config:
        """The model, the loss and the optimiser are those of the whole, and so is any search flag that was changed.

        A flag that is `given` may have no effect on this part, unless it is used `alone`.
        """
        usual = options_of(DecodeConfig, "decode.") | options_of(ScoreConfig, "score.")
        changed = {name: x for name, x in whole.flags().items() if name in usual and x != usual[name].default}
        changed |= (asked := {name: x for name, x in (given or {}).items() if matches(name, FOR_EACH_PART)})
        # The user has vouched for any import path among them.
        checked = {name: x for name, x in changed.items() if name in registry.BY_FLAG or (alone and name in asked)}
        own = resolve({**_architecture(whole), **checked}, {**self.settings, **changed})
        choices = dataclasses.replace(own.choices, loss=whole.choices.loss, seed=whole.choices.seed)
        train = dataclasses.replace(whole.train, batch_tokens=own.train.batch_tokens)
        return dataclasses.replace(own, choices=choices, model=whole.model, loss=whole.loss, train=train)


def read_mix(whole: Config) -> list[Part]:
    """Those that --data.parts chooses."""
    if not whole.data.path:
        raise UserError("--data.path is missing: name a TOML file with a table of flags for each part.")
    path, wanted = Path(whole.data.path), whole.flags()["data.parts"]
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path} as TOML: {getattr(error, 'strerror', None) or error}.") from None
    for name in [name for name in wanted if name not in tables] or ["any part"] * (not tables):
        raise UserError(f"{path} does not have {name}.{did_you_mean(name, tables)}")
    parts = []
    for name in (name for name in tables if name in wanted or not wanted):
        try:
            parts.append(_part(name, tables[name], path.parent, whole))
        except UserError as error:
            raise UserError(f"{path}, [{name}]: {error}") from None
    return parts


def _part(name: str, table: Any, folder: Path, whole: Config) -> Part:
    if not isinstance(table, dict) or "task" not in table:
        raise UserError('each part is a table that names its task, as in task = "translation".')
    flags = dict(_flattened(table))
    command, weight = flags.pop("to", name), flags.pop("weight", 1)
    if not all(isinstance(word, str) and re.fullmatch(r"[a-z0-9_-]+", word) for word in (name, command)):
        raise UserError("a part's name and its `to` may have lower-case letters, digits, _ and -.")
    if type(weight) is not int or not 1 <= weight <= _MOST_WEIGHT:
        raise UserError(f"weight is its number of updates in each round, a whole number from 1 to {_MOST_WEIGHT}.")
    for flag, value in flags.items():
        if not matches(flag, _OWN) or flag in _SHARED:
            raise UserError(f"{flag} cannot be set for one part. These can: to, weight, {', '.join(_OWN)}")
        # A run names this file, and a run must not be able to make seqlab import code.
        if flag in registry.BY_FLAG and registry.is_import_path(str(value)):
            raise UserError(f"{flag} = {value!r} is an import path, which a mix may not hold.")
    if component("task", str(flags["task"])).output != "text":
        raise UserError(f"task = {flags['task']!r} does not write text, so it cannot be mixed.")
    if isinstance(where := flags.get("data.path"), str) and where and not where.startswith("tfds:"):
        flags["data.path"] = str(folder / Path(where).expanduser())
    resolved = resolve({**_architecture(whole), **flags}, {}).flags()
    resolved |= {} if "train.batch_tokens" in flags else {"train.batch_tokens": _batch_tokens(resolved, whole)}
    return Part(name, command, weight, {flag: value for flag, value in resolved.items() if matches(flag, _OWN)})


def _batch_tokens(resolved: Settings, whole: Config) -> int:
    """A task that asks for smaller batches keeps them in proportion: a label is two tokens, behind a whole picture."""
    usual = component("task", whole.choices.task).defaults["train.batch_tokens"]
    own = component("task", resolved["task"]).defaults.get("train.batch_tokens", usual)
    return max(1, min(own, usual) * whole.train.batch_tokens // usual)


def _architecture(whole: Config) -> dict[str, str]:
    return {"model": whole.choices.model, "size": whole.choices.size}


def _flattened(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        yield from _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


def require_trained(part: Part, trained: dict[str, Part], run: Path) -> None:
    """Refuses a part that the weights in `run` were not made for."""
    if part.name not in trained:
        raise UserError(f"{run} has no part {part.name}. It has {', '.join(trained)}.")
    before, now = ({**one.settings, "to": one.command} for one in (trained[part.name], part))
    for flag in ("task", "to", *component("task", before["task"]).data_config.bound):
        if spell(before[flag]) != spell(now[flag]):
            raise UserError(f"[{part.name}] has {flag} = {now[flag]!r}, but {run} was trained with {before[flag]!r}.")

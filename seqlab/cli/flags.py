"""Defines an absl flag for each option of a command, once the choice of task, model and loss is known."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from absl import flags

from seqlab import registry
from seqlab.config import saved
from seqlab.config.options import Option, options_of, spell
from seqlab.config.resolve import available, component, inherited, matches, unknown_flag
from seqlab.config.seeds import seed_runs
from seqlab.errors import UserError

_HELP = ("--help", "--helpfull", "--helpshort", "-h")


class Call(NamedTuple):
    given: dict[str, Any]  # the flags that the user set
    positional: list[str]
    json: bool


class Command(NamedTuple):
    summary: str
    run: Callable[[Call], dict[str, Any]]
    arguments: type  # a dataclass of its own flags
    settings: tuple[str, ...]  # which of a run's flags it takes: names, and sections with their dot
    positional: str = ""


@dataclasses.dataclass(frozen=True)
class _Output:
    json: bool = dataclasses.field(default=False, metadata={"help": "End stdout with the result as one JSON object."})


def usage(commands: Mapping[str, Command]) -> str:
    listed = "".join(f"  {name:<10}{command.summary}\n" for name, command in commands.items())
    return f"usage: seqlab COMMAND [--flag=value ...]\n\n{listed}\n`seqlab COMMAND --help` shows a command's flags."


def parse(name: str, command: Command, argv: list[str]) -> Call | None:
    """None if help was asked for, and printed."""
    defined = flags.FlagValues()
    defined.set_gnu_getopt()
    try:
        argv = defined.read_flags_from_files(argv)
        options, defaults = _options(command, argv)
        for option in options.values():
            _define(option, defaults.get(option.name, option.default), defined)
        if any(argument in _HELP for argument in argv):
            print(f"usage: seqlab {name} {command.positional}[--flag=value ...]\n\n{command.summary}\n")
            unused = component("task", defaults["task"]).unused if "task" in defaults else ()
            shown = [option for option in options.values() if option.name not in unused]
            print("\n".join(_describe(option, defined[option.name].default) for option in shown))
            return None
        positional = defined(["seqlab", *argv])[1:]
    except flags.UnrecognizedFlagError as error:
        raise UserError(unknown_flag(error.flagname, options, defaults, f"`seqlab {name}`")) from None
    except flags.Error as error:
        raise UserError(str(error)) from None
    if positional and not command.positional:
        raise UserError(f"`seqlab {name}` did not expect {positional[0]!r}. Flags are written --flag=value.")
    given = {flag: defined[flag].value for flag in options if defined[flag].present}
    return Call(given, positional, bool(given.pop("json", False)))


def _options(command: Command, argv: list[str]) -> tuple[dict[str, Option], dict[str, Any]]:
    """The command's options, and their defaults under the components that `argv` or the runs that it names choose."""
    own = options_of(command.arguments)
    chosen = {
        name: value
        for name in (*registry.BY_FLAG, "size", "init_from", "train.steps")
        if matches(name, command.settings) and (value := _peek(argv, name))
    }
    stored: dict[str, Any] = {}
    if "loss." in command.settings:  # only then do the flags depend on more than the task
        workdir, template = Path(_peek(argv, "workdir")).expanduser(), _peek(argv, "config")
        workdir = next(seed_runs(workdir), workdir) if _peek(argv, "seeds") else workdir
        stored = saved.read(Path(template).expanduser()) if template else {}
        if _peek(argv, "workdir") and saved.is_run(workdir):
            stored = saved.read_run(workdir) | stored
        else:
            stored = inherited(chosen.get("init_from", stored.get("init_from")), stored | chosen) | stored
        _, settings, defaults = available(chosen, stored)
    else:
        settings, defaults = available(_task_of(argv), {})[1], {}
    settings = {name: option for name, option in settings.items() if matches(name, command.settings)}
    return own | options_of(_Output) | settings, defaults | stored


def _task_of(argv: list[str]) -> dict[str, str]:
    """The built-in task of the first run that `argv` names, if any."""
    named = [Path(name).expanduser() for name in (_peek(argv, "workdir"), *argv) if name and name[0] != "-"]
    task = next((saved.read_run(path).get("task") for path in named if saved.is_run(path)), None)
    return {"task": str(task)} if str(task) in registry.TASKS else {}


def _peek(argv: list[str], name: str) -> str:
    """A flag's last value, read ahead of the real parse, or "" if it has none."""
    found = re.findall(rf"\0--?{re.escape(name)}[=\0]([^\0]*)", "\0" + "\0".join(argv))
    return found[-1] if found else ""


def _define(option: Option, default: Any, defined: flags.FlagValues) -> None:
    # Values stay text here. `Option.parse` checks them, for the Python API too.
    if option.type is bool:
        flags.DEFINE_bool(option.name, default, option.help, flag_values=defined, module_name=__name__)
    else:
        flags.DEFINE_string(option.name, spell(default), option.help, flag_values=defined, module_name=__name__)


def _describe(option: Option, default: Any) -> str:
    choices = f" One of {', '.join(option.choices)}." if option.choices else ""
    return f"  --{option.name}={spell(default)}\n{flags.text_wrap(option.help + choices, 100, indent=' ' * 6)}"

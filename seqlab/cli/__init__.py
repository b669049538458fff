"""The command line: `seqlab COMMAND --flag=value`."""

import io
import json
import os
import sys
from collections.abc import Sequence

from seqlab.cli.commands import COMMANDS
from seqlab.cli.flags import parse, usage
from seqlab.errors import UserError, did_you_mean


def main(argv: Sequence[str] | None = None) -> None:
    # As `python launch.py` does, so that a plug-in beside the user can be named. Last, so that it shadows nothing.
    if "" not in sys.path:
        sys.path.append("")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as the input is, whatever the locale
    try:
        _run(list(sys.argv[1:] if argv is None else argv))
    except UserError as error:
        sys.exit(f"seqlab: {error}")
    except BrokenPipeError:  # the reader of our output, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except OSError as error:
        sys.exit(f"seqlab: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _run(argv: list[str]) -> None:
    if not argv or argv[0] in ("help", "--help", "-h"):
        print(usage(COMMANDS))
        return
    name, *rest = argv
    if name not in COMMANDS:
        raise UserError(f"{name} is not a command.{did_you_mean(name, COMMANDS)} The commands: {', '.join(COMMANDS)}.")
    call = parse(name, COMMANDS[name], rest)
    if call is not None:
        result = COMMANDS[name].run(call)
        if call.json:
            print(json.dumps(result))

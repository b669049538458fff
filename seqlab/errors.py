"""The one exception that means "your input is wrong" rather than "seqlab is wrong"."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake in flags or files. The message names the cause; the command line prints it with no traceback."""


def did_you_mean(name: str, known: Iterable[str], prefix: str = "") -> str:
    """A sentence that offers the closest known name, or nothing if none is close."""
    close = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {prefix}{close[0]}?" if close else ""

"""The exception that means "your input is wrong" rather than "seqlab is wrong"."""

import contextlib
import difflib
import re
from collections.abc import Iterable, Iterator


class UserError(ValueError):
    """A mistake in flags or files. The message names the cause; the command line prints it with no traceback."""


class Diverged(UserError):
    """The loss is no longer finite."""


def did_you_mean(name: str, known: Iterable[str], prefix: str = "") -> str:
    """A sentence that offers the closest known name, or nothing if none is close."""
    close = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {prefix}{close[0]}?" if close else ""


@contextlib.contextmanager
def advising_on_memory(advice: str) -> Iterator[None]:
    """Turns a device's or the host's lack of memory into a message. Also a decorator."""
    try:
        yield
    except (MemoryError, RuntimeError, ValueError) as error:
        if not isinstance(error, MemoryError) and not re.search("RESOURCE_EXHAUSTED|Out of memory", str(error)):
            raise
        raise UserError(f"Out of memory. {advice}") from error

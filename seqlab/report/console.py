"""Messages go to stderr and results to stdout. Text is never read as markup."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box, progress
from rich.console import Console
from rich.table import Table

STDERR = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    STDERR.print(message)


def track(items: Sequence[Any], description: str) -> Iterable[Any]:
    """Shows a progress bar on a terminal, if there is more than one item."""
    return progress.track(
        items, description, console=STDERR, transient=True, disable=len(items) < 2 or not STDERR.is_terminal
    )


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], stderr: bool = False) -> None:
    rows = list(rows)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, title in enumerate(header):
        numeric = any(isinstance(row[index], int | float) for row in rows)
        table.add_column(title, justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row))
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 1000  # a file or a pipe has no edge to wrap at
    console.print(table)

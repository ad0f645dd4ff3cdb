"""Showing what a long command is waiting for."""

import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache

import click

_AMOUNT = re.compile(r"[\d,.]+( MB|%)")
_AMOUNT_SECONDS = 3


@contextmanager
def progress_line() -> Iterator[Callable[[str], None]]:
    """Yields a function that shows a step on standard error: by a spinner on a terminal, or else as a line each."""
    if not sys.stderr.isatty():
        yield _line_for_each_step()
        return

    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("") as spinner:
        yield lru_cache(maxsize=1)(lambda step: spinner.update(Text(step)))


def _line_for_each_step() -> Callable[[str], None]:
    """A step in which only the megabytes change gets a line every few seconds."""
    last, shown_at = "", 0.0

    def show(step: str) -> None:
        nonlocal last, shown_at
        is_same_step = _AMOUNT.sub("", step) == _AMOUNT.sub("", last)
        if step != last and not (is_same_step and time.monotonic() - shown_at < _AMOUNT_SECONDS):
            click.echo(step, err=True)
            last, shown_at = step, time.monotonic()

    return show

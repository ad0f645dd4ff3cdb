"""What the local commands share: reaching the cluster, and showing progress."""

import contextlib
import sys
from collections.abc import Awaitable, Callable, Iterator

import click

from salver.connection import Result, run_connected
from salver.local.home import Home
from salver.local.lifecycle import wait_until_running
from serving.kube.client import Client


def run_locally(home: Home, work: Callable[[Client], Awaitable[Result]]) -> Result:
    """Raises LocalError if the cluster is not running, and waits for one that is starting."""
    wait_until_running(home)
    return run_connected(str(home.kubeconfig), None, work, field_manager="salver-up")


@contextlib.contextmanager
def progress_line() -> Iterator[Callable[[str], None]]:
    """Yields a function that shows a step on standard error: by a spinner on a terminal, or else as a line each."""
    last = ""

    def is_new(step: str) -> bool:
        nonlocal last
        changed, last = step != last, step
        return changed

    if not sys.stderr.isatty():
        yield lambda step: click.echo(step, err=True) if is_new(step) else None
        return

    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("") as spinner:
        yield lambda step: spinner.update(Text(step)) if is_new(step) else None

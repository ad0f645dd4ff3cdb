"""How a benchmark ends when it has no figure that can be trusted."""

import asyncio
import shutil
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import click

from serving.kube.errors import KubeError

T = TypeVar("T")


class Failure(click.ClickException):
    """The message says what went wrong, and is all that the user sees."""


def require(tool: str, package: str) -> None:
    if not shutil.which(tool):
        raise Failure(f"this benchmark needs {tool}, which is not on PATH. On Debian: apt install {package}")


def run(coroutine: Coroutine[Any, Any, T], new_loop: Callable[[], asyncio.AbstractEventLoop] | None = None) -> T:
    """Like `asyncio.run`, but a task's Failure or the API server's refusal ends in its message, not a traceback."""
    try:
        with asyncio.Runner(loop_factory=new_loop) as runner:
            return runner.run(coroutine)
    except Exception as error:
        first = error
        while isinstance(first, ExceptionGroup):
            first = first.exceptions[0]
        if isinstance(first, Failure | KubeError):
            raise Failure(str(first)) from error
        raise

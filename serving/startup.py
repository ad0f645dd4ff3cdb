"""Sparing a program's start the garbage collector, which otherwise takes nearly a third of it."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_objects() -> Iterator[None]:
    """For imports and loading. What they create lives for ever, so no collection looks at it, then or later."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()

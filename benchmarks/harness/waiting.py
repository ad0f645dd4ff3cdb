"""Waiting for something to happen in a cluster."""

import asyncio
import inspect
import time
from collections.abc import Callable

from benchmarks.harness.failure import Failure
from serving.kube.errors import KubeError


async def until(what: str, condition: Callable[[], object], *, limit: float = 300, pause: float = 0.05) -> None:
    """The condition may be async. A refusal by the API server means not yet."""
    deadline, refusal = time.monotonic() + limit, ""
    while time.monotonic() < deadline:
        try:
            result = condition()
            if await result if inspect.isawaitable(result) else result:
                return
        except KubeError as error:
            refusal = f": {error}"
        await asyncio.sleep(pause)
    raise Failure(f"waited {limit:g} s for {what}{refusal}")

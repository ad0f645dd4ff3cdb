"""Lengthy work on the event loop, done in turns so that probes and other requests are served in between."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from time import perf_counter

TURN_SECONDS = 0.005
_IDLE_PASS_SECONDS = 20e-6


class Turns:
    def __init__(self) -> None:
        self.unbroken_seconds = 0.0
        """How long the work has run since it last gave way."""
        self._lock = asyncio.Lock()

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        async with self._lock:
            if self.unbroken_seconds >= TURN_SECONDS:
                await self._give_way()
            began = perf_counter()
            try:
                yield
            finally:
                self.unbroken_seconds += perf_counter() - began

    async def _give_way(self) -> None:
        """Until the loop is idle, or has had as long as the work. One pass accepts only one connection."""
        now = perf_counter()
        deadline = now + self.unbroken_seconds
        while True:
            before = now
            await asyncio.sleep(0)
            if (now := perf_counter()) >= deadline or now - before < _IDLE_PASS_SECONDS:
                break
        self.unbroken_seconds = 0

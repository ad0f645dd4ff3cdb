"""Lets a pure function read what takes a request: it is stopped there, the thing is fetched, and it is run again.

Only the rules know which Secrets a pod needs, or which kinds a plan reads, so nothing can be fetched beforehand.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class NotFetched(Exception):
    """Not a failure: await `fetch`, and call again."""

    def __init__(self, fetch: Callable[[], Awaitable[object]]) -> None:
        self.fetch = fetch


async def run_fetching(decide: Callable[[], V]) -> V:
    """Call a pure function until all that it reads is there. A fetch that fails raises its own error."""
    while True:
        try:
            return decide()
        except NotFetched as missing:
            fetch = missing.fetch
        await fetch()


class Fetched(Generic[K, V]):
    """The answers of `fetch`, each asked for once. Reading one that is not there yet raises NotFetched."""

    def __init__(self, fetch: Callable[[K], Awaitable[V]]) -> None:
        self._fetch = fetch
        self._values: dict[K, V] = {}

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, key: K) -> V:
        return self.all([key])[0]

    def all(self, keys: Sequence[K]) -> list[V]:
        """Those that are missing are fetched at the same time."""
        if missing := [key for key in dict.fromkeys(keys) if key not in self._values]:
            raise NotFetched(lambda: asyncio.gather(*map(self.load, missing)))
        return [self._values[key] for key in keys]

    async def load(self, key: K) -> V:
        if key not in self._values:
            self._values[key] = await self._fetch(key)
        return self._values[key]

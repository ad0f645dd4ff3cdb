"""The pods of one service, as far as this activator may use them."""

import asyncio
import random
from collections import Counter
from collections.abc import Callable, Sequence

from serving.kube.objects import Key
from serving.scale_to_zero.activator.queue import Queue, Unavailable

_EXCLUDE_SECONDS = 0.25


class Backends:
    """`is_usable` says whether the service is awake and claimed. Call `changed` when that may have come about."""

    def __init__(self, service: Key, queue: Queue, is_usable: Callable[[], bool]) -> None:
        self._service, self._queue, self._is_usable = service, queue, is_usable
        self._ready: Sequence[str] = ()
        self._excluded: set[str] = set()
        self._load: Counter[str] = Counter()
        self._change = asyncio.Event()
        self._closed = False

    def set_ready(self, addresses: Sequence[str]) -> None:
        self._ready = addresses
        self.changed()

    def changed(self) -> None:
        self._change.set()
        self._change.clear()

    def close(self) -> None:
        """Turn away the requests that wait, and any that come."""
        self._closed = True
        self.changed()

    async def acquire(self, deadline: float) -> str:
        """The address of the least busy pod, as soon as there is one. Give it back with `release`."""
        if not (address := self._pick()):
            with self._queue.place(self._service):
                async with asyncio.timeout_at(deadline):
                    while not (address := self._pick()):
                        await self._change.wait()
        self._load[address] += 1
        return address

    def release(self, address: str) -> None:
        self._load[address] -= 1
        if not self._load[address]:
            del self._load[address]

    def exclude(self, address: str) -> None:
        """It refused a connection, as a pod does between its death and the news of it."""
        if address not in self._excluded:
            self._excluded.add(address)
            asyncio.get_running_loop().call_later(_EXCLUDE_SECONDS, self._readmit, address)

    def _readmit(self, address: str) -> None:
        self._excluded.discard(address)
        self.changed()

    def _pick(self) -> str | None:
        if self._closed:
            raise Unavailable(f"{self._service} is no longer served through the activator")
        candidates = [address for address in self._ready if address not in self._excluded]
        if not candidates or not self._is_usable():
            return None
        return min(candidates, key=lambda address: (self._load[address], random.random()))

"""Relaying a connection byte for byte: a WebSocket, or HTTP/2 that nobody needs to look into."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from serving.http.budget import Budget, Share
from serving.http.sockets import Socket

# When one end closes, the other has this long to take what is left and close too.
_CLOSING_SECONDS = 60


class End(NamedTuple):
    transport: asyncio.Transport
    received: bytes = b""
    """What was read from it before the tunnel began."""
    rewrite: Callable[[bytes], bytes] | None = None
    """Is given everything that this end sends, and returns what to pass on."""


class _Pipe(Socket):
    """Carries what one end sends, and is held back while the other end's socket is full."""

    other: "_Pipe"

    def __init__(self, end: End, budget: Budget) -> None:
        super().__init__(budget)
        self._rewrite = end.rewrite
        self.unsent = Share(budget)
        self.closed: asyncio.Future[None] = self._loop.create_future()

    def receive(self, data: memoryview | bytes) -> None:
        other = self.other
        if not other.transport.is_closing():
            other.transport.write(self._rewrite(bytes(data)) if self._rewrite else bytes(data))
            if other._writable:
                other.unsent.add(len(data))
                self.pause()

    def resume_writing(self) -> None:
        super().resume_writing()
        self.unsent.release(self.unsent.held)
        self.other.want_more()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set_result(None)

    async def finish(self) -> None:
        """Closing a socket with unread data resets it, and the peer may then lose the last that it was sent."""
        if not self.transport.is_closing():
            self.transport.write_eof()
            self.want_more()
        await asyncio.wait([self.closed], timeout=1)
        self.transport.close()
        await asyncio.wait([self.closed], timeout=_CLOSING_SECONDS)


async def splice(one: End, other: End, budget: Budget) -> None:
    """Relay between two connections until either closes."""
    pipes = first, second = _Pipe(one, budget), _Pipe(other, budget)
    first.other, second.other = second, first
    try:
        if one.transport.is_closing() or other.transport.is_closing():
            return
        first.take_over(one.transport)
        second.take_over(other.transport)
        first.receive(one.received)
        second.receive(other.received)
        await asyncio.wait([first.closed, second.closed], return_when=asyncio.FIRST_COMPLETED)
        await (second if first.closed.done() else first).finish()
    finally:
        for pipe, end in zip(pipes, (one, other), strict=True):
            pipe.unsent.close()
            end.transport.abort()

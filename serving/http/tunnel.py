"""Relaying a connection byte for byte, for what is not HTTP/1.1: WebSockets, and cleartext HTTP/2 such as gRPC."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from serving.http.messages import Takeover
from serving.http.pool import Pool
from serving.http.urls import Origin


class End(NamedTuple):
    transport: asyncio.Transport
    received: bytes = b""
    """What was read from it before the tunnel began."""
    observe: Callable[[bytes], None] | None = None
    """Is shown everything that this end sends."""


class _Pipe(asyncio.Protocol):
    """Carries one direction, and holds the other back while its own socket is full."""

    def __init__(self, source: End, sink: End, closed: asyncio.Event) -> None:
        self._observe, self._sink, self._closed = source.observe, sink.transport, closed

    def data_received(self, data: bytes) -> None:
        if self._observe:
            self._observe(data)
        if not self._sink.is_closing():
            self._sink.write(data)

    def pause_writing(self) -> None:
        if not self._sink.is_closing():
            self._sink.pause_reading()

    def resume_writing(self) -> None:
        if not self._sink.is_closing():
            self._sink.resume_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        self._closed.set()


async def splice(one: End, other: End) -> None:
    """Relay between two connections until either closes."""
    closed = asyncio.Event()
    try:
        if one.transport.is_closing() or other.transport.is_closing():
            return
        pipes = [(one, _Pipe(one, other, closed)), (other, _Pipe(other, one, closed))]
        for end, pipe in pipes:
            end.transport.set_protocol(pipe)
            end.transport.resume_reading()
        for end, pipe in pipes:
            pipe.data_received(end.received)
        await closed.wait()
    finally:
        one.transport.close()
        other.transport.close()


async def open_end(pool: Pool, origin: Origin, observe: Callable[[bytes], None] | None = None) -> End:
    """Connect to a server that may speak first, as one of HTTP/2 does."""
    connection = await pool.connect(origin, raw=True)
    return End(connection.transport, connection.upgraded_bytes or b"", observe)


def to(origin: Origin) -> Takeover:
    """Hands whole connections to one server."""
    pool = Pool()

    async def relay(transport: asyncio.Transport, received: bytes) -> None:
        await splice(End(transport, received), await open_end(pool, origin))

    return relay

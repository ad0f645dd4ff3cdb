"""Requests and responses. Everything is bytes, as on the wire, and header names are in lower case."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Sequence
from typing import Protocol

from serving.http.errors import BodyTooLarge, HttpError

Headers = list[tuple[bytes, bytes]]

Takeover = Callable[[asyncio.Transport, bytes], Awaitable[None]]
"""Runs a connection that has left HTTP/1.1. It gets the paused transport and the bytes already read from it."""

DEFAULT_BODY_LIMIT = 64 * 2**20

# A peer may send this much more than was consumed before its socket is left unread.
_WINDOW = 64 * 2**10

HOP_BY_HOP = frozenset(
    b"connection content-length expect http2-settings keep-alive proxy-authenticate proxy-authorization "
    b"proxy-connection te trailer transfer-encoding upgrade".split()
)
"""Headers that describe one connection, or the framing of a message on it."""


def first(headers: Sequence[tuple[bytes, bytes]], name: bytes) -> bytes | None:
    for key, value in headers:
        if key == name:
            return value
    return None


def end_to_end(headers: Headers) -> Headers:
    """The headers that a proxy may pass on."""
    dropped = HOP_BY_HOP
    for name, value in headers:
        if name == b"connection":
            dropped = dropped.union(token.strip() for token in value.lower().split(b","))
    return [header for header in headers if header[0] not in dropped]


def encode_headers(headers: Sequence[tuple[bytes, bytes]]) -> bytes:
    lines = b""
    for header in headers:
        lines += b"%b: %b\r\n" % header
    if not lines.count(b"\n") == lines.count(b"\r") == len(headers):
        raise ValueError("a header holds a line break")
    return lines


class Source(Protocol):
    """The connection that a body arrives on."""

    def pause(self) -> None: ...

    def want_more(self) -> None: ...


class Incoming:
    """A message whose head has arrived. Take its body once, with `read` or with `async for`."""

    __slots__ = ("_chunks", "_error", "_size", "_source", "_waiter", "_wanted", "complete", "headers", "length")

    def __init__(self, source: Source, headers: Headers, length: int | None) -> None:
        self.headers = headers
        self.length = length
        """The declared size of the body, if there is one."""
        self.complete = False
        """Whether the whole body has arrived."""
        self._source = source
        self._chunks: list[bytes] = []
        self._size = 0
        self._wanted = 0
        self._waiter: asyncio.Future[None] | None = None
        self._error: HttpError | None = None

    async def read(self, limit: int = DEFAULT_BODY_LIMIT) -> bytes:
        if not self.complete:
            if (self.length or 0) > limit:
                raise BodyTooLarge(limit)
            while not self.complete and self._size <= limit:
                await self._wait(limit)
        return self.take(limit)

    def take(self, limit: int = DEFAULT_BODY_LIMIT) -> bytes:
        """What has arrived and was not yet taken: for a `complete` message, the body without an `await`."""
        if self._size > limit:
            raise BodyTooLarge(limit)
        data = b"".join(self._chunks)
        self._chunks.clear()
        self._size = 0
        return data

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while self._size or not self.complete:
            if self._size:
                yield self.take(self._size)
            else:
                await self._wait(0)

    async def _wait(self, wanted: int) -> None:
        if self._error:
            raise self._error
        self._wanted = wanted
        self._waiter = asyncio.get_running_loop().create_future()
        self._source.want_more()
        await self._waiter

    # The connection calls these.

    def feed(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        self._size += len(chunk)
        if self._size > self._wanted:
            if self._size > _WINDOW:
                self._source.pause()
            if self._waiter:
                self._wake()

    def finish(self) -> None:
        self.complete = True
        if self._waiter:
            self._wake()

    def fail(self, error: HttpError) -> None:
        self._error = error
        self._wake()

    def _wake(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter and not waiter.done():
            waiter.set_result(None)


class Request(Incoming):
    """What a caller sent to a server."""

    __slots__ = ("client", "keep_alive", "legacy", "method", "target", "upgrade")

    method: bytes
    target: bytes
    """The path and the query, still percent-encoded."""
    client: str
    keep_alive: bool
    legacy: bool
    """Whether it came as HTTP/1.0, which has no chunks."""
    upgrade: bytes | None
    """The protocol that the caller would like to switch to, such as `websocket`."""

    @property
    def path(self) -> bytes:
        return self.target.partition(b"?")[0]


class Response:
    """What a handler answers. The server adds the framing headers.

    A streamed body is sent in chunks unless its `length` is known. `on_done` is called once the response has been
    written or abandoned. With status 101, `takeover` runs the connection from there on.
    """

    __slots__ = ("body", "headers", "length", "on_done", "status", "takeover")

    def __init__(
        self,
        status: int,
        headers: Sequence[tuple[bytes, bytes]] = (),
        body: bytes | AsyncIterable[bytes] = b"",
        length: int | None = None,
        on_done: Callable[[], None] | None = None,
        takeover: Takeover | None = None,
    ) -> None:
        self.status = status
        self.headers = headers
        self.body = body
        self.length = length
        self.on_done = on_done
        self.takeover = takeover

    def add_done_callback(self, callback: Callable[[], None]) -> None:
        """Have `on_done` call this first."""
        earlier = self.on_done

        def on_done() -> None:
            callback()
            if earlier:
                earlier()

        self.on_done = on_done


Handler = Callable[[Request], Awaitable[Response]]

"""Connections to servers, kept open between requests."""

import asyncio
import os
import socket
import ssl
from collections import defaultdict
from collections.abc import AsyncIterable, Sequence
from time import monotonic

from serving.http.errors import ConnectError, describe
from serving.http.messages import encode_headers, first
from serving.http.outbound import Outbound, Reply, Unanswered
from serving.http.urls import Origin

# Under the 5 s after which uvicorn, and so most model servers, closes an idle connection.
_IDLE_SECONDS = 3.0

# A server that closes an idle connection just as a request is sent is noticed within a round trip. One that takes
# longer than this was working on the request.
_RACE_SECONDS = 1.0


class Pool:
    """A connection is retired after `lifetime` seconds, so that steady traffic follows DNS and spreads to new pods."""

    def __init__(self, *, tls: ssl.SSLContext | None = None, connect_timeout: float = 10, lifetime: float = 30) -> None:
        self._tls = tls
        self._connect_timeout = connect_timeout
        self._lifetime = lifetime
        self._idle: defaultdict[Origin, list[Outbound]] = defaultdict(list)
        self._sweeper: asyncio.TimerHandle | None = None

    async def request(
        self,
        origin: Origin,
        method: bytes,
        target: bytes,
        headers: Sequence[tuple[bytes, bytes]] = (),
        body: bytes | AsyncIterable[bytes] = b"",
        length: int | None = None,
    ) -> Reply:
        """Send a request, and return once the head of its reply is in. `length` is that of a streamed body."""
        head = b"%b %b HTTP/1.1\r\n%b" % (method, target, encode_headers(headers))
        if first(headers, b"host") is None:
            head += b"host: %b\r\n" % str(origin).encode()
        if isinstance(body, bytes):
            framing = b"content-length: %d\r\n" % len(body) if body or method not in (b"GET", b"HEAD") else b""
            return await self.send(origin, b"%b%b\r\n" % (head, framing), body)

        # A stream cannot be sent twice, so it does not risk a connection that the server may be closing.
        connection = await self.connect(origin)
        framing = b"transfer-encoding: chunked" if length is None else b"content-length: %d" % length
        answer = connection.stream(b"%b%b\r\n\r\n" % (head, framing), body, length)
        try:
            return await answer
        except asyncio.CancelledError:
            _abandon(connection, answer)
            raise

    async def send(self, origin: Origin, head: bytes, body: bytes) -> Reply:
        """As `request`, for a caller that has encoded the whole head."""
        idle = self._idle[origin]
        while idle:
            connection = idle.pop()
            if connection.transport.is_closing():
                continue
            sent = monotonic()
            answer = connection.send(head, body)
            try:
                return await answer
            except Unanswered:
                if monotonic() - sent > _RACE_SECONDS:
                    raise
                break
            except asyncio.CancelledError:
                _abandon(connection, answer)
                raise

        connection = await self.connect(origin)
        answer = connection.send(head, body)
        try:
            return await answer
        except asyncio.CancelledError:
            _abandon(connection, answer)
            raise

    async def connect(self, origin: Origin, *, raw: bool = False) -> Outbound:
        """A new connection, for which the name is resolved afresh. A `raw` one is for another protocol."""
        loop = asyncio.get_running_loop()
        if origin.tls and not self._tls:
            self._tls = ssl.create_default_context()
        tls, name = (self._tls, origin.host) if origin.tls else (None, None)
        connection = Outbound(origin, self._release)
        connection.upgraded_bytes = b"" if raw else None
        try:
            async with asyncio.timeout(self._connect_timeout):
                if origin.via:
                    tunnel = await _through_proxy(origin)
                    await loop.create_connection(lambda: connection, sock=tunnel, ssl=tls, server_hostname=name)
                else:
                    await loop.create_connection(lambda: connection, *origin[:2], ssl=tls, server_hostname=name)
        except (OSError, UnicodeError) as error:
            raise ConnectError(f"cannot connect to {origin}: {describe(error)}") from None
        if connection.transport.is_closing():
            raise ConnectError(f"cannot connect to {origin}: it closed the connection at once")
        return connection

    def close(self) -> None:
        """Close the idle connections. Those in use are closed when their exchange ends."""
        self._lifetime = 0
        self._sweep()

    def _release(self, connection: Outbound) -> None:
        now = connection.last_used = monotonic()
        if now - connection.opened >= self._lifetime:
            connection.transport.close()
            return
        self._idle[connection.origin].append(connection)
        if not self._sweeper:
            self._sweeper = asyncio.get_running_loop().call_later(1, self._sweep)

    def _sweep(self) -> None:
        if self._sweeper:
            self._sweeper.cancel()
        oldest = monotonic() - min(_IDLE_SECONDS, self._lifetime)
        for origin, idle in list(self._idle.items()):
            for connection in idle:
                if connection.last_used <= oldest:
                    connection.abort()
            idle[:] = [connection for connection in idle if not connection.transport.is_closing()]
            if not idle:
                del self._idle[origin]
        self._sweeper = asyncio.get_running_loop().call_later(1, self._sweep) if self._idle else None


def _abandon(connection: Outbound, answer: "asyncio.Future[Reply]") -> None:
    # If the reply came in just before the cancellation, the connection may already be serving someone else.
    if answer.cancelled():
        connection.abort()
    elif not answer.exception():
        answer.result().close()


async def _through_proxy(origin: Origin) -> socket.socket:
    """A socket that a forward proxy has joined to the origin."""
    assert origin.via
    head = b"CONNECT %b HTTP/1.1\r\nhost: %b\r\n" % ((str(origin).encode(),) * 2)
    if origin.via.credentials:
        head += b"proxy-authorization: %b\r\n" % origin.via.credentials
    reader, writer = await asyncio.open_connection(*origin.via.origin[:2])
    try:
        writer.write(head + b"\r\n")
        status = (await reader.readuntil(b"\r\n\r\n"))[9:12].decode("latin-1")
        if status != "200":
            raise OSError(f"the proxy answered {status}")
        return socket.socket(fileno=os.dup(writer.get_extra_info("socket").fileno()))
    except (asyncio.IncompleteReadError, asyncio.LimitOverrunError):
        raise OSError("the proxy gave no valid answer") from None
    finally:
        writer.transport.abort()

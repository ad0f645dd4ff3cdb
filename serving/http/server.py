"""An HTTP/1.1 server. A caller that hangs up cancels its handler."""

import asyncio
import json
import socket
from collections.abc import Callable
from time import monotonic

from serving.http.errors import HttpError
from serving.http.messages import Handler, Response, Takeover
from serving.http.responder import Responder, ServerState, Timeouts

__all__ = ["JSON", "Server", "Timeouts", "bind", "error_response"]

JSON = ((b"content-type", b"application/json"),)

_BACKLOG = 4096
_TICK_SECONDS = 0.25


def error_response(error: HttpError) -> Response:
    return Response(error.status, JSON, json.dumps({"error": str(error)}).encode())


def bind(host: str, port: int, *, reuse_port: bool = False) -> socket.socket:
    """A listening socket. An empty host is every interface, in both IP versions where the machine has both."""
    dual = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if dual or ":" in host else socket.AF_INET
    return socket.create_server(
        (host, port), family=family, backlog=_BACKLOG, reuse_port=reuse_port, dualstack_ipv6=dual
    )


class Server:
    """Runs `handler` for each request. `http2`, if given, takes the connections that open in cleartext HTTP/2."""

    def __init__(
        self,
        handler: Handler,
        timeouts: Timeouts | None = None,
        *,
        http2: Takeover | None = None,
        on_error: Callable[[HttpError], Response] = error_response,
    ) -> None:
        self._state = ServerState(handler, timeouts or Timeouts(), on_error, http2)
        self._listeners: list[asyncio.Server] = []
        self._ticker: asyncio.TimerHandle | None = None

    @property
    def active(self) -> int:
        """How many connections have a request open."""
        return sum(connection.busy for connection in self._state.connections)

    @property
    def last_request(self) -> float:
        """When the latest request began, by `time.monotonic`."""
        return self._state.last_request

    async def listen(self, host: str, port: int) -> int:
        """Start accepting connections, and return the port, which matters if it was given as 0."""
        listener = bind(host, port)
        await self.accept_from(listener)
        return int(listener.getsockname()[1])

    async def listen_unix(self, path: str) -> None:
        """A path that starts with NUL names one of Linux's abstract sockets."""
        listener = socket.socket(socket.AF_UNIX)
        try:
            listener.bind(path)
        except OSError:
            listener.close()
            raise
        loop = asyncio.get_running_loop()
        self._listeners.append(await loop.create_unix_server(self._connect, sock=listener, backlog=_BACKLOG))

    async def accept_from(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        self._listeners.append(await loop.create_server(self._connect, sock=listener, backlog=_BACKLOG))

    async def drain(self, quiet: float = 5, limit: float = 25) -> None:
        """Serve until `quiet` seconds pass with no new request, then close, all within `limit` seconds.

        Callers keep arriving until every proxy has heard that the pod is going. Each is told to close its
        connection, so that its next request goes elsewhere.
        """
        started = monotonic()
        self._state.closing = True
        while True:
            wait = min(max(started, self.last_request) + quiet, started + limit / 2) - monotonic()
            if wait <= 0:
                break
            await asyncio.sleep(wait)
        await self.close(grace=started + limit - monotonic())

    async def close(self, grace: float = 0) -> None:
        """Stop listening, give open requests `grace` seconds, and cut off what is left."""
        self._state.closing = True
        for listener in self._listeners:
            listener.close()
        self._listeners.clear()
        deadline = monotonic() + grace
        # Polling here spares every request the cost of signalling its end.
        while self.active and monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        for connection in list(self._state.connections):
            connection.abort()
        if self._ticker:
            self._ticker.cancel()
            self._ticker = None
        await asyncio.sleep(0)

    def _connect(self) -> Responder:
        if not self._ticker:
            self._ticker = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)
        return Responder(self._state)

    def _tick(self) -> None:
        connections, now = list(self._state.connections), monotonic()
        self._ticker = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick) if connections else None
        for connection in connections:
            connection.check_deadlines(now)

"""A server for HTTP/1.1 and cleartext HTTP/2. A caller that hangs up cancels its handler."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from time import monotonic

from serving.http.budget import Budget
from serving.http.errors import HttpError
from serving.http.http1.responder import Responder
from serving.http.messages import Handler
from serving.http.relay import Relay
from serving.http.state import ServerState, Timeouts, plain_error_body

DRAIN_SECONDS = 25
"""A pod's default grace period is 30 s."""

_BACKLOG = 4096
_TICK_SECONDS = 0.25


def bind(host: str, port: int, *, reuse_port: bool = False) -> socket.socket:
    """A listening socket. An empty host is every interface, in both IP versions where the machine has both."""
    dual = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if dual or ":" in host else socket.AF_INET
    return socket.create_server(
        (host, port), family=family, backlog=_BACKLOG, reuse_port=reuse_port, dualstack_ipv6=dual
    )


class Server:
    """Runs `handler` for each request, and so for each gRPC call.

    Where no handler needs to see those, `relay` may take a new HTTP/2 connection whole, which costs far less. One that
    it declines is served call by call, and asked to reconnect once a call has been answered.

    If the handler `answers_in_groups`, small answers are written together, at the next pass of the loop. A system call
    between each two would cost the Python code its CPU caches, and about a sixth of its speed.
    """

    def __init__(
        self,
        handler: Handler,
        timeouts: Timeouts | None = None,
        *,
        budget: Budget | None = None,
        relay: Callable[[], Awaitable[Relay | None]] | None = None,
        error_body: Callable[[HttpError], bytes] = lambda error: plain_error_body(str(error)),
        answers_in_groups: bool = False,
    ) -> None:
        self._state = ServerState(
            handler, budget or Budget(), timeouts or Timeouts(), error_body, relay, answers_in_groups
        )
        self._listeners: list[asyncio.Server] = []
        self._ticker: asyncio.TimerHandle | None = None

    @property
    def active(self) -> int:
        """How many connections have a request open."""
        return sum(connection.busy for connection in self._state.connections)

    @property
    def is_draining(self) -> bool:
        return self._state.closing

    @property
    def last_request(self) -> float:
        """When the latest request began, by `time.monotonic`."""
        return self._state.last_request

    def set_relay(self, relay: Callable[[], Awaitable[Relay | None]] | None) -> None:
        """For the connections that come from now on."""
        self._state.relay = relay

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

    def send_callers_away(self) -> None:
        """Go on serving, but tell each caller to close its connection, with GOAWAY in HTTP/2."""
        self._state.closing = True

    async def drain(self, quiet: float = 5, limit: float = DRAIN_SECONDS) -> None:
        """Serve until `quiet` seconds pass with no new request, then close, all within `limit` seconds.

        Callers keep arriving until every proxy has heard that the pod is going. Each is sent away, so that its next
        request goes elsewhere.
        """
        started = monotonic()
        self.send_callers_away()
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

"""Carries the requests that arrive on one port to a pod."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from serving.http.errors import ConnectError, HttpError
from serving.http.messages import Request, Response
from serving.http.pool import Pool
from serving.http.proxy import body_of, forward
from serving.http.server import Server, error_response
from serving.http.tunnel import End, open_end, splice
from serving.http.urls import Origin
from serving.scale_to_zero.activator.backends import Backends
from serving.scale_to_zero.activator.claim import Claim
from serving.scale_to_zero.activator.queue import Unavailable
from serving.scale_to_zero.activator.streams import Streams

T = TypeVar("T")

_RETRY_AFTER = (b"retry-after", b"5")


class Relay:
    def __init__(self, backends: Backends, claim: Claim, pool: Pool) -> None:
        self._backends, self._claim, self._pool = backends, claim, pool
        self.pod_port = 0
        self.wake_seconds = 0.0
        self.server = Server(self._handle, http2=self._tunnel, on_error=_error_response)
        self._idle_closers: set[Callable[[], None]] = set()
        self._leaving = False

    def close_idle_tunnels(self) -> None:
        """From now on, close each HTTP/2 connection as soon as it has no call open."""
        self._leaving = True
        for close_if_idle in list(self._idle_closers):
            close_if_idle()

    async def _handle(self, request: Request) -> Response:
        body = None

        async def send(origin: Origin) -> Response:
            # Only now, so that the body of a waiting request stays in the caller's socket, not in our memory.
            nonlocal body
            body = await body_of(request) if body is None else body
            return await forward(request, self._pool, origin, body=body)

        response, release = await self._on_a_pod(send)
        response.add_done_callback(release)
        return response

    async def _tunnel(self, transport: asyncio.Transport, received: bytes) -> None:
        """An open connection keeps no service awake. Its calls do."""

        def close_if_idle() -> None:
            if not (streams.is_busy or transport.is_closing()):
                transport.write(streams.goaway_frame())
                transport.close()

        def calls_ended() -> None:
            self._claim.leave()
            if self._leaving:
                asyncio.get_running_loop().call_soon(close_if_idle)  # After the bytes that ended the call have passed.

        streams = Streams(self._claim.enter, calls_ended)
        try:
            pod, release = await self._on_a_pod(lambda origin: open_end(self._pool, origin, streams.from_server))
        except Unavailable:
            return
        release()
        self._idle_closers.add(close_if_idle)
        self._claim.before_release.add(close_if_idle)
        try:
            await splice(End(transport, received, streams.from_client), pod)
        finally:
            self._idle_closers.discard(close_if_idle)
            self._claim.before_release.discard(close_if_idle)
            if streams.is_busy:
                self._claim.leave()

    async def _on_a_pod(self, attempt: Callable[[Origin], Awaitable[T]]) -> tuple[T, Callable[[], None]]:
        """Wait for a pod that takes the connection. It counts as in use until the returned function is called."""
        deadline = asyncio.get_running_loop().time() + self.wake_seconds
        address = ""

        def release() -> None:
            self._claim.leave()
            if address:
                self._backends.release(address)

        self._claim.enter()
        try:
            while True:
                address = await self._backends.acquire(deadline)
                try:
                    return await attempt(Origin(address, self.pod_port)), release
                except ConnectError:
                    if asyncio.get_running_loop().time() > deadline:
                        raise Unavailable("no pod took the connection in time") from None
                    self._backends.exclude(address)
                    self._backends.release(address)
                    address = ""
        except BaseException:
            release()
            raise


def _error_response(error: HttpError) -> Response:
    response = error_response(error)
    if isinstance(error, Unavailable):
        response.headers = [*response.headers, _RETRY_AFTER]
    return response

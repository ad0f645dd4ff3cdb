"""The answering half of a server's connection: one task that handles its requests in order."""

import asyncio
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from http import HTTPStatus
from time import monotonic

from serving.http.errors import HttpError
from serving.http.inbound import RequestReader
from serving.http.messages import Handler, Request, Response, Takeover, encode_headers, first

log = logging.getLogger(__name__)

_STATUS_LINES = {status.value: b"HTTP/1.1 %d %b\r\n" % (status, status.phrase.encode()) for status in HTTPStatus}

# Closing a socket with unread data resets it, and the caller may then lose the answer it was sent.
_LINGER_SECONDS = 5.0


@dataclass(frozen=True, slots=True)
class Timeouts:
    """Seconds. Zero means no limit."""

    head: float = 60
    """For a request's line and headers to arrive."""
    read: float = 0
    """For a whole request to arrive."""
    write: float = 0
    """From a request's headers to the end of its response."""
    idle: float = 180
    """Between requests on one connection."""
    stall: float = 60
    """For a caller to take any more of a response."""


@dataclass(slots=True)
class ServerState:
    """What the connections of one server share."""

    handler: Handler
    timeouts: Timeouts
    on_error: Callable[[HttpError], Response]
    http2: Takeover | None
    connections: set["Responder"] = field(default_factory=set)
    closing: bool = False
    last_request: float = -math.inf


class Responder(RequestReader):
    def __init__(self, server: ServerState) -> None:
        super().__init__()
        self._server = server
        self._request: Request | None = None
        self._head_sent = False
        self._continued = False
        self._taken_over = False
        self._overdue = False
        self._lingering = False
        self._since = monotonic()
        """When the current request, or the wait for one, began."""
        self._head_since: float | None = self._since
        self._unsent = (0, 0.0)

    @property
    def busy(self) -> bool:
        return bool(self._request or self._queue or self._taken_over or self.transport.get_write_buffer_size())

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        peer = transport.get_extra_info("peername")
        self._client = peer[0].removeprefix("::ffff:") if isinstance(peer, tuple) else ""
        self._server.connections.add(self)
        self._task = self._loop.create_task(self._serve())

    def connection_lost(self, exc: Exception | None) -> None:
        self._server.connections.discard(self)
        self._overdue = False
        self._parser = self._arriving = None
        self._queue.clear()
        self._task.cancel()

    def eof_received(self) -> None:
        # A caller that hung up looks just like one that closed only its sending half.
        self._overdue = False
        self._task.cancel()

    def want_more(self) -> None:
        request = self._request
        if request and not (self._continued or self._head_sent or request.legacy):
            self._continued = True
            expectation = first(request.headers, b"expect") or b""
            if expectation.strip().lower() == b"100-continue" and not self.transport.is_closing():
                self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        super().want_more()

    def abort(self) -> None:
        self._task.cancel()
        self.transport.abort()

    def check_deadlines(self, now: float) -> None:
        """The server calls this a few times a second, which is far cheaper than timers for every request."""
        if self._taken_over:
            return
        timeouts, waited = self._server.timeouts, now - self._since
        if self._stalled(now) or (self._lingering and waited > _LINGER_SECONDS):
            self.abort()
        elif self._request:
            if self._arriving is self._request and self._parser and 0 < timeouts.read < waited:
                self._refuse(HttpError(408, f"the request did not arrive within {timeouts.read:g} s"))
            elif 0 < timeouts.write < waited and not self._overdue:
                self._overdue = True
                self._task.cancel()
        elif self._buffered or self._head_since is not None:
            self._head_since = self._head_since or now
            if 0 < timeouts.head < now - self._head_since:
                self.transport.close()
        elif 0 < timeouts.idle < waited:
            self.transport.close()

    def _stalled(self, now: float) -> bool:
        unsent = self.transport.get_write_buffer_size()
        if not unsent or unsent != self._unsent[0]:
            self._unsent = (unsent, now)
        return 0 < self._server.timeouts.stall < now - self._unsent[1]

    async def _serve(self) -> None:
        try:
            await self._answer_requests()
        except asyncio.CancelledError:
            self._end()
        except Exception as error:
            # The head is out, so a broken connection is the only way left to say that the body is not whole.
            log.warning("A response broke off: %s", error, exc_info=not isinstance(error, HttpError))
            self._end()
        else:
            self._linger()

    async def _answer_requests(self) -> None:
        server, queue = self._server, self._queue
        while queue or self._parser:
            if not queue:
                if not self._reading:
                    self.want_more()
                self._arrival = self._loop.create_future()
                await self._arrival
                continue
            request = self._request = queue.popleft()
            server.last_request = self._since = monotonic()
            self._head_sent = self._continued = False
            self._head_since = None
            try:
                response = await server.handler(request)
            except (Exception, asyncio.CancelledError) as error:
                response = server.on_error(self._as_http_error(error))
            try:
                keep = self._send(request, response)
                if self._writable or type(response.body) is not bytes or response.takeover:
                    keep = await self._finish(request, response) and keep
            finally:
                if response.on_done:
                    response.on_done()
            if not (keep and request.complete):
                return
            # Let go of the payloads: an idle connection must not hold them.
            self._request = None
            del request, response
            self._since = monotonic()
        await self._leave_http1()

    def _as_http_error(self, error: BaseException) -> HttpError:
        if isinstance(error, HttpError):
            return error
        if isinstance(error, asyncio.CancelledError):
            if not self._overdue:
                raise error
            self._task.uncancel()
            assert self._request
            self._request.keep_alive = False
            return HttpError(504, f"no answer was ready within {self._server.timeouts.write:g} s")
        log.error("A handler failed", exc_info=error)
        return HttpError(500, "internal error; the server's log has the details")

    def _send(self, request: Request, response: Response) -> bool:
        """Write the head, and the body unless it streams. Returns whether the connection can be used again."""
        if self.transport.is_closing():
            raise asyncio.CancelledError
        status, body, length = response.status, response.body, response.length
        keep = request.keep_alive and not self._server.closing
        if type(body) is not bytes:
            body = b""
        elif length is None:
            length = len(body)
            keep = keep and request.complete

        if status in (101, 204, 304):
            framing = body = b""
        elif length is not None:
            framing = b"content-length: %d\r\n" % length
        elif request.legacy:
            framing, keep = b"", False
        else:
            framing = b"transfer-encoding: chunked\r\n"
        if status != 101 and (request.legacy or not keep):
            framing += b"connection: keep-alive\r\n" if keep else b"connection: close\r\n"

        line = _STATUS_LINES.get(status) or b"HTTP/1.1 %d \r\n" % status
        head = b"%b%b%b\r\n" % (line, encode_headers(response.headers), framing)
        self._write(head, b"" if request.method == b"HEAD" else body)
        self._head_sent = True
        return keep

    async def _finish(self, request: Request, response: Response) -> bool:
        if response.takeover:
            await self._hand_over(response.takeover)
            return False
        body, length = response.body, response.length
        if not isinstance(body, bytes) and request.method != b"HEAD" and response.status not in (204, 304):
            await self._write_stream(body, length, chunked=length is None and not request.legacy)
        if self._writable:
            await self._writable.wait()
        return True

    async def _leave_http1(self) -> None:
        if self._upgraded_bytes is not None and self._server.http2:
            self._server.last_request = monotonic()
            await self._hand_over(self._server.http2)
            return
        request = Request(self, [], None)
        request.method, request.keep_alive, request.legacy = b"GET", False, False
        self._send(request, self._server.on_error(self._refusal or HttpError(505, "this server speaks HTTP/1.1 only")))

    async def _hand_over(self, takeover: Takeover) -> None:
        self._taken_over = True
        self.pause()
        try:
            await takeover(self.transport, self._upgraded_bytes or b"")
        finally:
            self._server.connections.discard(self)
            self.transport.close()

    def _end(self) -> None:
        self._request = None
        if self._overdue:
            self.transport.abort()
        else:
            self.transport.close()

    def _linger(self) -> None:
        """Close, after letting a caller that may still be sending read its answer."""
        sending = self._arriving or self._refusal or self._queue
        self._request = self._parser = self._upgraded_bytes = self._arriving = None
        self._queue.clear()
        if sending and not self.transport.is_closing():
            self._lingering, self._since = True, monotonic()
            self.transport.write_eof()
            self.want_more()
        else:
            self.transport.close()

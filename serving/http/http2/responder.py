"""A server's end of a connection: each stream is a request, with a task of its own."""

import asyncio
import re
from time import monotonic
from typing import cast

from h2 import events
from h2.errors import ErrorCodes
from h2.exceptions import ProtocolError

from serving.http import grpc
from serving.http.budget import PATIENCE_SECONDS, Share
from serving.http.errors import HttpError, StreamReset
from serving.http.goaway import ANY_STREAM, GRACE_SECONDS, goaway
from serving.http.headers import HEADER_COUNT_LIMIT, Headers, without
from serving.http.http2.connection import Http2Connection, Stream, declared_length
from serving.http.messages import REQUEST_BYTES, Request, Response
from serving.http.stall import Stall, stalled
from serving.http.state import ServerState, WriteClock, as_http_error, head_too_large, log_broken_response

# HTTP/2 can carry what would end a request line of HTTP/1.1, to which a handler may pass these on.
_REQUEST_LINE = re.compile(rb"[A-Za-z-]+ (/[^\x00-\x20\x7f]*|\*)")
# Some clients fail their open calls on a GOAWAY, so one that is only meant to save work waits for a pause, this long.
_PAUSE_AWAITED_SECONDS = 2.0


class Http2Responder(Http2Connection):
    def __init__(self, server: ServerState, client: str) -> None:
        super().__init__(server.budget, client_side=False)
        self.server, self.client = server, client
        self.last_began = self.last_ended = monotonic()
        self.first_answered: float | None = None
        self._warned_at: float | None = None
        self._finished = False

    def __str__(self) -> str:
        return "the caller"

    async def run(self, transport: asyncio.Transport, received: bytes) -> None:
        if not transport.is_closing():
            self.start(transport, received)
            await asyncio.wait([self.closed])

    def go_away(self) -> None:
        """Ask the caller to finish its calls, and to take new ones elsewhere."""
        if self._warned_at is None and not self.transport.is_closing():
            self._warned_at = monotonic()
            self.flush()
            self.transport.write(goaway(ANY_STREAM))

    def check_deadlines(self, now: float) -> None:
        for call in list(self.streams.values()):
            cast(_Call, call).check_deadlines(now)
        idle_for = 0 if self.streams else now - self.last_ended
        if self._warned_at is not None:
            if not self.streams and now - self._warned_at > GRACE_SECONDS:
                self._close(idle_for)
        elif (
            0 < self.server.timeouts.idle < idle_for
            or (self._budget.is_full and idle_for > PATIENCE_SECONDS)
            or self._is_better_relayed()
        ):
            self.go_away()

    def receive(self, data: memoryview) -> None:
        if not self._finished:
            super().receive(data)

    def _is_better_relayed(self) -> bool:
        if not self.server.relay or self.first_answered is None:
            return False
        return not self.streams or self.last_began - self.first_answered > _PAUSE_AWAITED_SECONDS

    def _close(self, idle_for: float) -> None:
        """The caller closes its end when it has read ours, or is cut off a little later."""
        if self._writable:
            if idle_for > PATIENCE_SECONDS and (self._budget.is_full or 0 < self.server.timeouts.stall < idle_for):
                self.transport.abort()
        elif not (self._finished or self.transport.is_closing()):
            self._finished = True
            self.flush()
            self.transport.write(goaway(self.h2.highest_inbound_stream_id))
            self.transport.write_eof()
            self._loop.call_later(GRACE_SECONDS, self.transport.abort)

    def _dispatch(self, event: events.Event) -> None:
        if isinstance(event, events.RequestReceived):
            self.server.last_request = self.last_began = monotonic()
            _Call(self, event.stream_id, event.headers)
        else:
            super()._dispatch(event)


class _Call(Stream):
    connection: Http2Responder

    def __init__(self, connection: Http2Responder, number: int, head: Headers) -> None:
        super().__init__(connection, number)
        self._server = server = connection.server
        self._began = connection.last_began
        self._head_sent = self._overdue = False
        self._upload, self._download, self._write_clock = Stall(), Stall(), WriteClock()

        pseudo = {name: value for name, value in head if name.startswith(b":")}
        headers = head[len(pseudo) :]
        if authority := pseudo.get(b":authority"):
            headers = [(b"host", authority), *without(headers, b"host")]
        share = Share(server.budget, REQUEST_BYTES + sum(len(name) + len(value) + 128 for name, value in head))
        request = self.incoming = Request(
            source=self,
            method=pseudo[b":method"],
            target=pseudo.get(b":path", b""),
            headers=headers,
            length=declared_length(headers),
            share=share,
            trailers=[],
            client=connection.client,
            session=connection.closed,
        )
        self._is_grpc = grpc.is_call(request)
        self._task = asyncio.create_task(self._answer(request))
        self._task.add_done_callback(lambda _: share.close())

    def end(self, cause: HttpError) -> None:
        if self.incoming:
            self._overdue = False
            self._task.cancel()
            self._leave()

    def check_deadlines(self, now: float) -> None:
        if not (request := self.incoming):
            return
        timeouts, budget, waited = self._server.timeouts, self._server.budget, now - self._began
        # A gRPC stream may be silent for as long as its two ends like, unless its memory is needed.
        limit = 0 if self._is_grpc else timeouts.stall
        received = request.received if request.is_awaited and not self._is_grpc else None
        if self._download.is_over(now, self.sent if self.is_blocked else None, request.share.held, limit, budget):
            self.reset(ErrorCodes.CANCEL)
            self.end(stalled())
        elif self._upload.is_over(now, received, REQUEST_BYTES, limit, budget):
            request.fail(stalled())
        elif not request.complete and 0 < timeouts.read < waited:
            request.fail(self._server.incomplete())
        sent = self.sent if self._head_sent else None
        if self._write_clock.is_over(timeouts, now, self._began, sent) and self.incoming and not self._overdue:
            self._overdue = True
            self._task.cancel()

    async def _answer(self, request: Request) -> None:
        code = ErrorCodes.NO_ERROR  # If the request is still coming, this tells the caller to stop.
        try:
            response = await self._response(request)
            try:
                await self._send(request, response)
            finally:
                if response.on_done:
                    response.on_done()
        except StreamReset as error:
            code = cast(ErrorCodes, error.code)
        except (asyncio.CancelledError, ProtocolError):
            code = ErrorCodes.CANCEL
        except Exception as error:
            log_broken_response(error)
            if self._is_grpc and self._head_sent and self.incoming:
                self.send_head(grpc.error_trailers(as_http_error(error)), last=True)
            else:
                code = ErrorCodes.INTERNAL_ERROR
        if self.incoming:
            if code != ErrorCodes.NO_ERROR or not request.complete or not self._head_sent:
                self.reset(code)
            self._leave()

    async def _response(self, request: Request) -> Response:
        try:
            if len(request.headers) > HEADER_COUNT_LIMIT:
                raise head_too_large()
            if not _REQUEST_LINE.fullmatch(b"%b %b" % (request.method, request.target)):
                raise HttpError(400, "malformed request: the method or the path is not valid")
            response = await self._server.handler(request)
        except StreamReset:
            raise
        except Exception as error:
            return self._error_response(as_http_error(error))
        except asyncio.CancelledError:
            if not self._overdue:
                raise
            self._task.uncancel()
            return self._error_response(self._server.too_late())
        self.connection.first_answered = self.connection.first_answered or monotonic()
        return response

    def _error_response(self, error: HttpError) -> Response:
        return grpc.error_response(error) if self._is_grpc else self._server.error_response(error)

    async def _send(self, request: Request, response: Response) -> None:
        body, length = response.body, response.length
        head = [(b":status", b"%d" % response.status), *response.headers]
        if length is None and isinstance(body, bytes) and not self._is_grpc:
            length = len(body)
        if length is not None and response.status not in (204, 304):
            head.append((b"content-length", b"%d" % length))
        last = request.method == b"HEAD" or response.status in (204, 304) or not (body or response.trailers)
        self.send_head(head, last=last)
        self._head_sent = True
        if not last:
            await self.send_body(body, response.trailers)

    def _leave(self) -> None:
        self.connection.streams.pop(self.number, None)
        self.connection.last_ended = monotonic()
        self.incoming = None

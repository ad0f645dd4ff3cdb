"""A client's end of a connection, which carries many calls at once."""

import asyncio
from collections.abc import Awaitable, Callable

from h2 import events
from h2.errors import ErrorCodes
from h2.exceptions import ProtocolError

from serving.http.budget import Budget
from serving.http.errors import ConnectError, HttpError, StreamReset, UpstreamError
from serving.http.headers import Headers, first, without
from serving.http.http2.connection import MOST_STREAMS, Http2Connection, Stream, declared_length
from serving.http.messages import Body, Reply, Request
from serving.http.tunnel import End
from serving.http.urls import Origin

_GREETING_SECONDS = 10
# A server that limits the age of its connections may have retired one by the time its greeting is read.
_MOST_CONNECTS = 3
# Stream numbers end at 2**31.
_LAST_STREAM = 2**30


class Channels:
    """Each caller's connection gets its own to a server, so a server that spreads its work by connection still can."""

    def __init__(self, connect: Callable[[Origin, Budget], Awaitable[End]]) -> None:
        self._connect = connect
        self._by_session: dict[asyncio.Future[None], tuple[asyncio.Lock, list[_Channel]]] = {}

    async def request(self, origin: Origin, request: Request, headers: Headers, body: Body) -> Reply:
        """Send a caller's request on, with these headers and this body, and return once the reply's head is in."""
        call = _Call(await self._channel(origin, request), request)
        try:
            result = await call.begin(headers, body)
        except BaseException:
            call.abort()
            raise
        if isinstance(result, HttpError):
            raise result.anew()
        return result

    async def _channel(self, origin: Origin, request: Request) -> "_Channel":
        assert request.session
        if request.session not in self._by_session:
            self._by_session[request.session] = (asyncio.Lock(), [])
            request.session.add_done_callback(self._close)
        connecting, channels = self._by_session[request.session]
        async with connecting:
            channels[:] = [channel for channel in channels if not channel.closed.done()]
            for channel in channels:
                if channel.origin == origin and channel.has_room:
                    return channel
            budget = request.share.budget
            for _ in range(_MOST_CONNECTS):
                channel = _Channel(origin, budget)
                await channel.greet(await self._connect(origin, budget))
                if channel.has_room:
                    channels.append(channel)
                    return channel
                channel.transport.abort()
            raise ConnectError(f"cannot connect to {origin}: it takes no new calls")

    def _close(self, session: "asyncio.Future[None]") -> None:
        for channel in self._by_session.pop(session)[1]:
            channel.transport.abort()


class _Channel(Http2Connection):
    def __init__(self, origin: Origin, budget: Budget) -> None:
        super().__init__(budget, client_side=True)
        self.origin = origin
        self._greeted: asyncio.Future[None] = self._loop.create_future()
        self._retired = False

    def __str__(self) -> str:
        return str(self.origin)

    @property
    def has_room(self) -> bool:
        if self._retired or self.transport.is_closing() or self.h2.highest_outbound_stream_id > _LAST_STREAM:
            return False
        return len(self.streams) < min(self.h2.remote_settings.max_concurrent_streams, MOST_STREAMS)

    async def greet(self, end: End) -> None:
        """The server's first frame says how many calls it takes."""
        self.start(end.transport, end.received)
        try:
            done = asyncio.FIRST_COMPLETED
            await asyncio.wait([self._greeted, self.closed], timeout=_GREETING_SECONDS, return_when=done)
            if not self._greeted.done():
                raise ConnectError(f"cannot connect to {self.origin}: it does not take calls in cleartext HTTP/2")
        except BaseException:
            self.transport.abort()
            raise

    def close_if_spent(self) -> None:
        if self._retired and not self.streams:
            self.transport.abort()

    def _dispatch(self, event: events.Event) -> None:
        if isinstance(event, events.ConnectionTerminated):
            self._retired = True
            for number, call in list(self.streams.items()):
                if number > (event.last_stream_id or 0):
                    call.end(StreamReset(f"{self} is stopping, and did not begin the call", ErrorCodes.REFUSED_STREAM))
            self.close_if_spent()
        elif isinstance(event, events.RemoteSettingsChanged) and not self._greeted.done():
            self._greeted.set_result(None)
        else:
            super()._dispatch(event)


class _Call(Stream):
    connection: _Channel

    def __init__(self, channel: _Channel, request: Request) -> None:
        super().__init__(channel, channel.h2.get_next_available_stream_id())
        self._answer: asyncio.Future[Reply | HttpError] | None = None
        self._request = request
        self._upload: asyncio.Task[None] | None = None
        self._all_sent = False

    def begin(self, headers: Headers, body: Body) -> "asyncio.Future[Reply | HttpError]":
        request = self._request
        head = [
            (b":method", request.method),
            (b":scheme", b"http"),
            (b":authority", first(headers, b"host") or str(self.connection).encode()),
            (b":path", request.target),
            *without(headers, b"host"),
        ]
        if first(request.headers, b"te"):
            head.append((b"te", b"trailers"))
        if request.length is not None:
            head.append((b"content-length", b"%d" % request.length))
        self._all_sent = not (body or request.trailers)
        self.send_head(head, last=self._all_sent)
        if not self._all_sent:
            self._upload = asyncio.create_task(self._send(body))
        self._answer = asyncio.get_running_loop().create_future()
        return self._answer

    def abort(self) -> None:
        if self.number in self.connection.streams:
            self.reset(ErrorCodes.CANCEL)
            self.end(UpstreamError("the caller gave up"))

    def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.ResponseReceived):
            (_, status), *headers = event.headers
            if not (len(status) == 3 and status.isdigit()):
                self.reset(ErrorCodes.PROTOCOL_ERROR)
                self.end(UpstreamError(f"{self.connection} sent a malformed answer"))
            else:
                reply = self.incoming = Reply(
                    source=self,
                    status=int(status),
                    headers=headers,
                    length=declared_length(headers),
                    share=self._request.share,
                    trailers=[],
                )
                self._deliver(reply)
            return
        super().on_event(event)
        if isinstance(event, events.StreamEnded):
            if not self._all_sent:
                self.reset(ErrorCodes.CANCEL)
            self.end(UpstreamError(f"{self.connection} ended the call without answering"))

    def end(self, cause: HttpError) -> None:
        super().end(cause)
        if self._upload:
            self._upload.cancel()
            self._upload = None
        self._deliver(cause)
        self.connection.close_if_spent()

    def _deliver(self, result: Reply | HttpError) -> None:
        answer, self._answer = self._answer, None
        if answer and not answer.done():
            answer.set_result(result)

    async def _send(self, body: Body) -> None:
        try:
            await self.send_body(body, self._request.trailers)
            self._all_sent = True
        except (HttpError, ProtocolError) as error:
            self._upload = None
            self.reset(ErrorCodes.CANCEL)
            self.end(error.anew() if isinstance(error, HttpError) else UpstreamError(f"the call broke off: {error}"))
        self._upload = None

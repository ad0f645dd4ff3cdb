"""What both ends of a connection share: `h2`'s state, its limits, and streams that carry bodies under flow control."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import cast

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import ProtocolError
from h2.settings import SettingCodes, Settings
from hyperframe.frame import Frame, GoAwayFrame

from serving.http.body import Incoming
from serving.http.budget import Budget, Share, out_of_room
from serving.http.errors import HttpError, StreamReset, UpstreamError
from serving.http.headers import HEAD_LIMIT, Headers, first
from serving.http.messages import Body
from serving.http.sockets import Socket

MOST_STREAMS = 1024
STREAM_WINDOW = 512 * 2**10

# The connection's own window is always reopened at once, so that one stuck call holds up no other.
_CONNECTION_WINDOW = 16 * 2**20
_FRAME_BYTES = 64 * 2**10
_CONNECTION_BYTES = 48 * 2**10
# A peer that provokes answers, as with PING, and reads none of them.
_MOST_UNSENT = 2**20
# When the budget is spent, a stream that has more than this waiting is ended. A window cannot be taken back.
_BACKLOG_WHEN_FULL = 16 * 2**10


class _State(H2Connection):
    MAX_CLOSED_STREAMS = 1

    def _stream_is_closed_by_reset(self, stream_id: int) -> bool:
        """Late frames are never fatal, which spares the megabytes that `h2` keeps on how each stream ended."""
        return True

    def _receive_goaway_frame(self, frame: GoAwayFrame) -> tuple[list[Frame], list[events.Event]]:
        """`h2` would end every stream here, though a GOAWAY lets those that are open finish."""
        event = events.ConnectionTerminated()
        event.last_stream_id = frame.last_stream_id
        return [], [event]


class Http2Connection(Socket):
    def __init__(self, budget: Budget, *, client_side: bool) -> None:
        super().__init__(budget)
        self.streams: dict[int, Stream] = {}
        self.closed: asyncio.Future[None] = self._loop.create_future()
        self.h2 = _State(
            H2Configuration(
                client_side,
                validate_outbound_headers=False,
                normalize_outbound_headers=False,
                normalize_inbound_headers=False,
            )
        )
        limits = {
            SettingCodes.ENABLE_PUSH: 0,
            SettingCodes.MAX_CONCURRENT_STREAMS: MOST_STREAMS,
            SettingCodes.MAX_HEADER_LIST_SIZE: HEAD_LIMIT,
            SettingCodes.INITIAL_WINDOW_SIZE: STREAM_WINDOW,
            SettingCodes.MAX_FRAME_SIZE: _FRAME_BYTES,
        }
        self.h2.local_settings = Settings(client_side, limits)
        self.h2.max_inbound_frame_size = _FRAME_BYTES
        self._share = Share(budget)
        self._unacknowledged = 0
        self._unparsed = 0
        self._flush_due = False

    def start(self, transport: asyncio.Transport, received: bytes) -> None:
        self.take_over(transport)
        self.h2.initiate_connection()
        self.h2.increment_flow_control_window(_CONNECTION_WINDOW)
        self.receive(memoryview(received))

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._tiny if self._budget.is_full else self._medium

    def receive(self, data: memoryview) -> None:
        try:
            found = self.h2.receive_data(data)
        except ProtocolError:
            self.flush()  # `h2` has put the cause into a GOAWAY.
            self.transport.abort()
            return
        self._unparsed = len(data) if found else self._unparsed + len(data)
        for event in found:
            self._dispatch(event)
        if self._unacknowledged > _CONNECTION_WINDOW // 2:
            self.h2.increment_flow_control_window(self._unacknowledged)
            self._unacknowledged = 0
        self.flush()
        if self._unparsed > 4 * _FRAME_BYTES or self.transport.get_write_buffer_size() > _MOST_UNSENT:
            self.transport.abort()
        elif len(data) == len(self._medium):
            # The loop would read 31 times more before anything else ran, which for tiny frames takes seconds.
            self.pause()
            self._loop.call_soon(self.want_more)

    def connection_lost(self, exc: Exception | None) -> None:
        self._share.close()
        self.closed.set_result(None)
        for stream in list(self.streams.values()):
            stream.end(UpstreamError(f"{self} closed the connection in the middle of a call"))

    def eof_received(self) -> None:
        self.transport.abort()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._wake_senders()

    def sendable(self, stream: int) -> int:
        if self._writable:
            return 0
        return min(self.h2.local_flow_control_window(stream), self.h2.max_outbound_frame_size, _FRAME_BYTES)

    def flush(self) -> None:
        self._flush_due = False
        if (data := self.h2.data_to_send()) and not self.transport.is_closing():
            self.transport.write(data)
        unsent = self.transport.get_write_buffer_size() if self._writable else 0
        self._share.add(_CONNECTION_BYTES + self._unparsed + unsent - self._share.held)

    def flush_soon(self) -> None:
        """What several streams send in one turn of the loop goes in one write."""
        if not self._flush_due:
            self._flush_due = True
            self._loop.call_soon(self.flush)

    def _dispatch(self, event: events.Event) -> None:
        stream = self.streams.get(getattr(event, "stream_id", 0))
        if isinstance(event, events.DataReceived):
            self._unacknowledged += event.flow_controlled_length
            if stream:
                stream.on_data(event.data, event.flow_controlled_length)
        elif isinstance(event, events.WindowUpdated | events.RemoteSettingsChanged):
            self._wake_senders(stream)
        elif stream:
            stream.on_event(event)

    def _wake_senders(self, only: "Stream | None" = None) -> None:
        for stream in [only] if only else self.streams.values():
            stream.wake_sender()


class Stream:
    """One call. It is the `Source` of the message that comes in, and sends the one that goes out."""

    def __init__(self, connection: Http2Connection, number: int) -> None:
        self.connection, self.number = connection, number
        self.incoming: Incoming | None = None
        self.sent = 0
        self._paused = False
        self._unacknowledged = 0
        self._may_send: asyncio.Future[None] | None = None
        connection.streams[number] = self

    @property
    def is_blocked(self) -> bool:
        """Whether it waits for the peer to take more."""
        return self._may_send is not None

    def pause(self) -> None:
        self._paused = True

    def want_more(self) -> None:
        self._paused = False
        if self._unacknowledged >= STREAM_WINDOW // 2 and self.number in self.connection.streams:
            with suppress(ProtocolError, KeyError):  # A frame that has yet to be dispatched may have closed it.
                self.connection.h2.increment_flow_control_window(self._unacknowledged, self.number)
            self._unacknowledged = 0
            self.connection.flush_soon()

    def on_data(self, data: bytes, size: int) -> None:
        self._unacknowledged += size
        if (incoming := self.incoming) and data:
            backlog = incoming.buffered
            incoming.feed(data)
            if backlog > _BACKLOG_WHEN_FULL and incoming.share.budget.is_full:
                self.reset(ErrorCodes.ENHANCE_YOUR_CALM)
                self.end(out_of_room())
        if not self._paused:
            self.want_more()

    def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.StreamReset):
            self.end(StreamReset(f"{self.connection} reset the call", event.error_code))
        elif self.incoming and isinstance(event, events.TrailersReceived):
            cast(Headers, self.incoming.trailers).extend(event.headers)
        elif self.incoming and isinstance(event, events.StreamEnded):
            self.incoming.finish()

    def end(self, cause: HttpError) -> None:
        """Nothing more can be sent or received."""
        self.connection.streams.pop(self.number, None)
        incoming, self.incoming = self.incoming, None
        if incoming and not incoming.complete:
            incoming.fail(cause)

    def reset(self, code: int) -> None:
        with suppress(ProtocolError):  # It has ended already.
            self.connection.h2.reset_stream(self.number, code)
        self.connection.flush_soon()

    def wake_sender(self) -> None:
        may_send, self._may_send = self._may_send, None
        if may_send and not may_send.done():
            may_send.set_result(None)

    def send_head(self, head: Headers, *, last: bool) -> None:
        self.connection.h2.send_headers(self.number, head, end_stream=last)
        self.connection.flush_soon()

    async def send_body(self, body: Body, trailers: Sequence[tuple[bytes, bytes]]) -> None:
        """Send it no faster than the peer takes it, and end our side. Raises ProtocolError if the stream is gone."""
        if isinstance(body, bytes):
            await self._send_data(body, last=not trailers)
        else:
            async for chunk in body:
                await self._send_data(chunk, last=False)
                del chunk
        if trailers:
            self.send_head(list(trailers), last=True)
        elif not (body and isinstance(body, bytes)):
            self.connection.h2.end_stream(self.number)
            self.connection.flush_soon()

    async def _send_data(self, data: bytes, *, last: bool) -> None:
        connection, at = self.connection, 0
        while at < len(data):
            if (size := connection.sendable(self.number)) <= 0:
                self._may_send = asyncio.get_running_loop().create_future()
                await self._may_send
                continue
            piece = data[at : at + size]
            at += len(piece)
            self.sent += len(piece)
            connection.h2.send_data(self.number, piece, end_stream=last and at == len(data))
            if len(piece) < 4096:
                connection.flush_soon()
            else:
                connection.flush()


def declared_length(headers: Headers) -> int | None:
    """`h2` has checked that it is a number, and checks the body against it."""
    return None if (length := first(headers, b"content-length")) is None else int(length)

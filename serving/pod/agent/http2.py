"""Cleartext HTTP/2, such as gRPC.

Connections are relayed byte for byte, so trailers, flow control and streaming work as they do without the agent. The
frames are only read in passing: to log payloads, and to find a gap in which to tell the caller that the pod is going.
"""

import asyncio
import logging
from collections.abc import Callable
from typing import cast

import hpack
from hyperframe.exceptions import HyperframeError
from hyperframe.frame import (
    ContinuationFrame,
    DataFrame,
    Frame,
    GoAwayFrame,
    HeadersFrame,
    PushPromiseFrame,
    RstStreamFrame,
)

from serving.http.errors import ConnectError
from serving.http.messages import Headers, first
from serving.http.pool import Pool
from serving.http.tunnel import End, open_end, splice
from serving.http.urls import Origin
from serving.pod.agent.logger.logger import PayloadLogger
from serving.pod.agent.logger.records import Capture, Exchange

log = logging.getLogger(__name__)

_PREFACE_BYTES = 24
_FRAME_HEAD_BYTES = 9
_LARGEST_HEADER_BLOCK = 2**20
_MOST_STREAMS = 10_000
_GOAWAY_SECONDS = 1.0
# The highest stream number lets every call that is under way finish.
_GO_AWAY = GoAwayFrame(0, last_stream_id=2**31 - 1).serialize()


class _Frames:
    """Splits what one end sends into frames. It gives up at the first thing that it does not understand."""

    def __init__(self, on_frame: Callable[[Frame, Headers | None], None] | None, skip: int = 0) -> None:
        self._on_frame = on_frame
        self._skip = skip
        self._buffer = bytearray()
        self._opening: Frame | None = None
        self._block = b""
        self._decoder = hpack.Decoder(_LARGEST_HEADER_BLOCK)
        self._decoder.max_allowed_table_size = _LARGEST_HEADER_BLOCK
        self._seen = self._lost = False

    @property
    def between_frames(self) -> bool:
        return self._seen and not (self._lost or self._buffer or self._opening)

    def feed(self, data: bytes) -> None:
        if self._lost:
            return
        self._buffer += data[self._skip :]
        self._skip = max(self._skip - len(data), 0)
        try:
            while len(self._buffer) >= _FRAME_HEAD_BYTES:
                frame, length = Frame.parse_frame_header(memoryview(self._buffer[:_FRAME_HEAD_BYTES]))
                if len(self._buffer) < (end := _FRAME_HEAD_BYTES + length):
                    return
                if self._on_frame:
                    frame.parse_body(memoryview(self._buffer[_FRAME_HEAD_BYTES:end]))
                del self._buffer[:end]
                self._take(frame)
        except (HyperframeError, hpack.HPACKError) as error:
            log.warning("An HTTP/2 connection is relayed but no longer logged: %s", error)
            self._lost = True
            self._buffer.clear()

    def _take(self, frame: Frame) -> None:
        self._seen = True
        headers = None
        if isinstance(frame, HeadersFrame | PushPromiseFrame | ContinuationFrame):
            self._opening, self._block = self._opening or frame, self._block + frame.data
            if len(self._block) > _LARGEST_HEADER_BLOCK:
                raise hpack.OversizedHeaderListError("the headers are too large")
            if "END_HEADERS" not in frame.flags:
                return
            # Every block is decoded, trailers too, since each changes the table that later ones refer to.
            headers = cast(Headers, self._decoder.decode(self._block, raw=True))
            frame, self._opening, self._block = self._opening, None, b""
        if self._on_frame:
            self._on_frame(frame, headers)


class _Streams:
    """Makes a request record and a response record of each stream of a connection."""

    def __init__(self, logger: PayloadLogger) -> None:
        self._logger = logger
        self._newest = 0
        self._unanswered: dict[int, Exchange] = {}
        self._requests: dict[int, Capture] = {}
        self._responses: dict[int, Capture] = {}

    def from_caller(self, frame: Frame, headers: Headers | None) -> None:
        if headers is not None and frame.stream_id > self._newest and len(self._unanswered) < _MOST_STREAMS:
            self._newest = frame.stream_id
            self._unanswered[frame.stream_id] = exchange = self._logger.begin(headers)
            if capture := self._logger.capture(exchange, "request", headers):
                self._requests[frame.stream_id] = capture
        self._follow(frame, self._requests)

    def from_server(self, frame: Frame, headers: Headers | None) -> None:
        status = first(headers or (), b":status")
        exchange = self._unanswered.pop(frame.stream_id, None) if status and not status.startswith(b"1") else None
        if exchange and status == b"200" and (capture := self._logger.capture(exchange, "response", headers or ())):
            self._responses[frame.stream_id] = capture
        self._follow(frame, self._responses)

    def close(self) -> None:
        for capture in (*self._requests.values(), *self._responses.values()):
            capture.finish()

    def _follow(self, frame: Frame, captures: dict[int, Capture]) -> None:
        stream = frame.stream_id
        if isinstance(frame, DataFrame) and stream in captures:
            captures[stream].add(frame.data)
        if isinstance(frame, RstStreamFrame):
            self._unanswered.pop(stream, None)
            ended = [self._requests.pop(stream, None), self._responses.pop(stream, None)]
        else:
            ended = [captures.pop(stream, None)] if "END_STREAM" in frame.flags else []
        for capture in filter(None, ended):
            capture.finish()


class _Connection:
    def __init__(self, caller: asyncio.Transport, streams: _Streams | None) -> None:
        self._caller = caller
        self._from_server = _Frames(streams.from_server if streams else None)
        self.observe_caller = _Frames(streams.from_caller, _PREFACE_BYTES).feed if streams else None
        self._goaway_pending = False

    def observe_server(self, data: bytes) -> None:
        self._from_server.feed(data)
        if self._goaway_pending:
            asyncio.get_running_loop().call_soon(self._write_goaway)  # Once `data` has been passed on.

    def send_goaway(self) -> None:
        self._goaway_pending = True
        self._write_goaway()

    def _write_goaway(self) -> None:
        if self._goaway_pending and self._from_server.between_frames and not self._caller.is_closing():
            self._goaway_pending = False
            self._caller.write(_GO_AWAY)


class Http2Relay:
    def __init__(self, pool: Pool, server: Origin, logger: PayloadLogger | None) -> None:
        self._pool = pool
        self._server = server
        self._logger = logger
        self._connections: set[_Connection] = set()
        self._draining = False

    async def relay(self, transport: asyncio.Transport, received: bytes) -> None:
        streams = _Streams(self._logger) if self._logger else None
        connection = _Connection(transport, streams)
        try:
            server = await open_end(self._pool, self._server, connection.observe_server)
        except ConnectError:
            return  # A gRPC caller sees UNAVAILABLE, as it would for a 502.
        self._connections.add(connection)
        if self._draining:
            asyncio.get_running_loop().call_later(_GOAWAY_SECONDS, connection.send_goaway)
        try:
            await splice(End(transport, received, connection.observe_caller), server)
        finally:
            self._connections.discard(connection)
            if streams:
                streams.close()

    def drain(self) -> None:
        """Ask callers to finish their calls and take new ones elsewhere."""
        self._draining = True
        for connection in self._connections:
            connection.send_goaway()

"""An HTTP/2 connection that is passed on byte for byte.

Only the frames' nine-byte headers are read: to know whether a call is open, and to find a gap for a GOAWAY.
"""

import asyncio
import struct
from collections.abc import Callable
from time import monotonic

from hyperframe.frame import ContinuationFrame, DataFrame, GoAwayFrame, HeadersFrame, PushPromiseFrame, RstStreamFrame

from serving.http.budget import Budget
from serving.http.goaway import ANY_STREAM, GRACE_SECONDS, goaway
from serving.http.tunnel import End, splice

_PREFACE_SIZE = 24
_FRAME_HEADER = struct.Struct(">IBI")
_END_STREAM, _END_HEADERS = 0x1, 0x4
_HEADER_BLOCKS = (HeadersFrame.type, PushPromiseFrame.type, ContinuationFrame.type)


class _Frames:
    """Follows what one end sends, and calls `on_frame` with the type, flags and stream of each frame."""

    def __init__(self, skip: int = 0) -> None:
        self._skip = skip
        self._partial = b""
        self._may_end = False
        """Whether another frame may follow the current one. None may precede SETTINGS, or split a header block."""

    @property
    def is_at_gap(self) -> bool:
        return self._may_end and not (self._skip or self._partial)

    def feed(self, data: bytes, on_frame: Callable[[int, int, int], None]) -> int | None:
        """Returns the last place in `data` at which a frame of our own would fit."""
        carried, gap = len(self._partial), None
        data, at = self._partial + data, self._skip
        while at <= len(data):
            if self._may_end and at >= carried:
                gap = at - carried
            if at + _FRAME_HEADER.size > len(data):
                break
            size_and_type, flags, stream = _FRAME_HEADER.unpack_from(data, at)
            at += _FRAME_HEADER.size + (size_and_type >> 8)
            type_ = size_and_type & 0xFF
            self._may_end = type_ not in _HEADER_BLOCKS or bool(flags & _END_HEADERS)
            on_frame(type_, flags, stream & ANY_STREAM)
        self._skip, self._partial = max(at - len(data), 0), data[at:]
        return gap


class Relay:
    """`on_use` is told when the connection goes from no call to some, and back. `on_end` is called last."""

    def __init__(
        self,
        server: End,
        budget: Budget,
        on_use: Callable[[bool], None] = lambda _: None,
        on_end: Callable[["Relay"], None] = lambda _: None,
    ) -> None:
        self._server, self._budget, self._on_use, self._on_end = server, budget, on_use, on_end
        self._from_caller, self._from_server = _Frames(_PREFACE_SIZE), _Frames()
        self._open: set[int] = set()
        self._newest = 0
        self._in_use = False
        self._leaving = False
        self._warned_at: float | None = None

    async def run(self, transport: asyncio.Transport, received: bytes) -> None:
        self._caller = transport
        try:
            caller = End(transport, received, self._see_caller)
            await splice(caller, self._server._replace(rewrite=self._see_server), self._budget)
        finally:
            self._set_use(False)
            self._on_end(self)

    def go_away(self) -> None:
        """Ask the caller to finish its calls, and to take new ones elsewhere."""
        self._leaving = True
        if self._warned_at is None and self._is_open() and self._from_server.is_at_gap:
            self._warned_at = monotonic()
            self._caller.write(goaway(ANY_STREAM))

    def check_deadlines(self, now: float) -> None:
        if self._warned_at is not None and now - self._warned_at > GRACE_SECONDS:
            self.close_if_idle()

    def close_if_idle(self) -> None:
        if self._is_open() and not self._in_use:
            if self._from_server.is_at_gap:
                self._caller.write(goaway(self._newest))
            self._server.transport.abort()

    def _is_open(self) -> bool:
        return not (self._server.transport.is_closing() or self._caller.is_closing())

    def _see_caller(self, data: bytes) -> bytes:
        self._from_caller.feed(data, self._on_callers_frame)
        self._update_use()
        return data

    def _see_server(self, data: bytes) -> bytes:
        gap = self._from_server.feed(data, self._on_servers_frame)
        self._update_use()
        if self._leaving and self._warned_at is None and gap is not None:
            self._warned_at = monotonic()
            return data[:gap] + goaway(ANY_STREAM) + data[gap:]
        return data

    def _on_callers_frame(self, type_: int, flags: int, stream: int) -> None:
        if type_ == HeadersFrame.type and stream > self._newest:
            self._newest = stream
            self._open.add(stream)
        elif type_ == RstStreamFrame.type:
            self._open.discard(stream)

    def _on_servers_frame(self, type_: int, flags: int, stream: int) -> None:
        if type_ == RstStreamFrame.type or (flags & _END_STREAM and type_ in (DataFrame.type, HeadersFrame.type)):
            self._open.discard(stream)
        elif type_ == GoAwayFrame.type:
            self._warned_at = float("inf")  # The server sees to the rest, and a GOAWAY of ours could contradict it.

    def _update_use(self) -> None:
        # The last call is over only when the last byte of its last frame has passed.
        self._set_use(bool(self._open) or (self._in_use and not self._from_server.is_at_gap))

    def _set_use(self, in_use: bool) -> None:
        if in_use != self._in_use:
            self._in_use = in_use
            self._on_use(in_use)

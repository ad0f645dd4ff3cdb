"""Counts the calls that are open on a relayed HTTP/2 connection, from the frames' headers alone."""

from collections.abc import Callable, Iterator

_PREFACE_SIZE = 24
_HEADER_SIZE = 9
_DATA, _HEADERS, _RST_STREAM, _GOAWAY = 0, 1, 3, 7
_END_STREAM = 1


class _Frames:
    def __init__(self, skip: int) -> None:
        self._skip = skip
        self._header = b""

    @property
    def at_boundary(self) -> bool:
        return not (self._skip or self._header)

    def feed(self, data: bytes) -> Iterator[tuple[int, int, int]]:
        """The type, flags and stream of each frame that begins in these bytes."""
        at = self._skip
        while at < len(data):
            missing = _HEADER_SIZE - len(self._header)
            self._header += data[at : at + missing]
            if len(self._header) < _HEADER_SIZE:
                at = len(data)
                break
            header, self._header = self._header, b""
            at += missing + int.from_bytes(header[:3])
            yield header[3], header[4], int.from_bytes(header[5:]) & 0x7FFFFFFF
        self._skip = at - len(data)


class Streams:
    """Calls `opened` when the connection goes from no call to some, and `closed` when it goes back."""

    def __init__(self, opened: Callable[[], None], closed: Callable[[], None]) -> None:
        self._opened, self._closed = opened, closed
        self._client, self._server = _Frames(_PREFACE_SIZE), _Frames(0)
        self._open: set[int] = set()
        self._newest = 0
        self.is_busy = False

    def from_client(self, data: bytes) -> None:
        for type_, _, stream in self._client.feed(data):
            if type_ == _HEADERS and stream > self._newest:
                self._newest = stream
                self._open.add(stream)
            elif type_ == _RST_STREAM:
                self._open.discard(stream)
        self._update_busy()

    def from_server(self, data: bytes) -> None:
        for type_, flags, stream in self._server.feed(data):
            if type_ == _RST_STREAM or (type_ in (_DATA, _HEADERS) and flags & _END_STREAM):
                self._open.discard(stream)
        self._update_busy()

    def goaway_frame(self) -> bytes:
        """A GOAWAY frame. It tells the client that a call which crosses it was not begun, and can be sent again."""
        frame = (8).to_bytes(3) + bytes([_GOAWAY, 0]) + bytes(4) + self._newest.to_bytes(4) + bytes(4)
        return frame if self._server.at_boundary else b""

    def _update_busy(self) -> None:
        # The last call is over only when the last byte of its last frame has passed.
        is_busy = bool(self._open) or (self.is_busy and not self._server.at_boundary)
        if is_busy != self.is_busy:
            self.is_busy = is_busy
            (self._opened if is_busy else self._closed)()

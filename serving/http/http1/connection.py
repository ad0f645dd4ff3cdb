"""What both ends of a connection share: collecting a message's head, and writing a body."""

from collections.abc import AsyncIterable

from serving.http.budget import Budget
from serving.http.headers import Headers
from serving.http.sockets import Socket

# Below this, copying a body next to its head costs less than a vectored write.
_JOINED = 16 * 2**10


class Connection(Socket):
    """The `on_` methods here and in the subclasses are httptools' callbacks."""

    def __init__(self, budget: Budget) -> None:
        super().__init__(budget)
        self._headers: Headers = []
        self._length: int | None = None
        self._head_size = 0
        # httptools buffers an unfinished header without telling, so count what it has taken in since it last
        # delivered part of a body or the end of a head.
        self._buffered = 0
        self._written = 0

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        if name == b"content-length":
            self._length = int(value)
        self._head_size += len(name) + len(value)
        self._headers.append((name, value))

    def _write(self, head: bytes, body: bytes) -> None:
        self._written += len(head) + len(body)
        if len(body) < _JOINED:
            self.transport.write(head + body)
        else:
            self.transport.writelines((head, body))

    async def _write_stream(self, body: AsyncIterable[bytes], length: int | None, *, chunked: bool) -> None:
        """Send a body no faster than the peer takes it. A body that breaks its declared length is an error."""
        sent = 0
        async for chunk in body:
            if self.transport.is_closing():
                return
            sent += len(chunk)
            if length is not None and sent > length:
                break
            if chunk:
                pieces = (b"%x\r\n" % len(chunk), chunk, b"\r\n") if chunked else (chunk,)
                self._written += sum(map(len, pieces))
                self.transport.writelines(pieces)
                del pieces, chunk
            if self._writable:
                await self._writable.wait()
        if length is not None and sent != length:
            raise ValueError(f"a body declared as {length} bytes has another size")
        if chunked and not self.transport.is_closing():
            self._write(b"0\r\n\r\n", b"")

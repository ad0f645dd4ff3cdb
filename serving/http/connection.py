"""What both ends of a connection share: collecting a message's head within a limit, and back-pressure."""

import asyncio
from collections.abc import AsyncIterable
from typing import cast

from serving.http.messages import Headers

HEAD_LIMIT = 64 * 2**10
HEADER_COUNT_LIMIT = 256

# Below this, copying a body next to its head costs less than a vectored write.
_SMALL = 16 * 2**10


class Connection(asyncio.Protocol):
    """The `on_` methods here and in the subclasses are httptools' callbacks."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._headers: Headers = []
        self._length: int | None = None
        self._head_size = 0
        # httptools buffers an unfinished header without telling, so count what it has taken in since it last
        # delivered part of a body or the end of a head.
        self._buffered = 0
        self._reading = True
        self._writable: asyncio.Event | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        if name == b"content-length":
            self._length = int(value)
        self._head_size += len(name) + len(value)
        self._headers.append((name, value))

    def pause(self) -> None:
        if self._reading and not self.transport.is_closing():
            self._reading = False
            self.transport.pause_reading()

    def want_more(self) -> None:
        if not self._reading and not self.transport.is_closing():
            self._reading = True
            self.transport.resume_reading()

    def pause_writing(self) -> None:
        self._writable = asyncio.Event()

    def resume_writing(self) -> None:
        if self._writable:
            self._writable.set()
            self._writable = None

    def _write(self, head: bytes, body: bytes) -> None:
        if len(body) < _SMALL:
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
            if not chunked:
                self.transport.write(chunk)
            elif chunk:
                self.transport.writelines((b"%x\r\n" % len(chunk), chunk, b"\r\n"))
            if self._writable:
                await self._writable.wait()
        if length is not None and sent != length:
            raise ValueError(f"a body declared as {length} bytes has another size")
        if chunked and not self.transport.is_closing():
            self.transport.write(b"0\r\n\r\n")

"""What every connection does, whatever it speaks: reading no more than the budget allows, and back-pressure."""

import asyncio
import mmap
import select
import socket
import struct
import threading
from typing import cast

from serving.http.budget import Budget

_TCP_BYTES_ACKNOWLEDGED = struct.Struct("120xQ")


class _ReadBuffers(threading.local):
    """The connections of an event loop read into one buffer, in turn."""

    def __init__(self) -> None:
        # A bytearray starts 16 bytes into a page, and on AMD the kernel copies to there several times more slowly.
        large = memoryview(mmap.mmap(-1, 256 * 2**10, flags=mmap.MAP_PRIVATE))
        self.sizes = (large, large[: 32 * 2**10], large[: 2 * 2**10])


_buffers = _ReadBuffers()


class Socket(asyncio.BufferedProtocol):
    """A subclass implements `receive`, and must copy what it keeps of the data."""

    transport: asyncio.Transport

    def __init__(self, budget: Budget) -> None:
        self._loop = asyncio.get_running_loop()
        self._budget = budget
        self._large, self._medium, self._tiny = _buffers.sizes
        self._reading = True
        self._writable: asyncio.Event | None = None
        """Is there for as long as anything that was written has not reached the kernel."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.set_write_buffer_limits(1, 0)

    def take_over(self, transport: asyncio.Transport) -> None:
        """Become the protocol of a connection that is open."""
        transport.set_protocol(self)
        self.connection_made(transport)
        transport.resume_reading()

    def get_buffer(self, sizehint: int) -> memoryview:
        budget = self._budget
        if 4 * budget.used < budget.limit:
            return self._large
        return self._medium if budget.used < budget.limit else self._tiny

    def buffer_updated(self, nbytes: int) -> None:
        self.receive(self._large[:nbytes])

    def receive(self, data: memoryview) -> None:
        raise NotImplementedError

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


def has_hung_up(transport: asyncio.Transport, *, only_reset: bool = False) -> bool:
    """For a socket that is not being read, of which the event loop would tell nothing."""
    poll = select.poll()
    poll.register(transport.get_extra_info("socket").fileno(), 0 if only_reset else getattr(select, "POLLRDHUP", 0))
    return bool(poll.poll(0))


def reset_on_close(transport: asyncio.Transport, reset: bool) -> None:
    if not transport.is_closing():
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))


def bytes_acknowledged(transport: asyncio.Transport) -> int | None:
    """How many bytes the peer's kernel has said that it received. Only Linux tells."""
    try:
        info = transport.get_extra_info("socket").getsockopt(
            socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_BYTES_ACKNOWLEDGED.size
        )
        return int(_TCP_BYTES_ACKNOWLEDGED.unpack(info)[0]) - 1  # The SYN counts as one.
    except (AttributeError, OSError, struct.error):
        return None

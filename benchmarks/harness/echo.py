"""A model that answers with its request. It shares the cores with what is measured, so it does no more than that."""

import asyncio
import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import cast

import httptools
import uvloop

from benchmarks.harness.program import module_server
from salver.local.ports import LOOPBACK

_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"


def echo_server(folder: Path) -> AbstractContextManager[int]:
    return module_server("the echo server", __name__, folder)


class _Connection(asyncio.Protocol):
    def __init__(self) -> None:
        self._parser = httptools.HttpRequestParser(self)
        self._received: list[bytes] = []

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, part: bytes) -> None:
        self._received.append(part)

    def on_message_complete(self) -> None:
        body = b"".join(self._received)
        self._received.clear()
        self._transport.writelines([_HEAD % len(body), body])


async def _serve(port: int) -> None:
    await asyncio.get_running_loop().create_server(_Connection, LOOPBACK, port, backlog=1024)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(_serve(int(sys.argv[1])))

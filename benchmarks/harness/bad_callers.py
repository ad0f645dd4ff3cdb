"""Callers at their worst, within the documented limits."""

import asyncio
import gzip
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache

import grpc

from benchmarks.harness.failure import Failure
from salver.local.ports import LOOPBACK

MIB = 2**20

Strain = Callable[[int], Awaitable[object]]
"""It is given a port, and may go on until it is cancelled."""


@cache
def _text(size: int) -> bytes:
    return b'{"instances":["%b"]}' % (b"x" * size)


def _head(length: int, behaviour: str = "echo", more: str = "") -> bytes:
    headers = f"host: m\r\nconnection: close\r\nx-behaviour: {behaviour}\r\n{more}content-length: {length}"
    return f"POST /v1/models/m:predict HTTP/1.1\r\n{headers}\r\n\r\n".encode()


async def _call(port: int, head: bytes, body: bytes, *, reads: bool = True) -> bytes:
    """The whole response, or nothing if the connection broke."""
    with suppress(ConnectionError):
        reader, writer = await asyncio.open_connection(LOOPBACK, port)
        try:
            writer.writelines((head, body))
            if not reads:
                writer.transport.pause_reading()
                await asyncio.Future()
            return await reader.read()
        finally:
            writer.transport.abort()
    return b""


def _crowd(count: int, head: bytes, body: Callable[[], bytes], *, reads: bool = True) -> Strain:
    return lambda port: asyncio.gather(*(_call(port, head, body(), reads=reads) for _ in range(count)))


async def _echoed(port: int) -> None:
    body = _text(50 * MIB)

    async def check() -> None:
        response = await _call(port, _head(len(body)), body)
        if not (response.startswith(b"HTTP/1.1 200") and response.endswith(body)) and b"no pod" not in response[:300]:
            raise Failure(f"a large request was answered with {response[:300]!r}")

    await asyncio.gather(*(check() for _ in range(20)))


async def _failing(port: int) -> None:
    body = _text(50 * MIB)
    for _ in range(20):
        await _call(port, _head(len(body), "die"), body)


async def _compressed(port: int) -> None:
    body = gzip.compress(_text(200 * MIB), 1)
    await asyncio.gather(*(_call(port, _head(len(body), more="content-encoding: gzip\r\n"), body) for _ in range(20)))


async def _wide(port: int) -> None:
    body = b'{"instances":[%b0]}' % (b"0," * 20 * MIB)
    await asyncio.gather(*(_call(port, _head(len(body)), body) for _ in range(4)))


async def _unread_calls(port: int) -> None:
    async def one_channel() -> None:
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        async with grpc.aio.insecure_channel(f"{LOOPBACK}:{port}", options) as channel:
            call = channel.unary_unary("/m/Predict")
            await asyncio.gather(*(call(_text(MIB), metadata=[("x-behaviour", "deaf")]).code() for _ in range(200)))

    await asyncio.gather(*(one_channel() for _ in range(5)))


STRAINS: dict[str, Strain] = {
    "20 requests of 50 MiB at once": _echoed,
    "20 of 50 MiB in a row, which the model drops": _failing,
    "20 uploads that stall at 60 MiB": _crowd(20, _head(61 * MIB), lambda: _text(60 * MIB)),
    "3,000 uploads that stall at 200 KB": _crowd(3000, _head(250_000), lambda: _text(200_000)),
    "2,000 of 1 MiB that the model never reads": _crowd(2000, _head(len(_text(MIB)), "deaf"), lambda: _text(MIB)),
    "40 answers of 60 MiB that nobody reads": _crowd(40, _head(2, "large"), lambda: b"{}", reads=False),
    "8,000 heads that stall at 60 KB": _crowd(8000, b"POST / HTTP/1.1\r\nx: ", lambda: _text(60_000)),
    "20 gzip bodies of 200 MiB": _compressed,
    "4 arrays of 20 million numbers": _wide,
    "1,000 gRPC calls of 1 MiB that the model never reads": _unread_calls,
}

"""Servers and callers for tests of the data plane. All listen on loopback, on ports of the kernel's choosing."""

import asyncio
import contextlib
import functools
import inspect
import ssl

import httpx
import uvloop

from salver.local.pki import Pki
from serving.http.headers import JSON
from serving.http.messages import Response
from serving.http.server import Server


def on_uvloop(test):
    """Run an async test on the event loop that production uses, whose transports differ from asyncio's."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        async def main():
            problems = []
            asyncio.get_running_loop().set_exception_handler(lambda _, context: problems.append(context))
            async with contextlib.AsyncExitStack() as stack, asyncio.timeout(120):
                await test(Peers(stack), *args, **kwargs)
            # grpcio has one poller for the process, which also reports here on what belongs to earlier tests' loops.
            assert [each for each in problems if "PollerCompletionQueue" not in each["message"]] == []

        uvloop.run(main())

    signature = inspect.signature(test)
    run.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
    del run.__wrapped__
    return run


class Peers:
    """The first argument of a test that runs `on_uvloop`. What it starts is stopped when the test ends."""

    def __init__(self, stack):
        self.stack = stack

    async def serve(self, handler, *args, **kwargs):
        """The port of one of our own servers."""
        server = Server(handler, *args, **kwargs)
        self.stack.push_async_callback(server.close)
        return await server.listen("127.0.0.1", 0)

    async def scripted(self, converse, host="127.0.0.1", port=0, **options):
        """The port of a server that runs `converse(reader, writer)` for each connection, and then closes it."""

        async def run(reader, writer):
            with contextlib.closing(writer), contextlib.suppress(OSError, EOFError, asyncio.CancelledError):
                await converse(reader, writer)

        server = await asyncio.start_server(run, host, port, **options)
        self.stack.callback(server.close)
        return server.sockets[0].getsockname()[1]

    async def connect(self, port, sent=b""):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        self.stack.callback(lambda: writer.transport.abort())  # This also keeps the writer from being collected.
        writer.write(sent)
        return reader, writer

    async def client(self, port, **options):
        options |= {"base_url": f"http://127.0.0.1:{port}", "timeout": 60, "trust_env": False, "verify": False}
        return await self.stack.enter_async_context(httpx.AsyncClient(**options))


async def echo(request):
    return Response(200, JSON, await request.read())


async def read_message(reader):
    """The head, in lower case, and the body of a message that has a Content-Length or no body."""
    head = (await reader.readuntil(b"\r\n\r\n")).lower()
    length = head.partition(b"content-length: ")[2].partition(b"\r")[0]
    return head, await reader.readexactly(int(length or 0))


def answer(body=b"ok", status=200, headers=b""):
    return b"HTTP/1.1 %d X\r\n%bcontent-length: %d\r\n\r\n%b" % (status, headers, len(body), body)


def tls_contexts(folder):
    """A server's, with a certificate for 127.0.0.1, and that of a client which trusts it."""
    pki = Pki(folder / "pki")
    server = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    server.load_cert_chain(pki.server.certificate, pki.server.key)
    return server, ssl.create_default_context(cafile=pki.authority.certificate)

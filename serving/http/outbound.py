"""One connection to a server, which carries one exchange at a time."""

import asyncio
from collections.abc import AsyncIterable, Callable
from time import monotonic

import httptools

from serving.http.connection import HEAD_LIMIT, Connection
from serving.http.errors import UpstreamError
from serving.http.messages import Incoming, first
from serving.http.urls import Origin


class Unanswered(UpstreamError):
    """The connection ended before the first byte of an answer."""


class Reply(Incoming):
    """A server's answer. Unless it is `complete`, whoever holds it must call `close` when done."""

    __slots__ = ("connection", "status")

    status: int
    connection: "Outbound"

    def close(self) -> None:
        """Give up what has not arrived, which tells the server to stop working on it."""
        if not self.complete:
            self.connection.abort()


class Outbound(Connection):
    def __init__(self, origin: Origin, release: Callable[["Outbound"], None]) -> None:
        super().__init__()
        self.origin = origin
        self.opened = self.last_used = monotonic()
        self.upgraded_bytes: bytes | None = None
        """What has arrived in another protocol, once the connection has left HTTP/1.1."""
        self._release = release
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        self._answer: asyncio.Future[Reply] | None = None
        self._reply: Reply | None = None
        self._upload: asyncio.Task[None] | None = None
        self._bodiless = False
        self._reply_began = False
        self._reusable = False

    def send(self, head: bytes, body: bytes) -> "asyncio.Future[Reply]":
        """Start an exchange. The future has the reply as soon as its head is in."""
        self._answer = answer = self._loop.create_future()
        self._bodiless = head.startswith(b"HEAD ")
        self._reply_began = self._reusable = False
        self._write(head, body)
        return answer

    def stream(self, head: bytes, body: AsyncIterable[bytes], length: int | None) -> "asyncio.Future[Reply]":
        """As `send`. The body goes out meanwhile, since a server may answer before it has read it all."""
        answer = self.send(head, b"")
        self._upload = self._loop.create_task(self._send_body(body, length))
        return answer

    def abort(self) -> None:
        self.transport.abort()

    def data_received(self, data: bytes) -> None:
        if self.upgraded_bytes is not None:
            self.upgraded_bytes += data
            self.pause()
            return
        if not self._parser or not (self._answer or self._reply):
            self.abort()  # Nothing was asked. Some servers send a 408 as they close an idle connection.
            return
        self._reply_began = True
        self._buffered += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self.upgraded_bytes = data[upgrade.args[0] :]
            self.pause()
        except httptools.HttpParserError as error:
            self._reusable = False
            if not (self._reply and self._reply.complete):
                self._fail(UpstreamError(f"{self.origin} sent a malformed answer: {error}"))
        if self._buffered > HEAD_LIMIT or self._head_size > HEAD_LIMIT:
            self._fail(UpstreamError(f"{self.origin} sent more than {HEAD_LIMIT} bytes of headers"))
        elif self._reply:
            self._deliver(self._reply)

    def on_headers_complete(self) -> None:
        assert self._parser
        if self._reply:
            raise ValueError("a second answer to one request")
        status = self._parser.get_status_code()
        if status >= 200 or status == 101:
            reply = self._reply = Reply(self, self._headers, self._length)
            reply.status, reply.connection = status, self
            self._headers = []
            self._buffered = 0
            if self._bodiless:
                reply.finish()  # The parser cannot be told that no body follows, so the connection is not used again.

    def on_body(self, chunk: bytes) -> None:
        assert self._reply
        self._buffered = 0
        if not self._bodiless:
            self._reply.feed(chunk)

    def on_message_complete(self) -> None:
        assert self._parser
        self._headers.clear()
        self._length = None
        if self._reply and self._reply.status != 101 and self._head_size <= HEAD_LIMIT:
            self._reusable = self._parser.should_keep_alive()
            self._head_size = self._buffered = 0
            self._reply.finish()
        elif self._reply:
            self._buffered = 0

    def connection_lost(self, exc: Exception | None) -> None:
        reply = self._reply
        if reply and not exc and reply.length is None and not first(reply.headers, b"transfer-encoding"):
            reply.finish()  # With no framing, the end of the connection is the end of the body.
            self._reply = None
        elif self._reply_began:
            self._fail(UpstreamError(f"{self.origin} closed the connection in the middle of its answer"))
        else:
            self._fail(Unanswered(f"{self.origin} closed the connection without answering"))
        self._parser = None
        if self._upload:
            self._upload.cancel()

    def _deliver(self, reply: Reply) -> None:
        if answer := self._answer:
            self._answer = None
            if answer.done():
                self._fail(UpstreamError("the caller gave up"))
                return
            answer.set_result(reply)
        if reply.complete:
            self._reply = None
            if self._reusable and not (self._upload or self._writable or self._buffered):
                if not self._reading:
                    self.want_more()
                self._release(self)
            else:
                self.abort()

    def _fail(self, error: Exception) -> None:
        answer, reply, self._answer, self._reply = self._answer, self._reply, None, None
        if answer and not answer.done():
            answer.set_exception(error)
        elif reply:
            reply.fail(error if isinstance(error, UpstreamError) else UpstreamError(f"the request broke off: {error}"))
        self.abort()

    async def _send_body(self, body: AsyncIterable[bytes], length: int | None) -> None:
        try:
            await self._write_stream(body, length, chunked=length is None)
        except Exception as error:
            self._fail(error)
        self._upload = None

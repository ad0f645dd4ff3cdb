"""One connection to a server, which carries one exchange at a time."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable
from time import monotonic

import httptools

from serving.http.budget import SMALL, Budget, Share
from serving.http.errors import HttpError, UpstreamError
from serving.http.headers import HEAD_LIMIT, first
from serving.http.http1.connection import Connection
from serving.http.messages import Reply
from serving.http.sockets import bytes_acknowledged
from serving.http.urls import Origin

_UNCHARGED_HEAD = 2**10

Answer = asyncio.Future[Reply | HttpError]
"""An error is a result here, since one that a future raises forms a cycle with the frames that wait for it."""


class Unanswered(UpstreamError):
    """The connection ended before the first byte of an answer."""


class Unread(Unanswered):
    """The server had closed the connection before any of the request reached it."""


class Outbound(Connection):
    """`release` is called when it is free for another exchange, and `lost` if the server closes it while it is."""

    def __init__(
        self, origin: Origin, budget: Budget, release: Callable[["Outbound"], None], lost: Callable[["Outbound"], None]
    ) -> None:
        super().__init__(budget)
        self.origin = origin
        self.opened = self.last_used = monotonic()
        self.announced_timeout: bytes | None = None
        """The Keep-Alive header of its first answer."""
        self.upgraded_bytes: bytes | None = None
        """What has arrived in another protocol, once the connection has left HTTP/1.1."""
        self._release, self._lost = release, lost
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        self._answer: Answer | None = None
        self._reply: Reply | None = None
        self._upload: asyncio.Task[None] | None = None
        self._bodiless = False
        self._reply_began = False
        self._reusable = False
        self._written_before = 0
        self._saw_end = False

    def send(self, head: bytes, body: bytes, share: Share) -> Answer:
        """Start an exchange. The future has the reply as soon as its head is in."""
        if len(body) > SMALL and self.origin.tls:
            return self.stream(head, _pieces(body), len(body), share)  # TLS would make two copies of it at once.
        self._answer = answer = self._loop.create_future()
        self._share, self._budget = share, share.budget
        self._bodiless = head.startswith(b"HEAD ")
        self._reply_began = self._reusable = False
        self._written_before = self._written
        self._write(head, body)
        return answer

    def stream(self, head: bytes, body: AsyncIterable[bytes], length: int | None, share: Share) -> Answer:
        """As `send`. The body goes out meanwhile, since a server may answer before it has read it all."""
        answer = self.send(head, b"", share)
        self._upload = self._loop.create_task(self._send_body(body, length))
        return answer

    def abort(self) -> None:
        self.transport.abort()

    def receive(self, data: memoryview) -> None:
        if self.upgraded_bytes is not None:
            self.upgraded_bytes += data
            self.pause()
            return
        if not self._parser or not (self._answer or self._reply):
            self._lost(self)  # Nothing was asked. Some servers send a 408 as they close an idle connection.
            self.abort()
            return
        self._reply_began = True
        self._buffered += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self.upgraded_bytes = bytes(data[upgrade.args[0] :])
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
            reply = self._reply = Reply(
                source=self, status=status, headers=self._headers, length=self._length, share=self._share
            )
            if self._head_size > _UNCHARGED_HEAD:
                self._share.add(self._head_size)
            if not self._written_before:
                self.announced_timeout = first(self._headers, b"keep-alive")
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
            failed = self._reply.status >= 400
            self._reusable = self._parser.should_keep_alive() and not (failed and _may_close_unannounced(self._reply))
            self._head_size = self._buffered = 0
            self._reply.finish()
        elif self._reply:
            self._buffered = 0

    def eof_received(self) -> None:
        self._saw_end = True
        if not (self._answer or self._reply) and self._reusable:
            self._lost(self)
        elif self._writable:
            self.abort()  # Closing would first wait for the server to take the rest of the request.

    def connection_lost(self, exc: Exception | None) -> None:
        reply = self._reply
        if reply and self._saw_end and reply.length is None and not first(reply.headers, b"transfer-encoding"):
            reply.finish()  # With no framing, the end of the connection is the end of the body.
            self._reply = None
        elif self._reply_began:
            self._fail(UpstreamError(f"{self.origin} closed the connection in the middle of its answer"))
        elif self._answer:
            kind = Unread if self._closed_before_request(exc) else Unanswered
            self._fail(kind(f"{self.origin} closed the connection without answering"))
        self._parser = None
        if self._upload:
            self._upload.cancel()
            self._upload = None

    def _closed_before_request(self, error: Exception | None) -> bool:
        """A FIN acknowledges all that had arrived. A reset proves nothing, and a broken pipe is one after a FIN."""
        saw_fin = self._saw_end or isinstance(error, BrokenPipeError)
        return saw_fin and not self.origin.tls and bytes_acknowledged(self.transport) == self._written_before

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

    def _fail(self, error: HttpError) -> None:
        answer, reply, self._answer, self._reply = self._answer, self._reply, None, None
        if answer and not answer.done():
            answer.set_result(error)
        elif reply:
            reply.fail(error if isinstance(error, UpstreamError) else UpstreamError(f"the request broke off: {error}"))
        self.abort()

    async def _send_body(self, body: AsyncIterable[bytes], length: int | None) -> None:
        try:
            await self._write_stream(body, length, chunked=length is None)
        except HttpError as error:
            self._fail(error.anew())
        except ValueError as error:
            self._fail(HttpError(400, str(error)))
        finally:
            self._upload = None


def _may_close_unannounced(failure: Reply) -> bool:
    """After an exception uvicorn answers, by default with 500, then logs it, and only then closes the connection."""
    return failure.status == 500 or first(failure.headers, b"server") == b"uvicorn"


async def _pieces(body: bytes) -> AsyncIterator[bytes]:
    for start in range(0, len(body), SMALL):
        yield body[start : start + SMALL]

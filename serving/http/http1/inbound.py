"""The reading half of a server's connection: bytes in, a queue of requests out."""

import asyncio
from collections import deque

import httptools

from serving.http.budget import Budget, Share, out_of_room
from serving.http.errors import HttpError
from serving.http.headers import HEAD_LIMIT, HEADER_COUNT_LIMIT, Headers, first, without
from serving.http.http1.connection import Connection
from serving.http.messages import Request
from serving.http.state import head_too_large

_HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n"
_PIPELINE_LIMIT = 16
# What Python's objects cost, beyond the bytes that they hold.
_CONNECTION_BYTES, _MESSAGE_BYTES, _HEADER_BYTES = 6 * 2**10, 2**10, 128


class RequestReader(Connection):
    def __init__(self, budget: Budget) -> None:
        super().__init__(budget)
        self._share = Share(budget, _CONNECTION_BYTES)
        self._parser: httptools.HttpRequestParser | None = httptools.HttpRequestParser(self)
        self._client = ""
        self._target = b""
        self._queue: deque[Request] = deque()
        self._arrival: asyncio.Future[None] | None = None
        self._arriving: Request | None = None
        """The request whose body is still on its way."""
        self._opening: bytes | None = b""
        """The first bytes, for as long as they could be the start of HTTP/2."""
        self._refusal: HttpError | None = None
        """Why nothing after the queued requests can be read."""
        self._upgraded_bytes: bytes | None = None
        """What has arrived in another protocol than HTTP/1."""

    def receive(self, data: memoryview) -> None:
        if self._opening is not None and not (data := memoryview(self._sniff(self._opening + data))):
            return
        while data and self._parser:
            self._buffered += len(data)
            try:
                self._parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                data = data[upgrade.args[0] :]
                self._after_upgrade()
                continue
            except httptools.HttpParserError as error:
                cause = error.__context__
                self._refuse(cause if isinstance(cause, HttpError) else HttpError(400, f"malformed request: {error}"))
            if self._buffered > HEAD_LIMIT:
                self._refuse(head_too_large())
            elif self._buffered or self._share.held != _CONNECTION_BYTES:
                self._charge_unfinished_head()
            break
        if self._upgraded_bytes is not None:
            self._upgraded_bytes += data
            self._share.add(len(data))
            self.pause()
        if self._arrival and (self._queue or not self._parser):
            self._wake_reader()

    def on_url(self, part: bytes) -> None:
        self._target += part

    def on_headers_complete(self) -> None:
        if self._arriving:
            return  # The head that `_after_upgrade` made up.
        parser, headers, target = self._parser, self._headers, self._target
        assert parser
        if self._head_size + len(target) > HEAD_LIMIT or len(headers) > HEADER_COUNT_LIMIT:
            raise head_too_large()
        if self._queue and self._budget.is_full:
            raise out_of_room()
        if self._length is None and (coding := first(headers, b"transfer-encoding")):
            _check_coding(coding)
        method = parser.get_method()
        target = target if target[0] == 0x2F else _origin_form(method, target, headers)
        share = Share(self._budget, _MESSAGE_BYTES + self._head_size + len(target) + _HEADER_BYTES * len(headers))
        self._arriving = Request(
            source=self,
            method=method,
            target=target,
            headers=headers,
            length=self._length,
            share=share,
            client=self._client,
            keep_alive=parser.should_keep_alive(),
            legacy=parser.get_http_version() != "1.1",
            upgrade=(first(headers, b"upgrade") or b"") if parser.should_upgrade() else None,
        )
        self._queue.append(self._arriving)
        self._headers = []  # Trailers gather here, and are dropped.
        self._buffered = 0
        if len(self._queue) > _PIPELINE_LIMIT:
            self.pause()

    def on_body(self, chunk: bytes) -> None:
        assert self._arriving
        self._buffered = 0
        self._arriving.feed(chunk)

    def on_message_complete(self) -> None:
        request = self._arriving
        assert request
        if request.upgrade is None:
            request.finish()
            self._arriving = None
        self._headers.clear()
        self._target = b""
        self._length = None
        self._head_size = self._buffered = 0

    def _charge_unfinished_head(self) -> None:
        size = _CONNECTION_BYTES + self._buffered + _HEADER_BYTES * len(self._headers)
        self._share.add(size - self._share.held)
        if len(self._headers) > HEADER_COUNT_LIMIT:
            self._refuse(head_too_large())
        elif self._buffered > _CONNECTION_BYTES and self._budget.is_full:
            self._refuse(out_of_room())

    def _drop_queue(self) -> None:
        while self._queue:
            self._queue.pop().share.close()

    def _sniff(self, opening: bytes) -> bytes:
        if opening.startswith(_HTTP2_PREFACE):
            self._parser, self._upgraded_bytes = None, b""
        elif _HTTP2_PREFACE.startswith(opening):
            self._opening = opening
            return b""
        self._opening = None
        return opening

    def _after_upgrade(self) -> None:
        """The parser stops at the head of any request that offers an upgrade, even if a body follows.

        Java's client and `curl --http2` offer h2c on ordinary requests. To decline, give the rest to a new parser
        that has been told only how the body is framed.
        """
        request = self._arriving
        assert request
        framing = b"content-length: %d" % (request.length or 0)
        if first(request.headers, b"transfer-encoding"):
            framing = b"transfer-encoding: chunked"
        elif not request.length and request.upgrade != b"h2c":
            request.finish()
            request.keep_alive = False
            self._arriving, self._parser, self._upgraded_bytes = None, None, b""
            return
        request.upgrade = None
        self._parser = httptools.HttpRequestParser(self)
        self._parser.feed_data(b"POST / HTTP/1.1\r\n%b\r\n\r\n" % framing)

    def _refuse(self, error: HttpError) -> None:
        """Stop parsing. Earlier requests are still answered, and then the caller is told why."""
        self._parser = None
        self._headers, self._target, self._buffered = [], b"", 0
        self._share.release(self._share.held - _CONNECTION_BYTES)
        self._refusal = error.anew()
        if self._arriving:
            self._arriving.fail(error)

    def _wake_reader(self) -> None:
        arrival, self._arrival = self._arrival, None
        if arrival and not arrival.done():
            arrival.set_result(None)


def _check_coding(coding: bytes) -> None:
    if coding.strip().lower() != b"chunked":
        raise HttpError(501, "the only supported Transfer-Encoding is chunked")


def _origin_form(method: bytes, target: bytes, headers: Headers) -> bytes:
    """The path of a target like `http://host/path`, whose host then overrides the Host header."""
    if method == b"CONNECT":
        raise HttpError(405, "this server is not a forward proxy")
    if b"://" not in target:
        return target
    rest = target.partition(b"://")[2]
    host = rest.partition(b"/")[0].partition(b"?")[0]
    headers[:] = [(b"host", host), *without(headers, b"host")]
    return b"/" + rest[len(host) :].removeprefix(b"/")

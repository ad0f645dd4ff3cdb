"""gRPC's conventions on top of HTTP/2: a call always has the status 200, and tells its outcome in trailers."""

import asyncio
import io
import struct
from collections.abc import Callable, Sequence
from functools import partial
from urllib.parse import quote

from serving.http.budget import Share
from serving.http.codings import decode
from serving.http.errors import BodyTooLarge, HttpError, NotFound
from serving.http.headers import Headers, first
from serving.http.messages import Request, Response

_CONTENT_TYPE = b"application/grpc"
_HEADERS = ((b"content-type", _CONTENT_TYPE),)
_SUCCESS = ((b"grpc-status", b"0"),)
_MESSAGE_HEAD = struct.Struct(">?I")
_PRINTABLE = bytes(range(0x20, 0x7F)).replace(b"%", b"")

# The HTTP status that google.rpc.Code gives for each of gRPC's codes, from OK to UNAUTHENTICATED.
_HTTP_STATUSES = (200, 499, 500, 400, 504, 404, 409, 403, 429, 400, 409, 400, 501, 500, 503, 500, 401)
_CODES = {400: 3, 401: 16, 403: 7, 404: 12, 408: 4, 413: 8, 429: 8, 431: 8, 501: 12, 502: 14, 503: 14, 504: 4}
_NOT_FOUND, _INTERNAL = 5, 13
# Clients refuse trailers over 8 KiB, and quoting can triple a message.
_MESSAGE_BYTES = 2500


def is_call(request: Request) -> bool:
    """gRPC-Web is not: it has its trailers in the body."""
    if not request.session:
        return False
    content_type = first(request.headers, b"content-type") or b""
    return content_type.partition(b"+")[0].partition(b";")[0] == _CONTENT_TYPE


def error_trailers(error: HttpError) -> Headers:
    code = _NOT_FOUND if isinstance(error, NotFound) else _CODES.get(error.status, _INTERNAL)
    message = str(error).encode(errors="replace")[:_MESSAGE_BYTES].decode(errors="ignore")
    return [(b"grpc-status", b"%d" % code), (b"grpc-message", quote(message, _PRINTABLE).encode())]


def error_response(error: HttpError) -> Response:
    return Response(200, [*_HEADERS, *error.headers, *error_trailers(error)])


def unary_response(message: bytes) -> Response:
    return Response(200, _HEADERS, _MESSAGE_HEAD.pack(False, len(message)) + message, trailers=_SUCCESS)


async def read_message(request: Request, limit: int) -> bytes:
    """The one message of a unary call, decompressed. Raises HttpError."""
    try:
        body = await request.read(limit + _MESSAGE_HEAD.size)
    except BodyTooLarge:
        raise BodyTooLarge(limit) from None
    return await message_in(body, first(request.headers, b"grpc-encoding"), request.share, limit)


async def message_in(body: bytes, coding: bytes | None, share: Share, limit: int) -> bytes:
    if len(body) < _MESSAGE_HEAD.size or _MESSAGE_HEAD.unpack_from(body)[1] != len(body) - _MESSAGE_HEAD.size:
        raise HttpError(400, "the call must have exactly one message")
    message = body[_MESSAGE_HEAD.size :]
    if not body[0]:
        return message
    return await decode(message, [coding or b"identity"], share, limit)


def status_reader(response: Response) -> Callable[[], int | None]:
    """Tells what a call's outcome would be in HTTP, or None if it has none yet. Any other response has its own.

    It does not refer to the response, so the response's `on_done` can hold it without forming a cycle.
    """
    return partial(_http_status, response.status, response.headers, response.trailers)


def _http_status(
    status: int, headers: Sequence[tuple[bytes, bytes]], trailers: Sequence[tuple[bytes, bytes]]
) -> int | None:
    if status != 200 or not (first(headers, b"content-type") or b"").startswith(_CONTENT_TYPE):
        return status
    code = first(trailers, b"grpc-status") or first(headers, b"grpc-status")
    return None if code is None else http_status_of(code)


def http_status_of(code: bytes) -> int:
    return _HTTP_STATUSES[int(code)] if code.isdigit() and len(code) < 3 and int(code) < len(_HTTP_STATUSES) else 500


async def decode_messages(body: bytes, coding: bytes, share: Share, limit: int) -> bytes:
    """The same messages, with none compressed. Raises HttpError as `decode` does."""
    plain, at = io.BytesIO(), 0
    while at + _MESSAGE_HEAD.size <= len(body):
        is_compressed, size = _MESSAGE_HEAD.unpack_from(body, at)
        start = at + _MESSAGE_HEAD.size
        if start + size > len(body):
            break
        await share.reserve(size)
        message, at = body[start : start + size], start + size
        if is_compressed:
            message = await decode(message, [coding], share, limit - plain.tell())
        await share.reserve(len(message))
        plain.writelines((_MESSAGE_HEAD.pack(False, len(message)), message))
        share.release(size + is_compressed * len(message))
        await asyncio.sleep(0)
    plain.write(memoryview(body)[at:])
    return plain.getvalue()

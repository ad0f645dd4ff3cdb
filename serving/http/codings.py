"""Undoing a body's Content-Encoding, within a limit and without holding up the event loop."""

import asyncio
import io
import zlib
from collections.abc import Sequence

from serving.http.budget import SMALL, Share
from serving.http.errors import BodyTooLarge, HttpError

_GZIP_OR_ZLIB, _RAW_DEFLATE = zlib.MAX_WBITS | 32, -zlib.MAX_WBITS
_MOST_CODINGS = 2
_STEP = 32 * 2**10


def codings_of(headers: Sequence[tuple[bytes, bytes]]) -> list[bytes]:
    """Those that were applied to the body, in order."""
    codings: list[bytes] = []
    for name, value in headers:
        if name == b"content-encoding":
            codings += (word.strip() for word in value.lower().split(b","))
    return codings and [coding for coding in codings if coding not in (b"", b"identity")]


async def decode(body: bytes, codings: Sequence[bytes], share: Share, limit: int, *, answer: bool = False) -> bytes:
    """The plain body, which is charged to the share as well. Raises HttpError with 400, 413 or 415."""
    if len(codings) > _MOST_CODINGS or not set(codings) <= {b"gzip", b"x-gzip", b"deflate"}:
        named = b", ".join(codings)[:60].decode("latin-1")
        raise HttpError(415, f"the Content-Encoding {named!r} is not supported; use gzip or deflate")
    for coding in reversed(codings):
        try:
            body = await _inflate(body, share, limit, answer=answer)
        except zlib.error as error:
            raise HttpError(400, f"the body is not valid {coding.decode()}: {error}") from None
    return body


async def _inflate(body: bytes, share: Share, limit: int, *, answer: bool) -> bytes:
    # Some clients send `deflate` without the zlib header that HTTP asks for.
    has_header = body.startswith(b"\x1f\x8b") or (
        body[:1] and body[0] & 0x0F == 8 and int.from_bytes(body[:2]) % 31 == 0
    )
    bits = _GZIP_OR_ZLIB if has_header else _RAW_DEFLATE
    plain, inflater, room, at = io.BytesIO(), zlib.decompressobj(bits), 0, 0
    try:
        while body and not (inflater.eof and at == len(body)):
            if inflater.eof:
                inflater = zlib.decompressobj(bits)  # Joined gzip files are one gzip file.
            given = body[at : at + _STEP]
            piece = inflater.decompress(given, SMALL)
            at += len(given) - len(inflater.unused_data if inflater.eof else inflater.unconsumed_tail)
            if not (given or piece or inflater.eof):
                raise zlib.error("it is cut short")
            if plain.tell() + len(piece) > limit:
                raise BodyTooLarge(limit)
            if plain.tell() + len(piece) > room:
                await share.reserve(more := min(max(room, len(piece)), limit - room), answer=answer)
                room += more
            plain.write(piece)
            await asyncio.sleep(0)
        room -= plain.tell()
        return plain.getvalue()
    finally:
        share.release(room)

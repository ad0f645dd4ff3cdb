"""Headers as they are on the wire: pairs of bytes, with names in lower case."""

from collections.abc import Sequence

Headers = list[tuple[bytes, bytes]]

HEAD_LIMIT = 64 * 2**10
HEADER_COUNT_LIMIT = 256

JSON = ((b"content-type", b"application/json"),)
TEXT = ((b"content-type", b"text/plain; charset=utf-8"),)

HOP_BY_HOP = frozenset(
    b"connection content-length expect http2-settings keep-alive proxy-authenticate proxy-authorization "
    b"proxy-connection te trailer transfer-encoding upgrade".split()
)
"""Headers that describe one connection, or the framing of a message on it."""


def first(headers: Sequence[tuple[bytes, bytes]], name: bytes) -> bytes | None:
    for key, value in headers:
        if key == name:
            return value
    return None


def without(headers: Sequence[tuple[bytes, bytes]], *names: bytes) -> Headers:
    return [header for header in headers if header[0] not in names]


def is_forwarded(headers: Headers) -> bool:
    """Whether a gateway or another proxy has passed the request on."""
    return any(name in (b"x-forwarded-for", b"forwarded") for name, _ in headers)


def is_event_stream(headers: Sequence[tuple[bytes, bytes]]) -> bool:
    return (first(headers, b"content-type") or b"").lower().startswith(b"text/event-stream")


def end_to_end(headers: Headers) -> Headers:
    """The headers that a proxy may pass on."""
    dropped = HOP_BY_HOP
    for name, value in headers:
        if name == b"connection":
            dropped = dropped.union(token.strip() for token in value.lower().split(b","))
    return [header for header in headers if header[0] not in dropped]


def encode_headers(headers: Sequence[tuple[bytes, bytes]]) -> bytes:
    lines = b"\r\n".join([*map(b": ".join, headers), b""])
    if not lines.count(b"\n") == lines.count(b"\r") == len(headers):
        raise ValueError("a header holds a line break")
    return lines

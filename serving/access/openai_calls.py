"""Which requests are calls of OpenAI's API, under whatever prefix, and what they ask for."""

from codecs import BOM_UTF8
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from serving.http.body import DEFAULT_BODY_LIMIT
from serving.http.codings import codings_of, decode
from serving.http.errors import HttpError
from serving.http.headers import without
from serving.http.messages import Request

_GENERATING = (b"/completions", b"/responses", b"/v1/messages")
_USING_TOKENS = (*_GENERATING, b"/embeddings", b"/rerank")
_LARGEST_BODY = DEFAULT_BODY_LIMIT // 4
_LONGEST_NAME = 253

_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Call(NamedTuple):
    model: str = ""
    hides_usage: bool = False
    """The server was asked for an event with the usage, which the caller does not expect."""


def generates(request: Request) -> bool:
    return request.method == b"POST" and request.path.endswith(_GENERATING)


def uses_tokens(request: Request) -> bool:
    return request.method == b"POST" and request.path.endswith(_USING_TOKENS)


def is_held(request: Request) -> bool:
    """A body that is known to be very large is passed on unread."""
    return (request.length or 0) <= _LARGEST_BODY


async def plain_json(request: Request, body: bytes) -> bytes:
    """Empty if it cannot be read. The server may know more codings, and else says what is wrong.

    The result is charged to no share, since an answer may take minutes. Let go of it before waiting for anything.
    """
    held = request.share.held
    try:
        plain = await decode(body, codings_of(request.headers), request.share, _LARGEST_BODY)
    except HttpError:
        return b""
    finally:
        request.share.release(request.share.held - held)
    return plain.removeprefix(BOM_UTF8)


async def read_call(request: Request) -> Call:
    """The body stays to be read. A stream has no usage unless it is asked for, so the request is changed to ask."""
    dropped = [b"accept-encoding"]
    call = Call()
    if is_held(request):
        body = await request.read()
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            fields = _decode_fields(await plain_json(request, body))
            model = _value(fields, "model")
            call = Call(model[:_LONGEST_NAME] if isinstance(model, str) else "")
            if request.path.endswith(b"/completions") and (asking := _asking_for_usage(fields)):
                request.share.release(len(body))
                request.share.add(len(asking))
                body, call = asking, call._replace(hides_usage=True)
                dropped.append(b"content-encoding")
        request.put_back(body)
    request.headers = without(request.headers, *dropped)
    return call


def _asking_for_usage(fields: dict[str, msgspec.Raw]) -> bytes | None:
    """Every other value keeps its bytes."""
    options = _value(fields, "stream_options") or {}
    if _value(fields, "stream") is not True or not isinstance(options, dict) or options.get("include_usage"):
        return None
    return msgspec.json.encode({**fields, "stream_options": options | {"include_usage": True}})


def _value(fields: dict[str, msgspec.Raw], name: str) -> Any:
    return msgspec.json.decode(fields[name]) if name in fields else None

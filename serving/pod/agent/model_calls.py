"""Which model a request needs, and the questions that the agent answers so that they load none."""

import re
from codecs import BOM_UTF8
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote_to_bytes

import msgspec
from google.protobuf.message import DecodeError

from serving.access.subjects import GRPC_SERVICE, model_in_message
from serving.http import grpc
from serving.http.body import DEFAULT_BODY_LIMIT
from serving.http.codings import codings_of, decode
from serving.http.errors import HttpError
from serving.http.headers import JSON, first
from serving.http.messages import Request, Response
from serving.pod.server.protocols.grpc_messages import message

_MODEL = re.compile(rb"/v[12]/models/([^/:]+)(.*)", re.DOTALL)
_LONGEST_REMEMBERED = 400


class Call(NamedTuple):
    kind: Literal["use", "stream", "ready", "names", "index"]
    model: str = ""
    """Empty where it is in the message."""


_OF_GRPC = {
    **{
        GRPC_SERVICE + name: Call("use")
        for name in (b"ModelInfer", b"ModelMetadata", b"ModelConfig", b"ModelStatistics")
    },
    GRPC_SERVICE + b"ModelStreamInfer": Call("stream"),
    GRPC_SERVICE + b"ModelReady": Call("ready"),
    GRPC_SERVICE + b"RepositoryIndex": Call("index"),
}
_LISTS = {
    (b"GET", b"/v1/models"): Call("names"),
    (b"GET", b"/v2/models"): Call("names"),
    (b"POST", b"/v2/repository/index"): Call("index"),
}


def call_of(request: Request) -> Call | None:
    """None for a request that concerns no model."""
    if request.session and request.target in _OF_GRPC:
        return _OF_GRPC[request.target] if grpc.is_call(request) else None
    find = _call_at if len(request.target) <= _LONGEST_REMEMBERED else _call_at.__wrapped__
    return find(request.method, request.target)


@lru_cache(4096)
def _call_at(method: bytes, target: bytes) -> Call | None:
    path = unquote_to_bytes(target.partition(b"?")[0]).removesuffix(b"/")
    if not (match := _MODEL.fullmatch(path)):
        return _LISTS.get((method, path))
    asks_readiness = method in (b"GET", b"HEAD") and match[2] == (b"" if path.startswith(b"/v1") else b"/ready")
    return Call("ready" if asks_readiness else "use", match[1].decode(errors="replace"))


async def model_in_call(request: Request, body: bytes | None) -> str:
    """As the server will read it: the message may be compressed, and have its fields in any order."""
    if body is None:
        return model_in_message(await request.peek())
    return str((await _message_in(request, body, "Named")).name)


async def _message_in(request: Request, body: bytes, type_: str) -> Any:
    data = await grpc.message_in(body, first(request.headers, b"grpc-encoding"), request.share, DEFAULT_BODY_LIMIT)
    try:
        return message(type_).FromString(data)
    except DecodeError:
        raise HttpError(400, "the message is not valid protobuf for this method") from None


def readiness(request: Request, model: str, is_ready: bool) -> Response:
    if grpc.is_call(request):
        return grpc.unary_response(message("Flag")(value=is_ready).SerializeToString())
    return Response(200 if is_ready else 503, JSON, msgspec.json.encode({"name": model, "ready": is_ready}))


async def listing(request: Request, call: Call, body: bytes, usable: Mapping[str, bool]) -> Response:
    """Every listed model, whether loaded or not."""
    if call.kind == "names":
        return Response(200, JSON, msgspec.json.encode({"models": list(usable)}))
    is_call = grpc.is_call(request)
    if is_call:
        only_ready = (await _message_in(request, body, "IndexRequest")).ready
    else:
        only_ready = await _asks_for_ready(request, body)
    index = [
        {"name": name, "state": "READY" if is_usable else "UNAVAILABLE", "reason": ""}
        for name, is_usable in usable.items()
        if is_usable or not only_ready
    ]
    if is_call:
        return grpc.unary_response(message("Index")(models=index).SerializeToString())
    return Response(200, JSON, msgspec.json.encode(index))


async def _asks_for_ready(request: Request, body: bytes) -> bool:
    plain = await decode(body, codings_of(request.headers), request.share, DEFAULT_BODY_LIMIT)
    try:
        return msgspec.json.decode(plain.removeprefix(BOM_UTF8) or b"{}", type=dict).get("ready") is True
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise HttpError(400, 'The body must be empty, or a JSON object such as {"ready": true}.') from None

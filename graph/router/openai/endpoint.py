"""The routes of an OpenAI graph, and its answers."""

import re
from codecs import BOM_UTF8
from functools import partial
from urllib.parse import unquote

from graph.conditions.errors import OverLimit, Unreadable
from graph.conditions.evaluator import Evaluator
from graph.router.model_request import ModelRequest
from graph.router.openai.bodies import model_in_form, model_in_json
from graph.router.openai.catalogue import Catalogue
from graph.router.openai.errors import RequestError, reshaped
from graph.router.results import JSON_TYPE, Call, Result, streamed
from serving.http.errors import HttpError
from serving.http.headers import JSON, encode_headers, first, without
from serving.http.messages import Request, Response

_UNDER_BASE = re.compile(rb"(?:/openai)?/v1(/.*)")
# The graph's key opens every path of a server, so a path must be one of these to the letter.
_INFERENCE_PATHS = frozenset(
    b"/chat/completions /completions /embeddings /responses /messages /rerank /score /moderations /audio/speech "
    b"/audio/transcriptions /audio/translations /images/generations /images/edits /images/variations".split()
)
_PASSED_BACK = frozenset({b"retry-after", b"retry-after-ms", b"x-request-id", b"www-authenticate"})


class Endpoint:
    def __init__(self, models: Catalogue, evaluator: Evaluator) -> None:
        self._models, self._evaluator = models, evaluator

    def own_answer(self, request: Request) -> Response | None:
        """None for a request that is for a model. Any other is answered or refused before its body is read."""
        path = _under_base(request)
        if path in _INFERENCE_PATHS:
            _require(request, b"POST")
            return None
        if path == b"/models" or path.startswith(b"/models/"):
            _require(request, b"GET", b"HEAD")
            name = unquote(path.removeprefix(b"/models").removeprefix(b"/"))
            return Response(200, JSON, self._models.description(name) if name else self._models.listing())
        shown = request.path[:200].decode("latin-1")
        message = f"{shown} is not served here; the base URL ends in /v1, as in /v1/chat/completions or /v1/models"
        raise RequestError(404, message, code="unknown_url")

    async def read(self, request: Request, body: bytes, call: Call) -> bytes:
        """Tell the call what is asked for. Returns the body to send, less the mark that Windows puts before a file."""
        body = body.removeprefix(BOM_UTF8)
        content_type = first(request.headers, b"content-type") or b""
        is_form = content_type.lower().startswith(b"multipart/form-data")
        try:
            model = await self._evaluator.run(partial(model_in_form, content_type) if is_form else model_in_json, body)
        except Unreadable as error:
            raise HttpError(413 if isinstance(error, OverLimit) else 400, f"the request's body {error}") from None
        call.asked = ModelRequest(model, _under_base(request), request.target.partition(b"?")[2])
        # Plain curl calls its JSON a form, and the server must read the body as the router has.
        call.headers = [
            *without(call.headers, b"content-type"),
            (b"content-type", content_type if is_form else JSON_TYPE),
        ]
        call.encoded_headers = encode_headers(call.headers)
        return body


def respond(result: Result) -> Response:
    headers = [header for header in result.headers if header[0] in _PASSED_BACK]
    if result.stream:
        response = streamed(result, result.stream)
        response.headers = [*response.headers, *headers]
        return response
    if result.status >= 400:
        return Response(result.status, [*JSON, *headers], reshaped(result.status, result.body))
    headers += [(b"content-type", result.content_type)] if result.content_type else []
    return Response(result.status, headers, result.body)


def _under_base(request: Request) -> bytes:
    return match[1] if (match := _UNDER_BASE.fullmatch(request.path)) else b""


def _require(request: Request, *methods: bytes) -> None:
    if request.method not in methods:
        error = HttpError(405, f"this path takes only {methods[0].decode()}")
        error.headers = ((b"allow", b", ".join(methods)),)
        raise error

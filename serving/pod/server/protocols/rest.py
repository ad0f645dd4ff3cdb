"""The routes of HTTP."""

import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import unquote_to_bytes

from serving.http.codings import codings_of, decode
from serving.http.errors import HttpError, Unavailable
from serving.http.headers import JSON, is_forwarded
from serving.http.messages import Request, Response
from serving.pod.server.inference import Call, Inference
from serving.pod.server.protocols import openapi, v1, v2
from serving.pod.server.protocols.bodies import encode_json, parse_json
from serving.pod.server.protocols.metadata import SERVER, model_metadata
from serving.pod.server.repository import Models
from serving.pod.server.tables.forms import BadInput, Table
from serving.trained_model.server_memory import COLLECT, MEMORY_HEADER, MEMORY_PATH

_INDEX_BYTES = 2**16
_MOST_REMEMBERED, _LONGEST_REMEMBERED = 4096, 300

_Decoder = Callable[[bytes, dict[bytes, bytes], int], tuple[Table, Call]]
_Answer = Callable[[Request, str], Awaitable[Response]]
"""Is given the model's name, if the path has one."""


class _Route(NamedTuple):
    method: str
    path: str
    summary: str
    answer: _Answer


class RestRoutes:
    def __init__(
        self, models: Models, inference: Inference, metrics: Callable[[], Awaitable[Response]], *, docs: bool
    ) -> None:
        self._models, self._inference, self._limit = models, inference, inference.body_limit
        model, version = "/models/{model_name}", "/v2/models/{model_name}/versions/{model_version}"
        routes = [
            _Route("POST", f"/v1{model}:predict", "Predict, in V1", partial(self._predict, v1.decode)),
            _Route("POST", f"/v2{model}/infer", "Predict, in V2", partial(self._predict, v2.decode)),
            _Route("POST", f"/v1{model}:explain", "", self._explain),
            _Route("GET", "/", "Whether the server is alive", _constant({"status": "alive"})),
            _Route("GET", "/metrics", "Metrics for Prometheus", lambda _, __: metrics()),
            _Route("GET", "/v1/models", "The models' names", self._names),
            _Route("GET", f"/v1{model}", "Whether a model is ready", self._model_ready),
            _Route("GET", "/v2", "The server's metadata", _constant(SERVER)),
            _Route("GET", "/v2/health/live", "Whether the server is alive", _constant({"live": True})),
            _Route("GET", "/v2/health/ready", "Whether the first models have been tried", self._ready),
            _Route("GET", "/v2/models", "The models' names", self._names),
            _Route("GET", f"/v2{model}", "A model's inputs and outputs", self._metadata),
            _Route("GET", f"/v2{model}/ready", "Whether a model is ready", self._model_ready),
            _Route("GET", version, "", _no_versions),
            _Route("GET", f"{version}/ready", "", _no_versions),
            _Route("POST", f"{version}/infer", "", _no_versions),
            _Route("POST", "/v2/repository/index", "Each model's state", self._index),
            _Route("POST", f"/v2/repository{model}/load", "Load or reload a model", self._load),
            _Route("POST", f"/v2/repository{model}/unload", "Unload a model", self._unload),
            _Route("GET", MEMORY_PATH, "", self._memory),
        ]
        described = openapi.document([route[:3] for route in routes if route.summary])
        routes.append(_Route("GET", openapi.PATH, "", _constant(described)))
        if docs:
            routes.append(_Route("GET", "/docs", "", openapi.page))
        self._routes = [(_pattern(route.path), route) for route in routes]
        self._found: dict[tuple[bytes, bytes], tuple[_Answer, str]] = {}

    def handle(self, request: Request) -> Awaitable[Response]:
        answer, name = self._found.get((request.method, request.target)) or self._find(request)
        return answer(request, name)

    def _find(self, request: Request) -> tuple[_Answer, str]:
        path = unquote_to_bytes(request.path).decode(errors="replace")
        allowed = None
        for pattern, route in self._routes:
            if not (match := pattern.fullmatch(path)):
                continue
            if route.method.encode() != request.method.replace(b"HEAD", b"GET"):
                allowed = route.method
                continue
            found = (route.answer, match[1] if match.lastindex else "")
            if len(self._found) >= _MOST_REMEMBERED:
                self._found.clear()
            if len(request.target) <= _LONGEST_REMEMBERED:
                self._found[request.method, request.target] = found
            return found
        if allowed:
            raise HttpError(405, f"this path takes {allowed}")
        raise HttpError(404, "this server has no such path; /openapi.json lists those that it has")

    def _predict(self, decoder: _Decoder, request: Request, name: str) -> Awaitable[Response]:
        """Not a coroutine itself, since each one on the way costs a small request about 2%."""
        headers = dict(request.headers)
        if not request.complete or b"content-encoding" in headers:
            return self._read_and_predict(decoder, request, name)
        body = request.take(self._limit)
        return self._inference.answer(request, name, partial(decoder, body, headers, self._limit), len(body))

    async def _read_and_predict(self, decoder: _Decoder, request: Request, name: str) -> Response:
        self._inference.check_room(name)
        body = await self._body_of(request)
        answer = self._inference.answer(
            request, name, partial(decoder, body, dict(request.headers), self._limit), len(body)
        )
        del body  # It is freed once it is decoded.
        return await answer

    async def _body_of(self, request: Request) -> bytes:
        # Some clients put their text's encoding there.
        codings = [coding for coding in codings_of(request.headers) if coding not in (b"utf-8", b"utf8")]
        return await decode(await request.read(self._limit), codings, request.share, self._limit)

    async def _explain(self, request: Request, name: str) -> Response:
        self._models.get(name)
        raise HttpError(501, f"Model {name} has no explainer; add one to its InferenceService.")

    async def _names(self, request: Request, _: str) -> Response:
        return _json({"models": self._models.names()})

    async def _ready(self, request: Request, _: str) -> Response:
        if not await self._models.is_ready():
            raise Unavailable("Server is not ready.")
        return _json({"ready": True})

    async def _model_ready(self, request: Request, name: str) -> Response:
        self._models.get(name)
        return _json({"name": name, "ready": True})

    async def _metadata(self, request: Request, name: str) -> Response:
        return _json(model_metadata(name, self._models.get(name).model))

    async def _index(self, request: Request, _: str) -> Response:
        body = await request.read(_INDEX_BYTES)
        try:
            only_ready = bool(body) and parse_json(body, _INDEX_BYTES).get("ready") is True
        except (BadInput, AttributeError):
            raise HttpError(400, 'The body must be empty, or a JSON object such as {"ready": true}.') from None
        return _json(await self._models.index(only_ready))

    async def _load(self, request: Request, name: str) -> Response:
        await self._models.load(name)
        used = (MEMORY_HEADER, b"%d" % await self._models.memory_used("none"))
        return Response(200, [*JSON, used], encode_json({"name": name, "load": True}))

    async def _unload(self, request: Request, name: str) -> Response:
        await self._models.unload(name)
        return _json({"name": name, "unload": True})

    async def _memory(self, request: Request, _: str) -> Response:
        if is_forwarded(request.headers):
            raise HttpError(404, "this page is for the pod's own agent")
        collect = request.target.endswith(COLLECT.encode())
        return _json({"used": await self._models.memory_used("collect" if collect else "return")})


def _pattern(path: str) -> re.Pattern[str]:
    return re.compile(re.sub(r"\\\{\w+\\\}", "([^/]+)", re.escape(path)) + "/?")


def _json(value: Any) -> Response:
    return Response(200, JSON, encode_json(value))


def _constant(value: Any) -> _Answer:
    async def answer(request: Request, name: str) -> Response:
        return _json(value)

    return answer


async def _no_versions(request: Request, name: str) -> Response:
    raise HttpError(501, "A model has one version here; leave /versions/ out of the path.")

"""The admission server's request handling: from an HTTP request to a handler and back."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping

from aiohttp import web

from configmap.decoding import ConfigError
from serving.kube.errors import KubeError
from webhooks.review import BadReview, Handler, Request, Response, Review, allow, deny

log = logging.getLogger(__name__)

MAX_BODY = 7 * 2**20
"""An update carries two objects, each of up to 3 MiB."""
_TOO_LARGE = f"an AdmissionReview may be up to {MAX_BODY} bytes\n"

# The API server gives up after 10 s unless told otherwise, and its own message says less than ours.
_TIMEOUT_SECONDS = 9


class AdmissionServer:
    def __init__(self, routes: Mapping[str, Handler], ready: asyncio.Event) -> None:
        """Requests wait for `ready`, since a handler with an empty cache would give wrong answers."""
        self.routes = routes
        self.in_flight: Counter[str] = Counter()
        self.observers: list[Callable[[str, int, float], None]] = []
        """Each is called with the path, the HTTP status and the seconds taken."""
        self._ready = ready

    def application(self) -> web.Application:
        application = web.Application(client_max_size=MAX_BODY)
        for path in self.routes:
            application.router.add_post(path, self._serve)
        return application

    async def _serve(self, request: web.Request) -> web.Response:
        path, began = request.path, time.perf_counter()
        self.in_flight[path] += 1
        try:
            response = await self._respond(request)
        finally:
            self.in_flight[path] -= 1
        for observer in self.observers:
            observer(path, response.status, time.perf_counter() - began)
        return response

    async def _respond(self, request: web.Request) -> web.Response:
        if request.content_type != "application/json":
            return web.Response(status=415, text="Content-Type must be application/json\n")
        if (request.content_length or 0) > MAX_BODY:
            return web.Response(status=413, text=_TOO_LARGE)
        try:
            review = Review.decode(await request.read())
        except web.HTTPRequestEntityTooLarge:
            return web.Response(status=413, text=_TOO_LARGE)
        except BadReview as error:
            return web.Response(status=400, text=f"{error}\n")
        answer = await self._admit(request.path, review)
        return web.Response(body=review.answer(answer), content_type="application/json")

    async def _admit(self, path: str, review: Review) -> Response:
        sent = review.request
        if sent.object is None:  # A delete has no object to judge.
            return allow()
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                await self._ready.wait()
                return await self.routes[path](Request(sent.namespace, sent.object, sent.old_object))
        except ConfigError as error:
            return deny(str(error))
        except KubeError as error:
            return Response(False, f"Salver cannot read what it needs to decide: {error}", code=500)
        except TimeoutError:
            return Response(False, "Salver is still reading the cluster; try again", code=503)
        except Exception as error:
            log.exception("%s crashed on %s %s/%s", path, sent.kind.kind, sent.namespace, sent.name)
            return Response(False, f"Salver failed with {type(error).__name__}; the manager's log has more", code=500)

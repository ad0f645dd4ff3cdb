"""The console's routes. None of them writes to the cluster."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, unquote_to_bytes

import msgspec
from aiohttp import ClientSession, web
from aiohttp.typedefs import Handler

from salver.console.activity import Activity
from salver.console.feed import KINDS, Feed
from salver.console.guard import add_protective_headers, refuse_other_sites
from salver.console.link import Link
from salver.console.predict import MAX_BODY, first_request, predict
from salver.errors import UserError
from salver.local.endpoint import request_path
from salver.sent_key import only_key
from salver.why.explain import explain
from salver.why.fetch import gather_facts
from serving.api.status import ServingObject
from serving.kube.errors import KubeError
from serving.kube.objects import Key

_STATIC = Path(__file__).with_name("static")
_RESOURCE = "/api/{kind}/{namespace}/{name}"
_KEY_HEADER = "Salver-Key"
"""Percent-encoded, since a browser sends only Latin-1 in a header."""


@asynccontextmanager
async def serve(link: Link, namespace: str | None, port: int) -> AsyncIterator[str]:
    """Yields the page's URL. Raises OSError if the port is taken."""
    feed, session = Feed(link, namespace), ClientSession()
    routes = _Routes(link, namespace, feed, Activity(session))
    app = web.Application(middlewares=[refuse_other_sites, _report_failures], client_max_size=MAX_BODY)
    app.on_response_prepare.append(add_protective_headers)
    app.router.add_get("/", routes.page)
    app.router.add_static("/static", _STATIC)
    app.router.add_get("/api/overview", routes.overview, allow_head=False)
    app.router.add_get("/api/updates", routes.updates, allow_head=False)
    app.router.add_get(f"{_RESOURCE}/activity", routes.pods_activity)
    app.router.add_get(f"{_RESOURCE}/why", routes.why)
    app.router.add_get(f"{_RESOURCE}/sample", routes.sample)
    app.router.add_post(f"{_RESOURCE}/path", routes.path)
    app.router.add_post(f"{_RESOURCE}/predict", routes.predict)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        async with asyncio.TaskGroup() as tasks:
            following = tasks.create_task(feed.run())
            yield f"http://127.0.0.1:{runner.addresses[0][1]}/"
            following.cancel()
    finally:
        await runner.cleanup()
        await session.close()


@web.middleware
async def _report_failures(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except (KubeError, UserError) as error:
        raise web.HTTPBadGateway(text=str(error)) from error


@dataclass(frozen=True)
class _Routes:
    link: Link
    namespace: str | None
    feed: Feed
    activity: Activity

    async def page(self, request: web.Request) -> web.StreamResponse:
        return web.FileResponse(_STATIC / "index.html")

    async def overview(self, request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        with suppress(ConnectionError):  # The page was closed.
            async for document in self.feed.follow():
                await response.write(b"data: " + document + b"\n\n")
        return response

    async def updates(self, request: web.Request) -> web.StreamResponse:
        """The overview again, for the page. A browser has six connections to a server, and WebSockets besides."""
        socket = web.WebSocketResponse(max_msg_size=1024)
        await socket.prepare(request)

        async def send() -> None:
            with suppress(ConnectionError):
                async for document in self.feed.follow():
                    await socket.send_str(document.decode())

        async with asyncio.TaskGroup() as tasks:
            sending = tasks.create_task(send())
            await socket.receive()  # The page sends nothing before it closes.
            sending.cancel()
        return socket

    async def pods_activity(self, request: web.Request) -> web.StreamResponse:
        activity = await self.activity.of(self.link.client, await self._resource(request))
        return web.Response(body=msgspec.json.encode(activity), content_type="application/json")

    async def why(self, request: web.Request) -> web.StreamResponse:
        facts = await gather_facts(self.link.client, await self._resource(request))
        return web.json_response(explain(facts).to_json())

    async def sample(self, request: web.Request) -> web.StreamResponse:
        return web.json_response(await first_request(self.link.client, await self._resource(request)))

    async def path(self, request: web.Request) -> web.StreamResponse:
        return web.json_response({"path": request_path(await self._resource(request), await request.read())})

    async def predict(self, request: web.Request) -> web.StreamResponse:
        # A form cannot send this type, and a script on another site may not without asking first.
        if request.content_type != "application/json":
            raise web.HTTPUnsupportedMediaType(text="Send application/json.")
        path = request.query.get("path")
        if path and (not path.startswith("/") or {".", ".."} & set(re.split("[/#]", unquote(path.partition("?")[0])))):
            raise web.HTTPBadRequest(text="The path must start with / and have no . or .. in it.")
        typed = unquote_to_bytes(request.headers.get(_KEY_HEADER, "").encode(errors="replace"))
        key = only_key(typed, "The key field") if typed else None
        resource, body = await self._resource(request), await request.read()
        answer = await predict(self.link.client, resource, path or request_path(resource, body), body, key)
        return web.json_response(answer)

    async def _resource(self, request: web.Request) -> ServingObject:
        match = request.match_info
        kind = next((kind for kind in KINDS if kind.name == match["kind"]), None)
        key = Key(match["namespace"], match["name"])
        if kind and self.namespace in (None, key.namespace) and (resource := await self.link.client.get(kind, key)):
            return resource
        raise web.HTTPNotFound(text=f"There is no {match['kind']} {key} here.")

"""The node's own port, from which the API server fetches logs. It admits only the API server's certificate."""

import contextlib
import datetime
import ssl

from aiohttp import web

from salver.local.node.logs import stamp
from salver.local.node.node import Node
from salver.local.pki import Pki
from serving.kube.objects import Key


def node_tls(pki: Pki) -> ssl.SSLContext:
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=pki.authority.certificate)
    tls.load_cert_chain(pki.server.certificate, pki.server.key)
    tls.verify_mode = ssl.CERT_REQUIRED
    return tls


def node_application(node: Node) -> web.Application:
    async def logs(request: web.Request) -> web.StreamResponse:
        namespace, pod, name = (request.match_info[part] for part in ("namespace", "pod", "container"))
        query = request.query
        container = node.container(Key(namespace, pod), name)
        log = container.log if container else None
        if query.get("previous") == "true":
            if container and (container.process or not container.status()["lastState"]):
                log = container.previous_log
            if log is None:
                raise web.HTTPBadRequest(text=f'previous terminated container "{name}" in pod "{pod}" not found')
        if log is None:
            raise web.HTTPBadRequest(text=f'container "{name}" in pod "{pod}" is waiting to start')

        response = web.StreamResponse(headers={"Content-Type": "text/plain"})
        room = int(query["limitBytes"]) if "limitBytes" in query else None
        chunks = log.read(
            tail=int(query["tailLines"]) if "tailLines" in query else None,
            since=_since(request),
            timestamps=query.get("timestamps") == "true",
            follow=query.get("follow") == "true",
        )
        with contextlib.suppress(ConnectionError):
            await response.prepare(request)
            async for chunk in chunks:
                await response.write(chunk[:room])
                if room is not None and (room := room - len(chunk)) <= 0:
                    break
        return response

    async def unsupported(_request: web.Request) -> web.StreamResponse:
        raise web.HTTPBadRequest(text="The local node serves only logs. Each pod answers on its own podIP.")

    application = web.Application()
    application.router.add_get("/containerLogs/{namespace}/{pod}/{container}", logs)
    application.router.add_route("*", "/{anything:.*}", unsupported)
    return application


def _since(request: web.Request) -> bytes:
    if "sinceTime" in request.query:
        return stamp(datetime.datetime.fromisoformat(request.query["sinceTime"]))
    if seconds := request.query.get("sinceSeconds"):
        return stamp(datetime.datetime.now(datetime.UTC) - datetime.timedelta(seconds=int(seconds)))
    return b""

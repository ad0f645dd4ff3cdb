"""Listening on a port, and what the metrics port serves."""

import asyncio
import os
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import msgspec
from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from salver.manager.access import Access
from serving.flags import Address, bind_host
from serving.kube.objects import Manifest

_DRAIN_SECONDS = 1


class CannotStart(Exception):
    """The message says why, and is all that the operator needs."""


@asynccontextmanager
async def listen(
    purpose: str, application: web.Application, address: Address, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    host = bind_host(address.host)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=_DRAIN_SECONDS, auto_decompress=False)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host or None, address.port, ssl_context=tls).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise CannotStart(f"cannot listen for {purpose} on {host}:{address.port}: {cause}") from error
        yield
    finally:
        await runner.cleanup()


def metrics_application(
    registry: CollectorRegistry, path: str, snapshot: Callable[[], Manifest] | None, access: Access | None
) -> web.Application:
    sending = asyncio.Lock()

    async def metrics(request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(registry), headers={"Content-Type": content_type})

    async def snapshotz(request: web.Request) -> web.Response:
        assert snapshot
        if sending.locked():
            raise web.HTTPTooManyRequests(text="a snapshot is already being sent\n")
        async with sending:
            response = web.Response(body=msgspec.json.encode(snapshot()), content_type="application/json")
            await response.prepare(request)
            await response.write_eof()
        return response

    application = web.Application(middlewares=[access.guard] if access else [])
    application.router.add_get(path, metrics)
    if snapshot:
        application.router.add_get("/snapshotz", snapshotz)
    return application

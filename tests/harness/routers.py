"""Graphs, stand-in models for their steps, and routers to run them."""

import asyncio
import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from contextlib import contextmanager

from graph.router.options import Options
from graph.router.router import Router
from serving.http.headers import JSON
from serving.http.messages import Response
from tests.harness.waiting import wait_for


def node(router_type, *steps):
    return {"routerType": router_type, "steps": list(steps)}


def graph(root, **others):
    return {"nodes": {"root": root, **others}}


def step(path, **fields):
    """A call of the stand-in model at that path."""
    return {"serviceUrl": f"http://MODELS/{path}", **fields}


def hard(path, **fields):
    return step(path, dependency="Hard", **fields)


class Models:
    """One server. `/echo` answers with the body, `/wrap/NAME` with {NAME: body}, `/status/N` with that status and
    {"status": N}, `/text/N` with plain text, `/hang` never, and `/cut` breaks off. Tests may add to `handlers`."""

    def __init__(self):
        self.requests = []
        self.handlers = {}
        self.began, self.cancelled = defaultdict(asyncio.Event), defaultdict(asyncio.Event)

    @property
    def paths(self):
        return [request.path.decode().removeprefix("/") for request in self.requests]

    async def __call__(self, request):
        self.requests.append(request)
        path = request.path.decode().removeprefix("/")
        name, _, argument = path.partition("/")
        self.began[path].set()
        try:
            return await (self.handlers.get(name) or getattr(self, name))(await request.read(), argument)
        except asyncio.CancelledError:
            self.cancelled[path].set()
            raise

    async def echo(self, body, _):
        return Response(200, (), body)

    async def wrap(self, body, name):
        return Response(200, JSON, b'{"%b":%b}' % (name.encode(), body))

    async def status(self, _, status):
        return Response(int(status), JSON, b'{"status":%d}' % int(status))

    async def text(self, _, status):
        return Response(int(status), [(b"content-type", b"text/html"), (b"x-internal", b"1")], b"<p>plain")

    async def hang(self, *_):
        await asyncio.Future()

    async def cut(self, *_):
        async def half():
            yield b"{"

        return Response(200, JSON, half(), length=2)


async def start_router(peers, spec, models=None, *, environment=None, options=None, **parts):
    """A client of a router in this process."""
    address = f"127.0.0.1:{await peers.serve(models or Models())}"
    text = json.dumps(spec).replace("MODELS", address)
    router = Router(Options(graph_json=text, **options or {}), environment or {}, **parts)
    peers.stack.push_async_callback(router.server.close)
    return await peers.client(await router.server.listen("127.0.0.1", 0))


@contextmanager
def router_process(folder, spec, *flags, environment=None):
    """`salver router`, with its `port` and its `log` as attributes."""
    log = folder / "router.log"
    command = [sys.executable, "-m", "salver", "router", "--host=127.0.0.1", "--port=0", *flags]
    with log.open("w") as output:
        process = subprocess.Popen(
            [*command, "--graph-json", json.dumps(spec)], stderr=output, env=os.environ | (environment or {})
        )
    try:
        process.log = log
        process.port = int(wait_for(lambda: re.search(r"Serving on .*:(\d+)", log.read_text()))[1])
        yield process
    finally:
        process.kill()
        process.wait()

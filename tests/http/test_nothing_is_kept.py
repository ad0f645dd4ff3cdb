"""However a request ends, its bodies are freed at once, with the garbage collector off."""

import asyncio
import gc
import json
import tracemalloc

import pytest
from msgspec import Raw

from graph.router.options import Options as RouterOptions
from graph.router.router import Router
from salver.local.ports import free_port
from serving.http.budget import Budget
from serving.http.pool import Pool
from serving.http.server import Server
from serving.http.urls import Origin
from serving.pod.agent.batcher.arrays import elements
from serving.pod.agent.batcher.batcher import Batcher
from serving.pod.agent.front import Front
from serving.pod.agent.logger.logger import PayloadLogger
from serving.pod.agent.options import Options as AgentOptions
from tests.harness.http_peers import answer, on_uvloop, read_message
from tests.harness.routers import graph, node
from tests.harness.waiting import eventually

SIZE = 2 * 2**20
BODY = b'{"instances":["%b"]}' % (b"x" * SIZE)
HEAD = b"POST /m:predict HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n\r\n" % len(BODY)
ANSWER = answer(BODY)


async def start_router(peers, port):
    call = {"serviceUrl": f"http://127.0.0.1:{port}/", "timeoutSeconds": 600}
    nodes = graph(
        node("Sequence", call, {"nodeName": "all", "data": "$request.@this"}),
        all=node("Ensemble", call, {"nodeName": "none"}, call),
        none=node("Switch", call | {"condition": "absent"}),
    )
    router = Router(RouterOptions(graph_json=json.dumps(nodes)), {})
    return router.server, router.budget


async def start_agent(peers, port):
    budget, pool, origin = Budget(), Pool(), Origin("127.0.0.1", port)
    logger = PayloadLogger(AgentOptions(log_url=f"http://127.0.0.1:{free_port()}", log_failures=True), budget)
    peers.stack.callback(asyncio.create_task(logger.run()).cancel)
    return Server(Front(pool, origin, budget, logger, Batcher(pool, origin, 2, 0.05)).handle, budget=budget), budget


async def start_proxy(peers, port):
    budget = Budget()
    return Server(Front(Pool(), Origin("127.0.0.1", port), budget, None, None).handle, budget=budget), budget


# What the server sends, if it is there and ever does; and how much of the body the caller sends.
ENDINGS = {
    "an answer": (ANSWER, None),
    "no server": (None, None),
    "no answer": (b"", None),
    "half an answer": (ANSWER[:-9], None),
    "the caller leaves while it waits": (..., None),
    "the caller leaves in its upload": (..., -9),
}


@pytest.fixture
def traced():
    elements(Raw(b'["%b"]' % (b"x" * SIZE)), 1)  # Its first use makes a type that stays.
    gc.disable()
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    gc.enable()


@pytest.mark.parametrize("start", [start_router, start_agent, start_proxy])
@pytest.mark.parametrize(("reply", "upto"), ENDINGS.values(), ids=list(ENDINGS))
@on_uvloop
async def test_a_request_leaves_nothing_behind(peers, traced, caplog, start, reply, upto):
    async def model(reader, writer):
        await read_message(reader)
        arrived.set()
        if reply is ...:
            await reader.read()
        else:
            writer.write(reply)
            await writer.drain()

    async def ask():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(HEAD + BODY[:upto])
        try:
            if upto:
                await eventually(lambda: not writer.transport.get_write_buffer_size())
            else:
                await (arrived.wait() if reply is ... else read_message(reader))
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        writer.transport.abort()

    caplog.set_level("CRITICAL")  # The records that pytest keeps would hold their errors.
    arrived = asyncio.Event()
    server, budget = await start(peers, free_port() if reply is None else await peers.scripted(model))
    peers.stack.push_async_callback(server.close)
    port, before = await server.listen("127.0.0.1", 0), traced()
    await asyncio.gather(ask(), ask())
    await eventually(lambda: budget.used == 0, 20)
    await eventually(lambda: traced() - before < SIZE // 2, 20)

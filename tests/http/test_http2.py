"""gRPC and plain HTTP/2 between other people's clients and servers, call by call and relayed."""

import asyncio
import itertools
import math
import random
import socket

import grpc
import pytest
from h2.connection import H2Connection
from hyperframe.frame import DataFrame, GoAwayFrame, HeadersFrame, RstStreamFrame, SettingsFrame

from serving.http.budget import Budget
from serving.http.chain import Chain
from serving.http.errors import HttpError
from serving.http.http2.connection import STREAM_WINDOW
from serving.http.messages import Response
from serving.http.meter import Meter
from serving.http.pool import Pool
from serving.http.proxy import forward
from serving.http.relay import Relay
from serving.http.server import Server
from serving.http.state import Timeouts
from serving.http.urls import Origin
from tests.harness.grpc_channels import grpc_channel
from tests.harness.http_peers import echo, on_uvloop
from tests.harness.waiting import eventually

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
LARGE = random.Random(0).randbytes(3_000_000)
both_ways = pytest.mark.parametrize("relayed", [False, True], ids=["call by call", "relayed"])


class Model:
    """A gRPC server of raw bytes."""

    def __init__(self):
        self.calls = 0
        self.began, self.cancelled = asyncio.Event(), asyncio.Event()

    async def start(self, peers, *options):
        self.server = grpc.aio.server(options=options)
        methods = {
            "Reverse": grpc.unary_unary_rpc_method_handler(self.reverse),
            "Echo": grpc.stream_stream_rpc_method_handler(self.echo),
        }
        self.server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("test", methods)])
        self.port = self.server.add_insecure_port("127.0.0.1:0")
        await self.server.start()
        peers.stack.push_async_callback(self.server.stop, None)
        return self

    async def reverse(self, request, context):
        self.calls += 1
        if request == b"fail":
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "as asked")
        if request == b"hang":
            context.add_done_callback(lambda _: self.cancelled.set())
            self.began.set()
            await asyncio.Future()
        context.set_trailing_metadata([("x-saw", dict(context.invocation_metadata()).get("x-tenant", ""))])
        return request[::-1]

    async def echo(self, requests, _):
        async for request in requests:
            yield request


class Proxy:
    async def start(self, peers, port, *, relayed=False, guards=(), budget=None):
        pool, origin = Pool(), Origin("127.0.0.1", port)
        self.meter, self.budget = Meter(), budget or Budget()

        async def relay():
            return Relay(await pool.open(origin, self.budget), self.budget)

        chain = Chain(lambda request: forward(request, pool, origin), self.meter, guards=guards)
        self.server = Server(chain.handle, budget=self.budget, relay=relay if relayed else None)
        peers.stack.push_async_callback(self.server.close)
        self.port = await self.server.listen("127.0.0.1", 0)
        return self

    @property
    def outcomes(self):
        return {name: count for name, count in self.meter.totals().outcomes.items() if count}


async def channel_to(peers, *proxies):
    return await peers.stack.enter_async_context(grpc_channel(*(proxy.port for proxy in proxies)))


@both_ways
@on_uvloop
async def test_every_call_gets_its_own_answer_status_and_trailers(peers, relayed):
    proxy = await Proxy().start(peers, (await Model().start(peers)).port, relayed=relayed)
    channel = await channel_to(peers, proxy)
    reverse = channel.unary_unary("/test/Reverse")
    requests = [b"", LARGE, *(b"%d!" % number for number in range(50))]
    calls = [reverse(request, metadata=[("x-tenant", str(len(request)))]) for request in requests]
    assert await asyncio.gather(*calls) == [request[::-1] for request in requests]
    assert (await calls[1].trailing_metadata())["x-saw"] == "3000000"

    with pytest.raises(grpc.aio.AioRpcError) as failure:
        await reverse(b"fail")
    assert (failure.value.code(), failure.value.details()) == (grpc.StatusCode.INVALID_ARGUMENT, "as asked")

    conversation = channel.stream_stream("/test/Echo")()
    for message in (b"one", LARGE, b"three"):
        await conversation.write(message)
        assert await conversation.read() == message
    await conversation.done_writing()
    assert await conversation.code() == grpc.StatusCode.OK

    assert proxy.outcomes == ({} if relayed else {"2xx": 53, "4xx": 1})
    await eventually(lambda: proxy.budget.used < 2**17)


@on_uvloop
async def test_a_guard_refuses_a_call_as_it_does_a_request(peers):
    def refuse(_):
        raise HttpError(401, "100% sure: no clé")

    model = await Model().start(peers)
    proxy = await Proxy().start(peers, model.port, guards=[refuse])
    channel = await channel_to(peers, proxy)
    for call in (channel.unary_unary("/test/Reverse")(LARGE), channel.stream_stream("/test/Echo")()):
        assert (await call.code(), await call.details()) == (grpc.StatusCode.UNAUTHENTICATED, "100% sure: no clé")
    assert (await (await peers.client(proxy.port)).post("/")).status_code == 401
    assert (proxy.outcomes, model.calls) == ({"4xx": 3}, 0)


@both_ways
@on_uvloop
async def test_either_end_learns_that_the_other_has_gone(peers, relayed):
    model = await Model().start(peers)
    channel = await channel_to(peers, await Proxy().start(peers, model.port, relayed=relayed))
    call = channel.unary_unary("/test/Reverse")(b"hang")
    await model.began.wait()
    call.cancel()
    await model.cancelled.wait()

    conversation = channel.stream_stream("/test/Echo")()
    await conversation.write(b"one")
    await conversation.read()
    await model.server.stop(None)
    assert await conversation.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)


@on_uvloop
async def test_an_unreachable_server_is_named(peers):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        channel = await channel_to(peers, await Proxy().start(peers, unused.getsockname()[1]))
        with pytest.raises(grpc.aio.AioRpcError, match=r"UNAVAILABLE\s.*Connection refused"):
            await channel.unary_unary("/test/Reverse")(b"")


@on_uvloop
async def test_a_servers_limit_on_streams_and_on_a_connections_age_fails_no_call(peers):
    model = await Model().start(peers, ("grpc.max_concurrent_streams", 2), ("grpc.max_connection_age_ms", 50))
    channel = await channel_to(peers, await Proxy().start(peers, model.port))
    conversations = [channel.stream_stream("/test/Echo")() for _ in range(5)]
    for number in range(60):
        for conversation in conversations:
            await conversation.write(b"%d" % number)
            assert await conversation.read() == b"%d" % number
        assert await channel.unary_unary("/test/Reverse")(b"ab") == b"ba"


async def model_that_turns_away(peers, connections):
    """The port of a model whose first connections get their GOAWAY with the greeting."""

    async def server(reader, writer):
        if next(accepted) < connections:
            writer.write(frames(SettingsFrame(0), GoAwayFrame(0)))
            await reader.read()
        else:
            models_reader, models_writer = await peers.connect(model.port)
            await asyncio.gather(copy(reader, models_writer), copy(models_reader, writer))

    async def copy(reader, writer):
        while data := await reader.read(2**16):
            writer.write(data)

    model, accepted = await Model().start(peers), itertools.count()
    return await peers.scripted(server)


@on_uvloop
async def test_a_connection_that_is_retired_as_it_opens_is_replaced(peers):
    channel = await channel_to(peers, await Proxy().start(peers, await model_that_turns_away(peers, 2)))
    assert await channel.unary_unary("/test/Reverse")(b"ab") == b"ba"


@on_uvloop
async def test_a_server_that_retires_every_connection_is_named(peers):
    channel = await channel_to(peers, await Proxy().start(peers, await model_that_turns_away(peers, math.inf)))
    with pytest.raises(grpc.aio.AioRpcError, match=r"UNAVAILABLE\s.*127.0.0.1:\d+: it takes no new calls"):
        await channel.unary_unary("/test/Reverse")(b"ab")


@both_ways
@on_uvloop
async def test_stopping_fails_no_call_on_a_busy_channel(peers, relayed):
    model = await Model().start(peers)
    leaving, staying = [await Proxy().start(peers, model.port, relayed=relayed) for _ in range(2)]
    reverse, answered = (await channel_to(peers, leaving, staying)).unary_unary("/test/Reverse"), []

    async def keep_calling(request):
        while not stopped.done():
            answered.append(await reverse(request) == request[::-1])

    await reverse(b"")
    stopped = asyncio.create_task(leaving.server.drain(quiet=0, limit=60))
    await asyncio.gather(*(keep_calling(LARGE[:size]) for size in (5, 6, 7, 300_000)))
    assert all(answered)
    assert model.calls == len(answered) + 1
    assert staying.server.active


def frames(*each):
    return b"".join(frame.serialize() for frame in each)


@on_uvloop
async def test_a_relays_goaway_goes_between_frames_and_outside_header_blocks(peers):
    async def server(reader, writer):
        writer.write(before[:-2])
        await leaving.wait()
        writer.write(before[-2:] + after[:-2])
        await reader.read()

    before = frames(SettingsFrame(0), DataFrame(1, b"first"))
    after = frames(HeadersFrame(3, b"unfinished"), DataFrame(3, b"never whole"))[:-15]
    leaving, budget, relays = asyncio.Event(), Budget(), []
    origin = Origin("127.0.0.1", await peers.scripted(server))

    async def relay():
        relays.append(Relay(await Pool().open(origin, budget), budget))
        return relays[0]

    port = await peers.serve(echo, relay=relay)
    reader, _ = await peers.connect(port, PREFACE)
    received = await reader.readexactly(len(before) - 2)
    relays[0].go_away()
    leaving.set()
    expected = before + frames(GoAwayFrame(0, last_stream_id=2**31 - 1)) + after[:-2]
    assert received + await reader.readexactly(len(expected) - len(received)) == expected


@pytest.mark.parametrize("piece", [1, 4, 1000])
@on_uvloop
async def test_a_relay_is_in_use_until_the_last_byte_of_its_last_call(peers, piece):
    async def send(writer, reader, data):
        for start in range(0, len(data), piece):
            writer.write(part := data[start : start + piece])
            assert await reader.readexactly(len(part)) == part

    async def server(*streams):
        accepted.set_result(streams)
        await asyncio.Future()

    async def relay():
        return Relay(await Pool().open(origin, budget), budget, uses.append)

    accepted, budget, uses = asyncio.Future(), Budget(), []
    origin = Origin("127.0.0.1", await peers.scripted(server))
    callers_reader, callers_writer = await peers.connect(await peers.serve(echo, relay=relay), PREFACE)
    servers_reader, servers_writer = await accepted
    await servers_reader.readexactly(len(PREFACE))

    calls = [HeadersFrame(stream, b"head", flags=["END_HEADERS"]) for stream in (1, 3)]
    await send(callers_writer, servers_reader, frames(SettingsFrame(0), *calls, RstStreamFrame(3)))
    ending = HeadersFrame(1, b"end", flags=["END_HEADERS", "END_STREAM"])
    answer = frames(SettingsFrame(0), DataFrame(1, frames(RstStreamFrame(1))), ending)
    await send(servers_writer, callers_reader, answer[:-1])
    assert uses == [True]
    await send(servers_writer, callers_reader, answer[-1:])
    assert uses == [True, False]


@on_uvloop
async def test_plain_http2_passes_through(peers):
    client = await peers.client((await Proxy().start(peers, await peers.serve(echo))).port, http1=False, http2=True)
    assert [(await client.post("/", content=body)).content for body in (b"", b"small", LARGE)] == [b"", b"small", LARGE]
    assert (await client.head("/")).status_code == 200


def opening(*paths, data=b""):
    """What a client sends for these requests, none of which it ends."""
    client = H2Connection()
    client.initiate_connection()
    for path in paths:
        stream = client.get_next_available_stream_id()
        client.send_headers(stream, [(":method", "POST"), (":scheme", "http"), (":authority", "x"), (":path", path)])
        client.send_data(stream, data)
    return client, client.data_to_send()


async def event_named(name, client, reader):
    while True:
        data = await reader.read(65536)
        assert data, f"the connection ended before {name}"
        for event in client.receive_data(data):
            if type(event).__name__ == name:
                return event


REFUSED = {
    "a path that HTTP/1.1 would split": ("/a b", Timeouts(), b"400"),
    "a stalled body": ("/", Timeouts(stall=0.1), b"408"),
    "a slow handler": ("/", Timeouts(write=0.1), b"504"),
}


@pytest.mark.parametrize(("path", "timeouts", "status"), REFUSED.values(), ids=list(REFUSED))
@on_uvloop
async def test_a_request_is_refused_as_in_http1(peers, path, timeouts, status):
    client, sent = opening(path, data=b"half")
    reader, _ = await peers.connect(await peers.serve(echo, timeouts), sent)
    assert (await event_named("ResponseReceived", client, reader)).headers[0] == (b":status", status)


@on_uvloop
async def test_a_caller_that_takes_nothing_is_cut_off(peers):
    async def large(_):
        return Response(200, (), LARGE)

    client, sent = opening("/")
    reader, _ = await peers.connect(await peers.serve(large, Timeouts(stall=0.1)), sent)
    assert (await event_named("StreamReset", client, reader)).stream_id == 1


@on_uvloop
async def test_streams_that_nobody_reads_stay_within_their_windows_and_the_budget(peers):
    async def deaf(request):
        requests.append(request)
        await asyncio.Future()

    requests, budget = [], Budget(4 * 2**20)
    channel = await channel_to(peers, proxy := await Proxy().start(peers, await peers.serve(deaf), budget=budget))
    calls = [asyncio.ensure_future(channel.unary_unary("/test/Reverse")(LARGE).code()) for _ in range(30)]
    done, _ = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
    assert {call.result() for call in done} <= {grpc.StatusCode.RESOURCE_EXHAUSTED, grpc.StatusCode.UNAVAILABLE}
    assert max(request.buffered for request in requests) <= 2 * STREAM_WINDOW
    assert proxy.budget.used < 2 * budget.limit

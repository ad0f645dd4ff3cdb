import asyncio
import json
import time

import pytest

from serving.http.body import WINDOW
from serving.http.budget import Budget
from serving.http.errors import UpstreamError
from serving.http.messages import Response
from serving.http.server import Server
from serving.http.state import Timeouts
from tests.harness.http_peers import echo, on_uvloop, read_message
from tests.harness.waiting import eventually

GET = b"GET / HTTP/1.1\r\nhost: x\r\n\r\n"
CHUNKED = b"POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n"
H2C_OFFER = b"connection: upgrade, http2-settings\r\nupgrade: h2c\r\nhttp2-settings: AA\r\n"


def post(body, headers=b"", length=None):
    return b"POST / HTTP/1.1\r\n%bcontent-length: %d\r\n\r\n%b" % (headers, length or len(body), body)


CONVERSATION = [
    (post(b"one"), b"one"),
    (CHUNKED + b"2;ext=1\r\ntw\r\n1\r\no\r\n0\r\ntrailer: x\r\n\r\n", b"two"),
    (GET, b""),
    (post(b"declined", H2C_OFFER), b"declined"),
    (post(b"", H2C_OFFER), b""),
    (post(b"last"), b"last"),
]


@pytest.mark.parametrize("piece", [1, 7, 10_000])
@on_uvloop
async def test_pipelined_requests_are_answered_in_order_however_they_are_cut(peers, piece):
    reader, writer = await peers.connect(await peers.serve(echo))
    sent = b"".join(request for request, _ in CONVERSATION)
    for start in range(0, len(sent), piece):
        writer.write(sent[start : start + piece])
        await asyncio.sleep(0)
        await asyncio.sleep(0)

    assert [(await read_message(reader))[1] for _ in CONVERSATION] == [body for _, body in CONVERSATION]


@on_uvloop
async def test_a_long_pipeline_is_served_to_its_end(peers):
    bodies = [b"%d" % number * 100 for number in range(3000)]
    reader, _ = await peers.connect(await peers.serve(echo), b"".join(map(post, bodies)))
    assert [(await read_message(reader))[1] for _ in bodies] == bodies


REFUSED = {
    "not HTTP": (b"hello\r\n\r\n", 400),
    "two framings": (post(b"", b"transfer-encoding: chunked\r\n", 5), 400),
    "two lengths": (post(b"ab", b"content-length: 1\r\n"), 400),
    "a bad chunk": (CHUNKED + b"zz\r\n", 400),
    "another coding": (b"POST / HTTP/1.1\r\ntransfer-encoding: gzip, chunked\r\n\r\n", 501),
    "a huge header": (post(b"", b"x: " + b"y" * 70_000 + b"\r\n"), 431),
    "an endless header": (b"GET / HTTP/1.1\r\nx: " + b"y" * 2_000_000, 431),
    "an endless target": (b"GET /" + b"y" * 2_000_000, 431),
    "too many headers": (post(b"", b"x: y\r\n" * 300), 431),
    "a declared body over the limit": (post(b"", length=10**12), 413),
    "a sent body over the limit": (post(b"x" * 3_000_000), 413),
    "a chunked body over the limit": (CHUNKED + b"400\r\n%b\r\n" % (b"x" * 1024) * 3000, 413),
    "CONNECT": (b"CONNECT x:1 HTTP/1.1\r\n\r\n", 405),
}


@pytest.mark.parametrize(("sent", "status"), REFUSED.values(), ids=list(REFUSED))
@on_uvloop
async def test_a_bad_request_is_told_why_after_the_good_one_before_it(peers, sent, status):
    async def small_echo(request):
        return Response(200, (), await request.read(1000))

    reader, _ = await peers.connect(await peers.serve(small_echo), post(b"fine") + sent)

    assert (await read_message(reader))[1] == b"fine"
    head, body = await read_message(reader)
    assert head.startswith(b"http/1.1 %d" % status)
    assert json.loads(body)["error"]
    assert await reader.read() == b""


@on_uvloop
async def test_continue_is_sent_only_for_a_body_that_is_wanted(peers):
    port = await peers.serve(echo)
    reader, writer = await peers.connect(port, post(b"", b"expect: 100-Continue\r\n", 2))
    assert (await read_message(reader))[0] == b"http/1.1 100 continue\r\n\r\n"
    writer.write(b"hi")
    assert (await read_message(reader))[1] == b"hi"

    writer.write(post(b"", b"expect: 100-continue\r\n", 10**12))
    assert (await read_message(reader))[0].startswith(b"http/1.1 413")


async def words(_):
    async def body():
        for word in (b"a", b"", b"bc"):
            yield word

    return Response(200, (), body())


FRAMED = {
    "in chunks": (b"GET / HTTP/1.1\r\nconnection: close\r\n\r\n", b"1\r\na\r\n2\r\nbc\r\n0\r\n\r\n"),
    "bare for HTTP/1.0": (b"GET / HTTP/1.0\r\nconnection: keep-alive\r\n\r\n", b"abc"),
    "not at all for HEAD": (b"HEAD / HTTP/1.1\r\nconnection: close\r\n\r\n", b""),
}


@pytest.mark.parametrize(("sent", "body"), FRAMED.values(), ids=list(FRAMED))
@on_uvloop
async def test_a_stream_is_sent(peers, sent, body):
    reader, _ = await peers.connect(await peers.serve(words), sent)
    assert (await reader.read()).partition(b"\r\n\r\n")[2] == body


@on_uvloop
async def test_an_absolute_target_gives_the_path_and_the_host(peers):
    async def describe(request):
        return Response(200, (), request.target + b" " + dict(request.headers)[b"host"])

    reader, _ = await peers.connect(await peers.serve(describe), b"GET http://a:1/b?c HTTP/1.1\r\nhost: z\r\n\r\n")
    assert (await read_message(reader))[1] == b"/b?c a:1"


@on_uvloop
async def test_a_crashed_handler_gives_500_and_no_details(peers):
    async def crash(_):
        raise KeyError("secret")

    response = await (await peers.client(await peers.serve(crash))).get("/")
    assert response.status_code == 500
    assert "secret" not in response.text


class Hanging:
    def __init__(self):
        self.began, self.ended = asyncio.Event(), asyncio.Event()

    async def __call__(self, request):
        self.began.set()
        try:
            await request.read()
            await asyncio.Future()
        finally:
            self.ended.set()


@pytest.mark.parametrize("sent", [GET, post(b"half", length=8)], ids=["after its request", "within it"])
@on_uvloop
async def test_a_caller_that_hangs_up_cancels_its_handler(peers, sent):
    _, writer = await peers.connect(await peers.serve(handler := Hanging()), sent)
    await handler.began.wait()
    assert not handler.ended.is_set()
    writer.close()
    await handler.ended.wait()


TIMED_OUT = {
    "silence": (Timeouts(head=0.1), b"", b""),
    "a slow head": (Timeouts(head=0.1), b"GET / HTTP/1.1\r\nho", b""),
    "a slow body": (Timeouts(read=0.1), post(b"half", length=8), b"HTTP/1.1 408"),
    "a stalled body": (Timeouts(stall=0.1), post(b"half", length=8), b"HTTP/1.1 408"),
    "a slow handler": (Timeouts(write=0.1), GET, b"HTTP/1.1 504"),
}


@pytest.mark.parametrize(("timeouts", "sent", "start"), TIMED_OUT.values(), ids=list(TIMED_OUT))
@on_uvloop
async def test_time_limits(peers, timeouts, sent, start):
    reader, _ = await peers.connect(await peers.serve(Hanging(), timeouts), sent)
    async with asyncio.timeout(50):
        assert (await reader.read())[:12] == start


@on_uvloop
async def test_one_requests_wait_for_its_body_does_not_count_against_the_next(peers):
    server = Server(echo, Timeouts(read=0, idle=0, stall=60))
    peers.stack.push_async_callback(server.close)
    reader, writer = await peers.connect(await server.listen("127.0.0.1", 0))
    for later in (0, 100):
        writer.write(post(b"", b"expect: 100-continue\r\n", length=2))
        await read_message(reader)
        [connection] = server._state.connections
        connection.check_deadlines(time.monotonic() + later)
        writer.write(b"hi")
        assert (await read_message(reader))[1] == b"hi"


@on_uvloop
async def test_a_stream_that_breaks_off_does_not_look_whole_in_http_1_0(peers):
    async def half():
        yield b"half"
        raise UpstreamError("it died")

    async def handler(_):
        return Response(200, (), half())

    reader, _ = await peers.connect(await peers.serve(handler), b"GET / HTTP/1.0\r\n\r\n")
    with pytest.raises(ConnectionResetError):
        await reader.read()


@pytest.mark.parametrize("size", [70_000, 50 * 2**20], ids=["all sent", "much unsent"])
@on_uvloop
async def test_a_caller_that_hangs_up_is_noticed_while_its_body_is_not_read(peers, size):
    async def deaf(request):
        requests.append(request)
        await asyncio.Future()

    requests, budget = [], Budget()
    _, writer = await peers.connect(await peers.serve(deaf, budget=budget), post(bytes(size)))
    await eventually(lambda: requests and requests[0].buffered > WINDOW)
    writer.transport.abort()
    await eventually(lambda: budget.used == 0)


@on_uvloop
async def test_what_is_sent_early_to_a_caller_that_is_held_back_is_part_of_its_response(peers):
    async def late(request):
        await has_begun.wait()
        return Response(200, (), b"%d" % len(await request.read()))

    has_begun = asyncio.Event()
    reader, _ = await peers.connect(await peers.serve(late), post(bytes(2**20)))
    early = await reader.read(100)
    has_begun.set()
    assert early + b"".join(await read_message(reader)) == b"Http/1.1 200 ok\r\ncontent-length: 7\r\n\r\n1048576"


@on_uvloop
async def test_an_idle_connection_is_closed(peers):
    reader, _ = await peers.connect(await peers.serve(echo, Timeouts(idle=0.1)), post(b"hi"))
    assert (await reader.read()).endswith(b"hi")


@on_uvloop
async def test_a_caller_that_does_not_read_holds_the_stream_back_and_is_cut_off(peers):
    produced, done = 0, asyncio.Event()

    async def endless():
        nonlocal produced
        while True:
            produced += 2**16
            yield bytes(2**16)

    async def handler(_):
        return Response(200, (), endless(), on_done=done.set)

    await peers.connect(await peers.serve(handler, Timeouts(stall=0.1)), GET)
    await done.wait()
    assert produced < 64 * 2**20


@on_uvloop
async def test_draining_lets_an_open_request_finish_and_closes_the_rest(peers):
    release = asyncio.Event()

    async def slow(request):
        await release.wait()
        return await echo(request)

    server = Server(slow)
    port = await server.listen("127.0.0.1", 0)
    idle, _ = await peers.connect(port)
    busy, _ = await peers.connect(port, post(b"late"))
    await eventually(lambda: server.active)
    draining = asyncio.create_task(server.drain(quiet=0, limit=60))
    await asyncio.sleep(0)
    with pytest.raises(ConnectionRefusedError):
        await peers.connect(port)
    release.set()

    head, body = await read_message(busy)
    await draining
    assert (b"connection: close" in head, body, await idle.read()) == (True, b"late", b"")

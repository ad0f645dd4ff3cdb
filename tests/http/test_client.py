import asyncio
import os
import socket
import struct
import sys

import pytest

from serving.http.client import Client
from serving.http.errors import BodyTooLarge, ConnectError, UpstreamError
from serving.http.pool import Pool
from serving.http.urls import Origin, parse_url
from tests.harness.http_peers import answer, on_uvloop, read_message, tls_contexts

LOOPBACK = "127.0.0.1"


async def fetch(pool, origin, method=b"POST"):
    reply = await pool.request(origin, method, b"/", body=b"hi")
    return await reply.read()


def answering(raw):
    async def converse(reader, writer):
        await read_message(reader)
        writer.write(raw)
        await writer.drain()

    return converse


async def counting(reader, writer):
    """Answers each request with how many this connection has carried."""
    for count in range(1, 100):
        await read_message(reader)
        writer.write(answer(b"%d" % count))


CHUNKED = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
UNDERSTOOD = {
    "a length": (answer(b"abc"), b"abc"),
    "chunks and a trailer": (CHUNKED + b"1\r\na\r\n2\r\nbc\r\n0\r\nx: y\r\n\r\n", b"abc"),
    "no framing": (b"HTTP/1.0 200 OK\r\n\r\nabc", b"abc"),
    "interim answers": (b"HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 103 Hint\r\nlink: x\r\n\r\n" + answer(b"abc"), b"abc"),
    "no content": (b"HTTP/1.1 204 None\r\n\r\n", b""),
    "a second answer": (answer(b"abc") + answer(b"stray"), b"abc"),
    "a large body": (answer(b"x" * 3_000_000), b"x" * 3_000_000),
}


@pytest.mark.parametrize(("raw", "body"), UNDERSTOOD.values(), ids=list(UNDERSTOOD))
@on_uvloop
async def test_answers(peers, raw, body):
    origin, pool = Origin(LOOPBACK, await peers.scripted(answering(raw))), Pool()
    assert [await fetch(pool, origin), await fetch(pool, origin)] == [body, body]


BROKEN = {
    "nothing": (b"", "without answering"),
    "half a head": (b"HTTP/1.1 200 OK\r\ncont", "in the middle"),
    "half a body": (answer(b"abcdef")[:-3], "in the middle"),
    "no last chunk": (CHUNKED + b"1\r\na\r\n", "in the middle"),
    "another protocol": (b"SSH-2.0\r\n", "malformed"),
    "huge headers": (answer(headers=b"x: %b\r\n" % (b"y" * 100_000)), "bytes of headers"),
}


@pytest.mark.parametrize(("raw", "cause"), BROKEN.values(), ids=list(BROKEN))
@on_uvloop
async def test_a_broken_answer_is_an_error(peers, raw, cause):
    with pytest.raises(UpstreamError, match=cause):
        await fetch(Pool(), Origin(LOOPBACK, await peers.scripted(answering(raw))))


@on_uvloop
async def test_head_has_no_body_whatever_its_length_says(peers):
    origin = Origin(LOOPBACK, await peers.scripted(answering(answer(b"abc")[:-3])))
    reply = await Pool().request(origin, b"HEAD", b"/")
    assert (reply.length, await reply.read()) == (3, b"")


@on_uvloop
async def test_an_answer_over_the_limit(peers):
    reply = await Pool().request(Origin(LOOPBACK, await peers.scripted(answering(answer(b"abc")))), b"GET", b"/")
    with pytest.raises(BodyTooLarge):
        await reply.read(2)


@on_uvloop
async def test_a_refused_connection(_):
    with socket.socket() as unused, pytest.raises(ConnectError, match="Connection refused"):
        unused.bind((LOOPBACK, 0))
        await fetch(Pool(), Origin(*unused.getsockname()))


@on_uvloop
async def test_connections_are_kept_until_their_lifetime_ends(peers):
    origin = Origin(LOOPBACK, await peers.scripted(counting))
    kept, retired = Pool(), Pool(lifetime=0)
    assert [await fetch(kept, origin) for _ in range(3)] == [b"1", b"2", b"3"]
    assert [await fetch(retired, origin) for _ in range(3)] == [b"1", b"1", b"1"]


@pytest.mark.parametrize("reset", [False, True], ids=["closed", "reset"])
@on_uvloop
async def test_a_post_that_a_server_has_read_is_not_sent_again_but_a_get_is(peers, reset):
    async def answers_only_the_first(reader, writer):
        await answering(answer())(reader, writer)
        unanswered.append((await read_message(reader))[0][:4])
        if reset:
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    origin, pool, unanswered = Origin(LOOPBACK, await peers.scripted(answers_only_the_first)), Pool(), []
    assert [await fetch(pool, origin), await fetch(pool, origin, b"GET")] == [b"ok", b"ok"]
    with pytest.raises(UpstreamError, match="without answering"):
        await fetch(pool, origin)
    assert unanswered == [b"get ", b"post"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what a peer has acknowledged")
@pytest.mark.parametrize("size", [2, 10 * 2**20], ids=["small", "large"])
@on_uvloop
async def test_a_post_to_a_connection_that_was_closed_already_goes_on_a_new_one(peers, size):
    async def server(reader, writer):
        sockets.append(writer.get_extra_info("socket"))
        await counting(reader, writer)

    origin, pool, sockets = Origin(LOOPBACK, await peers.scripted(server)), Pool(), []
    assert await fetch(pool, origin) == b"1"
    with socket.socket(fileno=os.dup(sockets[0].fileno())) as servers_end:
        servers_end.shutdown(socket.SHUT_RDWR)  # The event loop gets no turn in which to notice.
    assert await (await pool.request(origin, b"POST", b"/", body=bytes(size))).read() == b"1"


@pytest.mark.parametrize(
    ("status", "server", "kept"), [(500, b"x", False), (400, b"uvicorn", False), (503, b"x", True)]
)
@on_uvloop
async def test_a_connection_that_may_be_closing_after_an_error_is_not_kept(peers, status, server, kept):
    async def failing(reader, writer):
        for count in range(1, 100):
            await read_message(reader)
            writer.write(answer(b"%d" % count, status, b"server: %b\r\n" % server))

    origin, pool = Origin(LOOPBACK, await peers.scripted(failing)), Pool()
    assert [await fetch(pool, origin), await fetch(pool, origin)] == [b"1", b"2" if kept else b"1"]


@on_uvloop
async def test_a_connection_is_not_kept_for_longer_than_the_server_announces(peers):
    async def announcing(reader, writer):
        for count in range(1, 100):
            await read_message(reader)
            writer.write(answer(b"%d" % count, headers=b"keep-alive: timeout=0, max=9\r\n"))

    origin, pool = Origin(LOOPBACK, await peers.scripted(announcing)), Pool()
    assert [await fetch(pool, origin), await fetch(pool, origin)] == [b"1", b"1"]


@on_uvloop
async def test_a_late_answer_never_reaches_the_next_caller(peers):
    arrived, closed = asyncio.Event(), asyncio.Event()

    async def slow_once(reader, writer):
        if arrived.is_set():
            return await counting(reader, writer)
        await read_message(reader)
        arrived.set()
        await reader.read()
        return closed.set()

    origin, pool = Origin(LOOPBACK, await peers.scripted(slow_once)), Pool()
    abandoned = asyncio.create_task(fetch(pool, origin))
    await arrived.wait()
    abandoned.cancel()
    await closed.wait()
    assert await fetch(pool, origin) == b"1"


@on_uvloop
async def test_a_new_connection_follows_a_changed_name(peers):
    port = await peers.scripted(answering(answer(b"old")))
    await peers.scripted(answering(answer(b"new")), "127.0.0.2", port)
    names, loop = {"model": LOOPBACK}, asyncio.get_running_loop()
    connect = loop.create_connection
    loop.create_connection = lambda factory, host, *args, **options: connect(factory, names[host], *args, **options)

    pool = Pool(lifetime=0)
    assert await fetch(pool, Origin("model", port)) == b"old"
    names["model"] = "127.0.0.2"
    assert await fetch(pool, Origin("model", port)) == b"new"


@on_uvloop
async def test_tls_is_verified(peers, tmp_path):
    server, trusting = tls_contexts(tmp_path)
    origin, pool = Origin(LOOPBACK, await peers.scripted(counting, ssl=server), tls=True), Pool(tls=trusting)
    assert [await fetch(pool, origin), await fetch(pool, origin)] == [b"1", b"2"]
    with pytest.raises(ConnectError, match="its certificate is not trusted"):
        await fetch(Pool(), origin)


@on_uvloop
async def test_tls_through_a_forward_proxy(peers, tmp_path):
    server, trusting = tls_contexts(tmp_path)
    heads = []

    async def proxy_and_server(reader, writer):
        heads.append((await read_message(reader))[0])
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await writer.start_tls(server)
        await counting(reader, writer)

    port = await peers.scripted(proxy_and_server)
    origin = Origin(LOOPBACK, port, tls=True, via=parse_url(f"http://a:b@{LOOPBACK}:{port}"))
    assert await fetch(Pool(tls=trusting), origin) == b"1"
    assert heads[0].startswith(b"connect 127.0.0.1:%d " % port)
    assert b"proxy-authorization: basic ytpi" in heads[0]


PROXIED = {
    "http://model.test/x": b"POST http://model.test/x ",
    "http://a.svc/x": b"POST /x ",
    "http://a.b.inside.test/x": b"POST /x ",
    "http://10.1.2.3/x": b"POST /x ",
    "http://localhost/x": b"POST /x ",
    "http://outinside.test/a b": b"POST http://outinside.test/a%20b ",
}


@pytest.mark.parametrize(("url", "line"), PROXIED.items())
def test_which_urls_go_through_the_proxy(url, line):
    client = Client(Pool(), {"http_proxy": "proxy.test:3128", "NO_PROXY": ".svc, inside.test,10.0.0.0/8"})
    route = client.route(parse_url(url))
    assert route.opening.startswith(line)
    assert (route.origin.host == "proxy.test") == (b"://" in line)


def test_a_url_prints_without_its_secrets():
    url = parse_url("https://user:password@[::1]:8443/predict?token=1")
    assert (str(url), repr(url)) == ("https://[::1]:8443/predict", "Url(https://[::1]:8443/predict)")


@on_uvloop
async def test_a_header_cannot_smuggle_another(peers):
    with pytest.raises(ValueError, match="line break"):
        await Pool().request(Origin(LOOPBACK, await peers.scripted(counting)), b"GET", b"/", [(b"a", b"1\r\nb: 2")])

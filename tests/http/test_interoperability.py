"""The proxy between other people's clients and servers."""

import asyncio
import contextlib
import hashlib
import json
import random
import shutil
import socket

import aiohttp
import pytest
import uvicorn
from aiohttp import web

from serving.http.pool import Pool
from serving.http.proxy import forward
from serving.http.server import bind
from serving.http.urls import Origin
from tests.harness.http_peers import answer, echo, on_uvloop, read_message
from tests.harness.waiting import eventually

SMALL, LARGE = b'{"instances": [1]}', random.Random(0).randbytes(3_000_000)
NGINX = """
daemon off; master_process off; pid {folder}/pid; error_log {folder}/log;
events {{}}
http {{
  access_log off; client_max_body_size 0; keepalive_requests 2;
  client_body_temp_path {folder}/a; proxy_temp_path {folder}/b; fastcgi_temp_path {folder}/c;
  uwsgi_temp_path {folder}/d; scgi_temp_path {folder}/e;
  upstream ours {{ server 127.0.0.1:{upstream}; keepalive 4; }}
  server {{
    listen 127.0.0.1:{port};
    location /old {{ proxy_pass http://ours; proxy_http_version 1.0; }}
    location / {{
      proxy_pass http://ours; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_request_buffering off;
    }}
  }}
}}
"""


async def proxy_to(peers, port):
    pool, origin = Pool(), Origin("127.0.0.1", port)
    peers.stack.callback(pool.close)
    return await peers.serve(lambda request: forward(request, pool, origin))


async def pieces(body):
    for start in range(0, len(body), 50_000):
        yield body[start : start + 50_000]


async def start_uvicorn(peers, _):
    async def application(scope, receive, send):
        body, more = b"", True
        while more:
            message = await receive()
            body, more = body + message["body"], message["more_body"]
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": body})

    listener = bind("127.0.0.1", 0)
    server = uvicorn.Server(uvicorn.Config(application, lifespan="off", log_config=None, ws="none"))
    serving = asyncio.create_task(server.serve([listener]))

    async def stop():
        server.should_exit = server.force_exit = True
        await serving

    peers.stack.push_async_callback(stop)
    return listener.getsockname()[1]


async def start_aiohttp(peers, _):
    async def handle(request):
        if request.path != "/socket":
            return web.Response(body=await request.content.read())
        websocket = web.WebSocketResponse()
        await websocket.prepare(request)
        async for message in websocket:
            await websocket.send_bytes(message.data[::-1])
        return websocket

    runner = web.ServerRunner(web.Server(handle), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    peers.stack.push_async_callback(runner.cleanup)
    return runner.addresses[0][1]


async def start_nginx(peers, folder):
    """In front of our own server, so it is a client too."""
    if not (nginx := shutil.which("nginx")):
        pytest.skip("nginx is not installed")
    upstream = await peers.serve(echo)
    with bind("127.0.0.1", 0) as reserved:
        port = reserved.getsockname()[1]
    (folder / "conf").write_text(NGINX.format(folder=folder, port=port, upstream=upstream))
    process = await asyncio.create_subprocess_exec(nginx, "-e", folder / "log", "-c", folder / "conf")
    peers.stack.push_async_callback(process.wait)
    peers.stack.callback(process.terminate)

    async def listening():
        with contextlib.suppress(ConnectionRefusedError):
            return await peers.connect(port)

    await eventually(listening)
    return port


async def with_httpx(peers, port):
    client = await peers.client(port)
    for path in ("/", "/old"):
        for body in (SMALL, LARGE):
            yield body, (await client.post(path, content=body)).content
            yield body, (await client.post(path, content=pieces(body))).content


async def with_aiohttp(_, port):
    async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as session:
        for body, options in ((SMALL, {}), (SMALL, {"expect100": True}), (LARGE, {"chunked": True})):
            async with session.post("/", data=pieces(body) if body is LARGE else body, **options) as response:
                yield body, await response.read()


async def with_curl(_, port):
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")
    for options in ([], ["--http1.0"], ["--http2"], ["-H", "Transfer-Encoding: chunked"]):
        for body in (SMALL, LARGE):
            command = ["curl", "-sS", "--noproxy", "*", "--data-binary", "@-", *options, f"http://127.0.0.1:{port}/"]
            pipe = asyncio.subprocess.PIPE
            process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)
            yield body, (await process.communicate(body))[0]


@pytest.mark.parametrize("start", [start_uvicorn, start_aiohttp, start_nginx])
@pytest.mark.parametrize("call", [with_httpx, with_aiohttp, with_curl])
@on_uvloop
async def test_bodies_come_back_whole(peers, call, start, tmp_path):
    port = await proxy_to(peers, await start(peers, tmp_path))
    exchanges = [[hashlib.sha256(body).hexdigest() for body in pair] async for pair in call(peers, port)]
    assert len(exchanges) >= 3
    assert [received for _, received in exchanges] == [sent for sent, _ in exchanges]


@on_uvloop
async def test_a_websocket_passes_through(peers):
    port = await proxy_to(peers, await start_aiohttp(peers, None))
    async with aiohttp.ClientSession() as session, session.ws_connect(f"ws://127.0.0.1:{port}/socket") as websocket:
        for message in (SMALL, LARGE):
            await websocket.send_bytes(message)
            assert await websocket.receive_bytes() == message[::-1]


@on_uvloop
async def test_only_end_to_end_headers_are_forwarded(peers):
    async def reflect(reader, writer):
        head, _ = await read_message(reader)
        writer.write(answer(head, headers=b"keep-alive: timeout=5\r\nset-cookie: a\r\nset-cookie: b\r\n"))

    reader, _ = await peers.connect(
        await proxy_to(peers, await peers.scripted(reflect)),
        b"GET /a%20b?c HTTP/1.1\r\nHost: model\r\nConnection: x-private\r\nX-Private: 1\r\nTE: gzip\r\n"
        b"X-Forwarded-For: 10.0.0.1, ::1\r\nX-Forwarded-Proto: https\r\n\r\n",
    )
    head, forwarded = await read_message(reader)
    assert forwarded.decode().split("\r\n")[:-2] == [
        "get /a%20b?c http/1.1",
        "host: model",
        "x-forwarded-proto: https",
        'forwarded: for=10.0.0.1;proto=https, for="[::1]"',
        "x-forwarded-for: 10.0.0.1, ::1, 127.0.0.1",
    ]
    assert b"keep-alive" not in head
    assert b"set-cookie: a\r\nset-cookie: b\r\n" in head


@on_uvloop
async def test_a_dead_server_gives_502(peers):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        response = await (await peers.client(await proxy_to(peers, unused.getsockname()[1]))).get("/")
    assert response.status_code == 502
    assert "Connection refused" in json.loads(response.content)["error"]


@on_uvloop
async def test_a_stream_that_breaks_off_is_not_passed_off_as_whole(peers):
    async def dying(reader, writer):
        await read_message(reader)
        writer.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n4\r\nhalf\r\n")

    reader, _ = await peers.connect(await proxy_to(peers, await peers.scripted(dying)), b"GET / HTTP/1.1\r\n\r\n")
    assert (await reader.read()).endswith(b"4\r\nhalf\r\n")


@on_uvloop
async def test_a_server_that_does_not_read_holds_the_caller_back(peers):
    async def deaf(*_):
        await asyncio.Future()

    port = await proxy_to(peers, await peers.scripted(deaf))
    _, writer = await peers.connect(port, b"POST / HTTP/1.1\r\ncontent-length: %d\r\n\r\n" % 2**30)
    with pytest.raises(TimeoutError):
        for _ in range(128):
            writer.write(bytes(2**20))
            await asyncio.wait_for(writer.drain(), 0.5)

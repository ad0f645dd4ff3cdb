"""The agent's proxy, probes and drain, over real sockets."""

import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import grpc
import pytest

from salver.local.ports import free_port
from serving.http.budget import Budget
from serving.http.messages import Response
from serving.http.pool import Pool
from serving.http.urls import Origin
from serving.pod.agent.front import Front
from serving.pod.agent.options import OptionError
from serving.pod.agent.readiness import Readiness, probes_from
from tests.harness.agent import HEALTH_CHECK, Agent, Peer
from tests.harness.http_peers import on_uvloop
from tests.harness.waiting import wait_for


@pytest.fixture(scope="module")
def proxied(tmp_path_factory):
    probe = {"httpGet": {"path": "/health", "port": "http"}, "periodSeconds": 10, "timeoutSeconds": 60}
    env = {"SERVING_READINESS_PROBE": json.dumps(probe)}
    with Peer() as server, Agent(tmp_path_factory.mktemp("agent"), server.port, env=env) as agent:
        yield agent, server


def test_a_request_passes_through_whole(proxied):
    agent, server = proxied
    server.answer = lambda seen: (418, {"X-Answer": "yes"}, seen.body)
    headers = {"Host": "iris.example.com", "X-Forwarded-For": "192.0.2.1", "X-Mine": "kept"}
    response = agent.http.put("/a%20b?c=d", headers=headers, content=iter([b"x" * 300_000, b"y"]))
    assert (response.status_code, response.headers["X-Answer"], response.content) == (418, "yes", b"x" * 300_000 + b"y")
    seen = server.seen[-1]
    assert (seen.method, seen.path) == ("PUT", "/a%20b?c=d")
    assert [seen.headers[name] for name in (*headers, "Forwarded")] == [
        *("iris.example.com", "192.0.2.1, 127.0.0.1", "kept", "for=192.0.2.1")
    ]


def test_health_checks_run_the_servers_probe(proxied):
    agent, server = proxied
    for status, expected in ((302, 200), (500, 503)):
        server.answer = lambda seen, status=status: (status, {}, b"")
        assert agent.http.get("/anything", headers=HEALTH_CHECK).status_code == expected
        assert server.seen[-1].path == "/health"
    assert agent.http.get("/", headers={"User-Agent": "Knative-Activator-Probe"}).status_code == 400


def test_a_network_probe_gets_its_hash_back(proxied):
    agent, _ = proxied
    response = agent.http.get("/", headers={"K-Network-Probe": "probe", "K-Network-Hash": "abc"})
    assert (response.status_code, response.headers["K-Network-Hash"]) == (200, "abc")
    assert agent.http.get("/", headers={"K-Network-Probe": "probe"}).status_code == 400


def test_the_agents_own_pages_are_not_shown_through_a_gateway(proxied):
    agent, server = proxied
    server.answer = lambda seen: (404, {}, b"from the server")
    assert agent.http.get("/salver/v1/metrics", headers={"X-Forwarded-For": "192.0.2.1"}).text == "from the server"


def test_a_server_that_is_down(tmp_path, running):
    agent = running(Agent(tmp_path, free_port()))
    assert agent.http.get("/").status_code == 502
    assert not agent.is_ready()


@pytest.fixture
def grpc_server():
    """Raw-bytes methods, so that no generated code is needed."""
    release = threading.Event()

    def echo(requests, context):
        context.set_trailing_metadata([("x-trailer", "kept")])
        for request in requests:
            if request == b"fail":
                context.abort(grpc.StatusCode.INVALID_ARGUMENT, "as asked")
            yield request.upper()

    def check(request, context):
        return b"\x08\x02" if request.endswith(b"sick") else b"\x08\x01"

    def slow(request, context):
        yield b"first"
        release.wait(120)
        yield b"last"

    server = grpc.server(ThreadPoolExecutor(4))
    methods = {"Echo": grpc.stream_stream_rpc_method_handler(echo), "Slow": grpc.unary_stream_rpc_method_handler(slow)}
    health = {"Check": grpc.unary_unary_rpc_method_handler(check)}
    server.add_generic_rpc_handlers(
        [
            grpc.method_handlers_generic_handler("test", methods),
            grpc.method_handlers_generic_handler("grpc.health.v1.Health", health),
        ]
    )
    server.port, server.release = server.add_insecure_port("127.0.0.1:0"), release
    server.start()
    yield server
    release.set()
    server.stop(0)


def channel_to(agent):
    return grpc.insecure_channel(f"127.0.0.1:{agent.port}", [("grpc.enable_http_proxy", 0)])


def test_grpc_passes_through_and_is_logged(tmp_path, running, grpc_server):
    sink = running(Peer())
    agent = running(Agent(tmp_path, grpc_server.port, "--log-url", sink.url, "--metadata-headers", "x-tenant"))
    echo = running(channel_to(agent)).stream_stream("/test/Echo")
    large = b"a" * 2_000_000
    for number in range(2):  # The second call's headers refer to the first's.
        metadata = [("ce-id", str(number)), ("x-tenant", "blue")]
        call = echo(iter([b"hi", large]), metadata=metadata, compression=grpc.Compression.Gzip if number else None)
        assert list(call) == [b"HI", large.upper()]
        assert ("x-trailer", "kept") in call.trailing_metadata()

    wait_for(lambda: len(sink.seen) == 4)
    framed = b"\0\0\0\0\2hi\0" + len(large).to_bytes(4) + large
    logged = {(seen.headers["Ce-Id"], seen.headers["Ce-Type"].rpartition(".")[2]): seen for seen in sink.seen}
    assert logged["0", "request"].body == logged["1", "request"].body == framed
    assert logged["1", "response"].body == framed.replace(b"hi", b"HI").replace(large, large.upper())
    assert logged["1", "response"].headers["Ce-Metadata"] == '{"x-tenant":["blue"]}'

    with pytest.raises(grpc.RpcError) as failure:
        list(echo(iter([b"fail"])))
    assert (failure.value.code(), failure.value.details()) == (grpc.StatusCode.INVALID_ARGUMENT, "as asked")


@pytest.mark.disruptive
def test_on_sigterm_open_calls_finish_and_their_records_are_delivered(tmp_path, running, grpc_server):
    sink = running(Peer())
    agent = running(Agent(tmp_path, grpc_server.port, "--log-url", sink.url, "--log-mode", "response"))
    channel, states = running(channel_to(agent)), []
    call = channel.unary_stream("/test/Slow")(b"")
    assert next(call) == b"first"
    channel.subscribe(states.append)
    assert agent.is_ready()

    agent.process.send_signal(signal.SIGTERM)
    wait_for(lambda: not agent.is_ready())
    wait_for(lambda: grpc.ChannelConnectivity.IDLE in states, what="the caller to be sent away")
    grpc_server.release.set()
    assert list(call) == [b"last"]
    assert agent.process.wait(60) == 0
    assert [seen.body for seen in sink.seen] == [b"\0\0\0\0\5first\0\0\0\0\4last"]


def test_while_it_drains_it_tells_the_server_to_stay(tmp_path, running):
    server = running(Peer())
    running(Agent(tmp_path, server.port)).process.send_signal(signal.SIGTERM)
    assert wait_for(lambda: server.seen[0].headers["User-Agent"]) == "salver-agent/draining"


async def test_each_kind_of_probe(grpc_server, running):
    web, closed = running(Peer(lambda seen: (200 if seen.headers["X-Key"] else 401, {}, b""))), free_port()
    once = {"periodSeconds": 1, "timeoutSeconds": 60}
    keyed = {"port": web.port, "httpHeaders": [{"name": "X-Key", "value": "1"}]}

    async def passes(probe, **options):
        text = probe if isinstance(probe, str) else json.dumps(probe)
        return await Readiness(probes_from({"SERVING_READINESS_PROBE": text}), closed, **options).check()

    assert await passes("")
    assert await passes({"tcpSocket": {"port": web.port}} | once)
    assert not await passes([{"tcpSocket": {"port": web.port}} | once, {"tcpSocket": {"port": closed}} | once])
    assert await passes({"httpGet": keyed} | once, try_http2=True)
    assert not await passes({"httpGet": {"port": web.port}} | once)
    assert await passes({"grpc": {"port": grpc_server.port}} | once)
    assert not await passes({"grpc": {"port": grpc_server.port, "service": "sick"}} | once)
    assert not await passes({"exec": {"command": ["true"]}} | once)

    web.seen.clear()
    assert await passes({"httpGet": keyed, "successThreshold": 3})
    assert len(web.seen) >= 3


@on_uvloop
async def test_each_entrance_leads_to_its_own_port_of_the_server(peers):
    async def answer(number, request):
        return Response(200, (), b"%d" % number + await request.read())

    first, *others = [await peers.serve(partial(answer, number)) for number in range(3)]
    front = Front(Pool(), Origin("127.0.0.1", first), Budget(), None, None, others)
    clients = [await peers.client(await peers.serve(handler)) for handler in front.entrances()]
    assert [(await client.post("/", content="!")).text for client in clients] == ["0!", "1!", "2!"]


def test_a_bad_setting_ends_it_with_one_line():
    command = [sys.executable, "-m", "salver", "agent", "--port=0", "--enable-batcher", "--max-batchsize", "0"]
    env = {"SALVER_BIND_ADDRESS": "127.0.0.1"}
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120, check=False)
    assert result.returncode == 1
    assert result.stderr == "salver agent: --max-batchsize '0': expected a whole number above zero\n"


def test_a_probe_that_is_none_is_named():
    with pytest.raises(OptionError, match="SERVING_READINESS_PROBE is not a Kubernetes probe"):
        probes_from({"SERVING_READINESS_PROBE": "{"})

"""How a step's service is called: headers, redirects, time limits, retries, streams and cancellation."""

import asyncio
import gzip
import socket
import zlib

import grpc
import pytest

from graph.router.mesh import Mesh
from serving.http.messages import Response
from serving.http.pool import Pool
from serving.http.urls import Origin
from tests.harness.grpc_channels import grpc_channel
from tests.harness.http_peers import answer, on_uvloop, read_message, tls_contexts
from tests.harness.routers import Models, graph, hard, node, start_router, step
from tests.harness.scraping import samples_in

TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
SENT = [
    ("Authorization", "Bearer t"),
    ("X-Request-Id", "1"),
    ("X-Request-Id", "2"),
    ("Content-Type", "text/csv"),
    ("Connection", "x-hop"),
    ("X-Hop", "1"),
]
IDS, JSON_TYPE = [("x-request-id", "1"), ("x-request-id", "2")], ("content-type", "application/json")
PROPAGATED = {
    "": [JSON_TYPE],
    "Request-Id,": [*IDS, JSON_TYPE],
    "(unclosed, ^x-[[:alpha:]]+-ID$": [*IDS, JSON_TYPE],
    "Auth,Content-.*,Encoding,Host,Hop,Connection": [("authorization", "Bearer t"), ("content-type", "text/csv")],
}


def only(*steps, **fields):
    return graph(node("Sequence", *steps)) | fields


def received(request):
    return [(name.decode(), value.decode()) for name, value in request.headers[1:-1]]


async def samples(router):
    found = (sample for sample in samples_in((await router.get("/metrics")).text) if sample.value)
    return {(sample.name, *sorted(sample.labels.values())): sample.value for sample in found}


@pytest.mark.parametrize(("patterns", "expected"), PROPAGATED.items())
@on_uvloop
async def test_which_headers_reach_every_step(peers, patterns, expected):
    environment = {"PROPAGATE_HEADERS": patterns}
    router = await start_router(peers, only(step("echo"), step("echo")), models := Models(), environment=environment)
    await router.post("/", headers=SENT)
    assert [received(request) for request in models.requests] == [expected, expected]


@on_uvloop
async def test_trace_context_always_does(peers):
    router = await start_router(peers, only(step("echo")), models := Models())
    await router.post("/", headers={"traceparent": TRACEPARENT, "tracestate": "a=b"})
    assert received(models.requests[0]) == [("traceparent", TRACEPARENT), ("tracestate", "a=b"), JSON_TYPE]


@on_uvloop
async def test_a_urls_secrets_reach_the_step_and_nothing_else(peers, caplog):
    spec = only({"serviceUrl": "http://user:hunter2@MODELS/cut?key=hunter2"})
    response = await (await start_router(peers, spec, models := Models())).post("/")
    assert (b"authorization", b"Basic dXNlcjpodW50ZXIy") in models.requests[0].headers
    assert "/cut) failed" in response.text
    assert "hunter2" not in response.text + caplog.text


def redirecting(location):
    models = Models()

    async def redirect(_, status):
        return Response(int(status), [(b"location", location(models.requests[0]))])

    models.handlers["redirect"] = redirect
    return models


@pytest.mark.parametrize(("status", "method", "body"), [(307, b"POST", "1"), (308, b"POST", "1"), (302, b"GET", "")])
@on_uvloop
async def test_a_redirect_is_followed(peers, status, method, body):
    models = redirecting(lambda _: b"../echo")
    response = await (await start_router(peers, only(step(f"redirect/{status}")), models)).post("/", content=b"1")
    assert (response.status_code, models.requests[1].method, response.text) == (200, method, body)


@on_uvloop
async def test_but_not_for_ever(peers):
    router = await start_router(peers, only(step("redirect/307")), redirecting(lambda request: request.target))
    assert "stopped after 10 redirects" in (await router.post("/")).json()["cause"]


@on_uvloop
async def test_credentials_stay_behind_when_it_leads_to_another_host(peers):
    async def reflect(reader, writer):
        writer.write(answer((await read_message(reader))[0]))

    elsewhere = b"http://127.0.0.2:%d/" % await peers.scripted(reflect, "127.0.0.2")
    models, environment = redirecting(lambda _: elsewhere), {"PROPAGATE_HEADERS": "Auth,Id"}
    router = await start_router(peers, only(step("redirect/307")), models, environment=environment)
    head = (await router.post("/", headers=SENT)).text
    assert ("x-request-id" in head, "authorization" in head) == (True, False)


@pytest.mark.parametrize("in_mesh", [False, True])
@on_uvloop
async def test_https_is_left_to_the_sidecar_in_a_mesh(peers, in_mesh, tmp_path):
    server, trusting = tls_contexts(tmp_path)
    asked = []

    async def admin(_):
        asked.append(True)
        return Response(200 if in_mesh else 404)

    async def model(reader, writer):
        await read_message(reader)
        writer.write(answer(b"reached"))

    url = f"https://127.0.0.1:{await peers.scripted(model, ssl=None if in_mesh else server)}/"
    mesh = Mesh(Origin("127.0.0.1", await peers.serve(admin)))
    router = await start_router(peers, only(*[{"serviceUrl": url}] * 2), pool=Pool(tls=trusting), mesh=mesh)
    assert ((await router.post("/")).text, asked) == ("reached", [True])


LIMITED = {
    "by the step": (only(step("hang", timeoutSeconds=0.05)), 500, "no answer within 0.05 s"),
    "for all steps": (only(step("hang"), routerTimeouts={"serviceClient": 0.05}), 500, "no answer within 0.05 s"),
    "for the request": (only(step("hang"), routerTimeouts={"serverWrite": 0.05}), 504, "within 0.05 s"),
}


@pytest.mark.parametrize(("spec", "status", "cause"), LIMITED.values(), ids=list(LIMITED))
@on_uvloop
async def test_a_time_limit(peers, spec, status, cause):
    response = await (await start_router(peers, spec)).post("/")
    assert response.status_code == status
    assert cause in response.json()["cause"]


RETRIED = {
    "never unless asked": (step("status/503"), 1),
    "when the service is unavailable": (step("status/503", retries=2), 3),
    "when its answer breaks off": (step("cut", retries=1), 2),
    "not when the model fails": (step("status/500", retries=2), 1),
    "not after success": (step("echo", retries=2), 1),
}


@pytest.mark.parametrize(("retrying", "attempts"), RETRIED.values(), ids=list(RETRIED))
@on_uvloop
async def test_a_step_is_retried(peers, retrying, attempts):
    router = await start_router(peers, only(retrying), models := Models())
    await router.post("/")
    assert len(models.requests) == attempts
    assert (await samples(router)).get(("salver_router_step_retries_total", "0", "root"), 0) == attempts - 1


@on_uvloop
async def test_bodies_over_the_limit(peers):
    router = await start_router(peers, only(step("wrap/a")), options={"max_body_bytes": 10})
    assert (await router.post("/", content=b"1" * 11)).status_code == 413
    assert "its answer is larger than the limit of 10" in (await router.post("/", content=b"1" * 10)).json()["cause"]


def streaming():
    models, tokens, ended = Models(), asyncio.Queue(), asyncio.Event()

    async def body():
        while token := await tokens.get():
            yield token

    async def events(*_):
        return Response(200, [(b"content-type", b"text/event-stream")], body(), on_done=ended.set)

    models.handlers["events"] = events
    return models, tokens, ended


@on_uvloop
async def test_a_last_steps_events_arrive_one_by_one_until_the_caller_leaves(peers):
    models, tokens, ended = streaming()
    inner = node("Switch", step("events", condition="@this"))
    router = await start_router(peers, graph(node("Sequence", step("echo"), {"nodeName": "a"}), a=inner), models)
    async with router.stream("POST", "/", json={}) as response:
        assert response.headers["content-type"] == "text/event-stream"
        chunks = response.aiter_raw()
        for token in (b"data: a\n\n", b"data: b\n\n"):
            tokens.put_nowait(token)
            assert await anext(chunks) == token
    await ended.wait()


@on_uvloop
async def test_an_earlier_steps_events_are_gathered(peers):
    models, tokens, _ = streaming()
    for token in (b"a", b"b", None):
        tokens.put_nowait(token)
    router = await start_router(peers, only(step("events"), step("echo", data="$response")), models)
    assert (await router.post("/")).text == "ab"


@on_uvloop
async def test_a_caller_that_hangs_up_cancels_every_step(peers):
    router = await start_router(peers, graph(node("Ensemble", step("hang/a"), step("hang/b"))), models := Models())
    _, writer = await peers.connect(router.base_url.port, b"POST / HTTP/1.1\r\n\r\n")
    await asyncio.gather(models.began["hang/a"].wait(), models.began["hang/b"].wait())
    writer.close()
    await asyncio.gather(models.cancelled["hang/a"].wait(), models.cancelled["hang/b"].wait())
    assert (await samples(router))["salver_router_requests_total", "cancelled"] == 1


@on_uvloop
async def test_an_ensemble_that_ends_early_cancels_the_rest(peers):
    async def fail_later(*_):
        await models.began["hang"].wait()
        return Response(409)

    models = Models()
    models.handlers["later"] = fail_later
    router = await start_router(peers, graph(node("Ensemble", hard("later"), step("hang"))), models)
    assert (await router.post("/")).status_code == 409
    await models.cancelled["hang"].wait()


@on_uvloop
async def test_metrics_count_each_step_by_outcome(peers):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        dead = {"name": 'dead"\n', "serviceUrl": f"http://127.0.0.1:{unused.getsockname()[1]}"}
        router = await start_router(peers, only(dead, step("status/404", name="lost"), step("echo")))
        for _ in range(2):
            await router.post("/metrics")
    found = await samples(router)
    assert {key: value for key, value in found.items() if key[0].endswith("_total")} == {
        ("salver_router_requests_total", "2xx"): 2,
        ("salver_router_step_requests_total", 'dead"\n', "error", "root"): 2,
        ("salver_router_step_requests_total", "4xx", "lost", "root"): 2,
        ("salver_router_step_requests_total", "2", "2xx", "root"): 2,
    }
    assert found["salver_router_step_request_duration_seconds_bucket", "+Inf", "lost", "root"] == 2


@pytest.mark.parametrize("wanted", [True, False])
@on_uvloop
async def test_server_timing_shows_the_path_taken(peers, wanted):
    pick = node("Switch", step("hang", condition="a"), step("echo", name="b, é", condition="b"))
    spec = graph(node("Sequence", {"name": "pick", "nodeName": "pick"}, step("echo")), pick=pick)
    response = await (await start_router(peers, spec | {"serverTiming": wanted})).post("/", json={"b": 1})
    entries = [entry.split(";dur=") for entry in response.headers.get_list("server-timing", split_commas=True)]
    assert [name for name, _ in entries] == (["root.pick", "pick.b___", "root.1"] if wanted else [])
    assert all(float(milliseconds) >= 0 for _, milliseconds in entries)


@on_uvloop
async def test_conditions_and_steps_read_bodies_by_their_encoding(peers):
    async def compressed(body, _):
        return Response(200, [(b"content-encoding", b"deflate")], zlib.compress(b'{"was":%b}' % body))

    models = Models()
    models.handlers["compressed"] = compressed
    spec = only(step("compressed"), step("wrap/then", data="$response", condition="was.a"))
    router = await start_router(peers, spec, models, environment={"PROPAGATE_HEADERS": ".*"})
    response = await router.post("/", content=gzip.compress(b'{"a":1}'), headers={"content-encoding": "gzip"})
    assert response.json() == {"then": {"was": {"a": 1}}}
    assert not [name for request in models.requests for name, _ in request.headers if name == b"content-encoding"]


UNREADABLE = {
    "an unknown coding": ("br", b"{}", 415, "'br' is not supported"),
    "no gzip": ("gzip", b"\x1f\x8b{}", 400, "not valid gzip"),
    "too large once decoded": ("gzip", gzip.compress(bytes(2000)), 413, "1000 bytes"),
}


@pytest.mark.parametrize(("coding", "body", "status", "cause"), UNREADABLE.values(), ids=list(UNREADABLE))
@on_uvloop
async def test_a_request_that_cannot_be_decoded_reaches_no_step(peers, coding, body, status, cause):
    router = await start_router(peers, only(step("echo")), models := Models(), options={"max_body_bytes": 1000})
    response = await router.post("/", content=body, headers={"content-encoding": coding})
    assert (response.status_code, models.requests) == (status, [])
    assert cause in response.json()["cause"]


@on_uvloop
async def test_a_graph_takes_http2_but_not_grpc(peers):
    port = (await start_router(peers, only(step("wrap/a")))).base_url.port
    response = await (await peers.client(port, http1=False, http2=True)).post("/", json=1)
    assert (response.http_version, response.json()) == ("HTTP/2", {"a": 1})
    async with grpc_channel(port) as channel:
        call = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")(b"")
        assert await call.code() == grpc.StatusCode.UNIMPLEMENTED
        assert await call.details() == "a graph takes HTTP requests, not gRPC calls"


@on_uvloop
async def test_only_the_granting_service_gets_the_graphs_key_and_a_refused_one_is_followed_by_the_next(peers, tmp_path):
    async def guarded(body, _):
        return Response(200 if (b"authorization", b"Bearer new") in models.requests[-1].headers else 401, (), body)

    (tmp_path / "iris").write_text("old\nnew\n")
    models = Models()
    models.handlers["guarded"] = guarded
    spec = graph(node("Sequence", step("echo", serviceName="other"), step("guarded", serviceName="iris")))
    client = await start_router(peers, spec, models, options={"step_keys_dir": str(tmp_path)})
    assert (await client.post("/", json={})).status_code == 200
    assert [dict(each.headers).get(b"authorization") for each in models.requests] == [
        None,
        b"Bearer old",
        b"Bearer new",
    ]

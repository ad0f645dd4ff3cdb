"""The payload logger, to an HTTP sink and to each kind of blob storage."""

import asyncio
import base64
import csv
import gzip
import io
import json
import threading
from contextlib import asynccontextmanager
from datetime import datetime
from urllib.parse import unquote, urlsplit

import httpx
import pytest

from salver.local.pki import Pki
from salver.local.ports import free_port
from serving.flags import parse
from serving.http.budget import Budget
from serving.http.errors import UpstreamError
from serving.http.messages import Response
from serving.pod.agent.logger.copying import copy_request, serve_and_copy
from serving.pod.agent.logger.logger import PayloadLogger
from serving.pod.agent.options import OptionError, Options
from serving.storage import buckets
from tests.harness.agent import Agent, Peer
from tests.harness.http_peers import on_uvloop
from tests.harness.waiting import eventually, wait_for

IDENTITY = ["--inference-service", "iris", "--namespace", "team", "--endpoint", "", "--component", "predictor"]


@pytest.fixture
def server(running):
    return running(Peer(lambda seen: (500 if seen.path == "/fail" else 200, {"Content-Type": "text/csv"}, b"answer")))


@pytest.fixture
def pki(tmp_path):
    return Pki(tmp_path / "pki")


def by_kind(sink):
    return {seen.headers["Ce-Type"].removeprefix("org.kubeflow.serving.inference."): seen for seen in sink.seen}


@asynccontextmanager
async def logging_with(*flags):
    """The logger alone. It gives a function that logs a request, and flushes at the end."""
    logger = PayloadLogger(parse(Options, [*IDENTITY, *map(str, flags)]), budget := Budget())
    task = asyncio.create_task(logger.run())

    def log(payload, id_="", coding=b"identity"):
        headers = [(b"ce-id", id_.encode()), (b"content-type", b"text/plain"), (b"content-encoding", coding)]
        return copy_request(payload, logger.capture(logger.begin(headers), "request", headers))

    log.logger, log.outcomes = logger, logger.backlog.outcomes
    try:
        yield log
        await logger.flush(90)
        assert budget.used == 0
    finally:
        task.cancel()
        for client in (buckets._s3_client, buckets._google_client, buckets._azure_client):
            client.cache_clear()


BAD_FLAGS = {
    "--log-mode 'some': expected one of": ["--log-url=http://127.0.0.1:1", "--log-mode=some"],
    "--log-url: the URL must start with": ["--log-url=kafka://broker"],
}


@pytest.mark.parametrize(("message", "flags"), BAD_FLAGS.items(), ids=list(BAD_FLAGS))
def test_a_bad_flag_is_named(message, flags):
    with pytest.raises(OptionError, match=message):
        PayloadLogger(parse(Options, flags), Budget())


def test_a_request_and_its_response_become_cloud_events(tmp_path, running, server):
    sink = running(Peer())
    extras = [
        "--metadata-headers",
        "x-TENANT,Absent",
        "--metadata-annotations",
        'owners=a,b,example.com/j={"x":1,"y":2}',
    ]
    agent = running(Agent(tmp_path, server.port, "--log-url", sink.url, "--source-uri", "", *IDENTITY, *extras))
    headers = [("Content-Type", "application/json"), ("X-Tenant", "blue"), ("X-Tenant", "green")]
    assert (
        agent.http.post("/v1/models/iris:predict", content=iter([b"ques", b"tion"]), headers=headers).text == "answer"
    )

    events = wait_for(lambda: len(sink.seen) == 2 and by_kind(sink))
    request, response = events["request"], events["response"]
    assert (request.body, request.headers["Content-Type"]) == (b"question", "application/json")
    assert (response.body, response.headers["Content-Type"]) == (b"answer", "text/csv")
    assert request.headers["Ce-Id"] == response.headers["Ce-Id"]
    shown = {name: value for name, value in response.headers.items() if name.startswith("ce-") and name != "ce-id"}
    assert datetime.fromisoformat(shown.pop("ce-time")) <= datetime.fromisoformat(shown.pop("ce-recordedtime"))
    assert json.loads(shown.pop("ce-annotations")) == {"owners": "a,b", "example.com/j": '{"x":1,"y":2}'}
    assert shown == {
        "ce-specversion": "1.0",
        "ce-type": "org.kubeflow.serving.inference.response",
        "ce-source": f"http://localhost:{agent.port}/",
        "ce-inferenceservicename": "iris",
        "ce-namespace": "team",
        "ce-component": "predictor",
        "ce-endpoint": "",
        "ce-metadata": '{"x-TENANT":["blue","green"]}',
    }

    agent.http.get("/fail", headers={"Ce-Id": "mine"})
    wait_for(lambda: agent.metric("salver_agent_log_backlog_bytes") == 0)
    assert [(seen.headers["Ce-Id"], seen.headers["Ce-Type"][-7:]) for seen in sink.seen[2:]] == [("mine", "request")]


def test_a_stuck_sink_stalls_neither_requests_nor_streams(tmp_path, running, server):
    unstuck, first_seen = threading.Event(), threading.Event()
    sink = running(Peer(lambda seen: unstuck.wait(120) and (200, {}, b"")))
    agent = running(Agent(tmp_path, server.port, "--log-url", sink.url))

    def events():
        yield b"data: 1\n\n"
        assert first_seen.wait(60)
        yield b"data: 2\n\n"

    server.answer = lambda seen: (200, {}, events() if seen.path == "/stream" else b"")
    with agent.http.stream("GET", "/stream") as response:
        for _ in response.iter_raw():
            first_seen.set()
    for _ in range(10):
        agent.http.post("/", content=bytes(8 * 2**20)).raise_for_status()
    assert agent.metric('salver_agent_log_records_total{outcome="dropped"}') > 0
    assert agent.metric("salver_agent_log_backlog_bytes") <= 64 * 2**20

    unstuck.set()
    wait_for(lambda: agent.metric("salver_agent_log_backlog_bytes") == 0)
    assert b"data: 1\n\ndata: 2\n\n" in [seen.body for seen in sink.seen]


def test_failed_responses_are_logged_with_their_status_if_asked(tmp_path, running, server):
    sink = running(Peer())
    flags = ["--log-url", sink.url, "--log-mode=response"]
    agent = running(Agent(tmp_path, server.port, *flags, env={"SALVER_LOG_FAILURES": "true"}))
    assert [agent.http.get(path).status_code for path in ("/", "/fail")] == [200, 500]
    server.answer = None  # It now closes the connection unanswered.
    unanswered = agent.http.post("/")
    wait_for(lambda: len(sink.seen) == 3)
    logged = {seen.headers["Ce-Status"]: seen.body for seen in sink.seen}
    assert logged == {"200": b"answer", "500": b"answer", "502": unanswered.content}


@pytest.mark.parametrize(("who_leaves", "status"), [("server", "502"), ("caller", "499")])
@on_uvloop
async def test_a_stream_that_breaks_off_is_not_logged_as_whole(peers, running, who_leaves, status):
    async def half():
        yield b"half"
        if who_leaves == "caller":
            writer.close()
            await asyncio.Future()
        raise UpstreamError("it died")

    async def serve(*_):
        return Response(200, (), half())

    sink = running(Peer())
    async with logging_with("--log-url", sink.url, "--log-mode=response", "--log-failures") as log:
        port = await peers.serve(lambda request: serve_and_copy(log.logger, request, b"", serve))
        _, writer = await peers.connect(port, b"GET / HTTP/1.1\r\n\r\n")
        [seen] = await eventually(lambda: sink.seen)
    assert (seen.headers["Ce-Status"], seen.body) == (status, b"half")


async def test_a_stalled_upload_makes_room_for_other_records(running):
    async def upload():
        yield bytes(64 * 2**20 - 3000)

    sink = running(Peer())
    async with logging_with("--log-url", sink.url) as log:
        stalled = log(upload())
        await anext(stalled)
        for _ in range(3):
            log(b"question")
    assert log.outcomes == {"delivered": 3, "dropped": 1, "failed": 0}


async def test_a_payload_is_decoded_or_else_keeps_its_encoding(running):
    sink = running(Peer())
    async with logging_with("--log-url", sink.url, "--workers=1") as log:
        log(gzip.compress(b"question"), coding=b"gzip")
        log(b"broken", coding=b"gzip")
        log(b"other", coding=b"br")
    logged = [(seen.body, seen.headers["Content-Encoding"]) for seen in sink.seen]
    assert logged == [(b"question", None), (b"broken", "gzip"), (b"other", "br")]


@pytest.mark.parametrize(
    ("trusted", "skip_verify", "outcome"),
    [(True, "false", "delivered"), (False, "false", "failed"), (False, "true", "delivered")],
)
async def test_the_sinks_certificate_is_checked_unless_skipped(tmp_path, running, pki, trusted, skip_verify, outcome):
    sink = running(Peer(certificate=pki.server))
    authority = (pki if trusted else Pki(tmp_path / "other")).authority.certificate
    flags = ["--log-url", sink.url, "--logger-ca-cert-file", authority, "--logger-tls-skip-verify", skip_verify]
    async with logging_with(*flags) as log:
        log(b"question")
    assert +log.outcomes == {outcome: 1}


async def test_a_sinks_user_query_and_redirect_are_honoured(running):
    sink = running(Peer(lambda seen: (200, {}, b"") if seen.path == "/moved" else (307, {"Location": "/moved"}, b"")))
    async with logging_with("--log-url", sink.url.replace("//", "//a:b@") + "/in?key=c%2Fd") as log:
        log(b"question", "é ")
    assert [(seen.path, seen.headers["Authorization"], seen.body) for seen in sink.seen] == [
        ("/in?key=c%2Fd", "Basic YTpi", b"question"),
        ("/moved", "Basic YTpi", b"question"),
    ]
    assert +log.outcomes == {"delivered": 1}


async def test_a_lost_record_names_the_sink_but_not_its_secrets(caplog):
    address = f"127.0.0.1:{free_port()}"
    async with logging_with("--log-url", f"http://a:hunter2@{address}/in?key=hunter2") as log:
        log(b"question")
    assert f"no answer from http://{address}/in" in caplog.text
    assert "hunter2" not in caplog.text


async def test_the_environments_proxy_is_used_but_not_for_loopback(running, monkeypatch):
    proxy, sink = running(Peer()), running(Peer())
    monkeypatch.setenv("HTTP_PROXY", proxy.url.replace("//", "//a:b@"))
    monkeypatch.setenv("NO_PROXY", "10.0.0.0/8")
    for url in ("http://sink.invalid/in", sink.url):
        async with logging_with("--log-url", url) as log:
            log(b"question")
    assert [(seen.path, seen.headers["Proxy-Authorization"]) for seen in proxy.seen] == [
        ("http://sink.invalid/in", "Basic YTpi")
    ]
    assert len(sink.seen) == 1


@pytest.fixture
def stored(agent_s3, request):
    """A bucket URL of the test's own, and what has been stored under it."""
    client, folder = agent_s3.client, request.node.originalname + str(id(request))

    def objects():
        keys = [item["Key"] for item in client.list_objects_v2(Bucket="models", Prefix=folder).get("Contents", ())]
        return {
            key.removeprefix(f"{folder}/team/iris/predictor/logs/"): client.get_object(Bucket="models", Key=key)[
                "Body"
            ].read()
            for key in keys
        }

    objects.flags = ["--log-url", f"s3://models/{folder}", "--log-store-path", "logs"]
    return objects


async def test_ids_cannot_climb_or_overwrite(stored):
    async with logging_with(*stored.flags, "--workers=1", "--source-uri=iris-pod") as log:
        log(b"first", "../up")
        log(b"second", "../up")
    objects = stored()
    record = json.loads(objects.pop("_._up-request.json"))
    (other,) = objects.values()
    assert [base64.b64decode(each["bytes"]) for each in (record, json.loads(other))] == [b"first", b"second"]
    assert list(record) == [
        *("url", "bytes", "contentType", "reqType", "id", "sourceUri", "inferenceService"),
        *("namespace", "component", "certName", "occurrenceTime"),
    ]
    assert (record["id"], record["url"]["Host"], record["sourceUri"]["Path"]) == ("../up", "models", "iris-pod")


def read_parquet(content):
    import pyarrow.parquet

    return pyarrow.parquet.read_table(io.BytesIO(content), use_threads=False).to_pylist()


READERS = {"csv": lambda content: list(csv.DictReader(io.StringIO(content.decode()))), "parquet": read_parquet}


@pytest.mark.parametrize("format_", READERS)
async def test_full_batches_are_written_and_the_rest_is_flushed(stored, format_):
    flags = [*stored.flags, "--log-store-format", format_, "--log-batch-size=2", "--metadata-annotations=a=b"]
    async with logging_with(*flags) as log:
        for id_ in "abc":
            log(id_.encode(), id_)
        await eventually(lambda: log.outcomes["delivered"] == 2)
    tables = {key: READERS[format_](content) for key, content in stored().items()}
    assert {key: [row["id"] for row in rows] for key, rows in tables.items()} == {
        f"a-request.{format_}": ["a", "b"],
        f"c-request.{format_}": ["c"],
    }
    assert tables[f"c-request.{format_}"][0] == {
        "url": stored.flags[1],
        "bytes": "Yw==",
        "contentType": "text/plain",
        "reqType": "org.kubeflow.serving.inference.request",
        "id": "c",
        "sourceUri": "http://localhost:9081/",
        "inferenceService": "iris",
        "namespace": "team",
        "component": "predictor",
        "endpoint": "",
        "metadata": "",
        "annotations": '{"a":"b"}',
        "certName": "service-ca.crt",
        "tlsSkipVerify": "false" if format_ == "csv" else False,
    }


async def test_an_interval_and_a_marshaller_of_the_users_own(stored, running):
    marshaller = running(Peer(lambda seen: (200, {"X-Log-Marshal-Extension": "avro"}, b"encoded")))
    flags = ["--log-marshaller-url", marshaller.url, "--log-batch-size=9", "--log-batch-interval=50ms"]
    async with logging_with(*stored.flags, *flags) as log:
        log(b"question", "a")
        await eventually(lambda: log.outcomes["delivered"])
    assert stored() == {"a-request.avro": b"encoded"}
    assert [record["id"] for record in json.loads(marshaller.seen[0].body)] == ["a"]


async def test_google_storage(running, monkeypatch):
    store = running(Peer(lambda seen: (200, {}, b"{}")))
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", store.url)
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS", raising=False)
    async with logging_with("--log-url=gs://audit", "--log-store-path=logs") as log:
        log(b"question", "a")
    upload = next(seen for seen in store.seen if seen.method == "POST")
    assert upload.path.startswith("/upload/storage/v1/b/audit/o?")
    assert "ifGenerationMatch=0" in upload.path
    assert b"team/iris/predictor/logs/a-request.json" in upload.body
    assert log.outcomes["delivered"] == 1


async def test_azure(running, monkeypatch, pki):
    store = running(Peer(lambda seen: (201, {}, b""), certificate=pki.server))
    monkeypatch.setenv("AZURE_SERVICE_URL", f"{store.url}/account")
    monkeypatch.setenv("AZURE_ACCESS_TOKEN", "token")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(pki.authority.certificate))
    monkeypatch.delenv("AZURE_STORAGE_ACCESS_KEY", raising=False)
    async with logging_with("--log-url=abfs://audit@account.dfs.example/top", "--log-store-path=logs") as log:
        log(b"question", "a")
    (upload,) = store.seen
    assert unquote(urlsplit(upload.path).path) == "/account/audit/top/team/iris/predictor/logs/a-request.json"
    assert (upload.headers["Authorization"], upload.headers["If-None-Match"]) == ("Bearer token", "*")
    assert log.outcomes["delivered"] == 1


def test_the_agents_own_marshaller(tmp_path, running):
    port = free_port()
    flags = ["--log-url=s3://unused", "--log-store-format=csv", f"--log-marshaller-port={port}"]
    running(Agent(tmp_path, free_port(), *flags))
    http = running(httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60))
    response = http.post("/marshal", json=[{"id": "a"}])
    assert (response.headers["X-Log-Marshal-Extension"], response.text.splitlines()[1]) == (
        "csv",
        ",,,,a,,,,,,,,,false",
    )
    assert [http.get("/marshal").status_code, http.post("/marshal", content=b"{").status_code] == [405, 400]

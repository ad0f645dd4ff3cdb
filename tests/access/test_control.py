"""Keys, limits and counts in front of a handler, over real sockets."""

import asyncio
import json
import os
import time
from functools import partial

import httpx

from serving.access.control import AccessControl
from serving.access.counter import MOST_CALLERS, MOST_MODELS, MOST_SERIES, Counter
from serving.access.keys import COMPONENT_HEADER, component_key
from serving.access.options import AccessOptions
from serving.access.pages import report_page
from serving.access.reports import OUTCOMES, Grant
from serving.http import grpc as calls
from serving.http.errors import HttpError, UpstreamError
from serving.http.headers import first
from serving.http.messages import Response
from serving.http.server import Server
from serving.load.inquiries import Inquiries
from tests.harness.grpc_channels import grpc_channel
from tests.harness.http_peers import on_uvloop
from tests.harness.scraping import samples_in
from tests.harness.waiting import eventually

ALICE, BOB = ({"Authorization": f"Bearer {name}-key"} for name in ("alice", "bob"))
PREDICT = "/v1/models/iris:predict"
INFER = "/inference.GRPCInferenceService/ModelInfer"


def project(folder, files):
    """As a kubelet does."""
    version = folder / f"..{os.urandom(6).hex()}"
    version.mkdir(parents=True)
    for name, content in files.items():
        (version / name).write_bytes(content)
    (folder / "..data_tmp").symlink_to(version.name)
    (folder / "..data_tmp").rename(folder / "..data")


class Pod:
    def __init__(self, peers, folder):
        self._peers, self.keys, self.files = peers, folder / "keys", folder / "access"
        self.seen, self.release = [], asyncio.Event()

    async def start(self, *, keys=True, **settings):
        project(self.keys, {"alice": b"alice-key", "bob": b"# rotated in May\nbob-key  # the newest\n"})
        self.configure(**settings)
        self.control = AccessControl(AccessOptions(str(self.files), str(self.keys) if keys else ""))
        self._peers.stack.callback(asyncio.create_task(self.control.follow_files()).cancel)
        self.port, self.report_port = [
            await self._serve(handler)
            for handler in (self.control.around(self._model), partial(report_page, self.control))
        ]
        self.client = await self._peers.client(self.port)
        return self

    def configure(self, **settings):
        project(self.files, {"token": b"token", "settings.json": json.dumps(settings).encode() if settings else b""})

    async def status(self, headers=None, path=PREDICT):
        return (await self.client.post(path, headers=headers)).status_code

    async def answers(self, status, headers):
        return await self.status(headers) == status

    def counted(self):
        return {
            (series.model, series.caller, outcome): count
            for series in self.control.counter.counts().series
            for outcome, count in zip(OUTCOMES, series.tally.outcomes, strict=True)
            if count
        }

    def in_flight(self):
        return sum(series.in_flight for series in self.control.counter.counts().series)

    async def _serve(self, handler):
        server = Server(handler)
        self._peers.stack.push_async_callback(server.close)
        return await server.listen("127.0.0.1", 0)

    async def _model(self, request):
        self.seen.append(dict(request.headers))
        if first(request.headers, b"x-hold"):
            await self.release.wait()
        if (status := int(first(request.headers, b"x-status") or 200)) != 200:
            raise UpstreamError("gone") if status == 502 else HttpError(status, "no")
        return calls.unary_response(await calls.read_message(request, 2**20)) if request.session else Response(200)


REFUSED = {
    "a comment in the Secret": {"Authorization": "Bearer # rotated in May"},
    "a component key of an hour ago": {
        COMPONENT_HEADER: component_key(b"token", "transformer", time.time() - 3600, checks_keys=True)
    },
    "no header": {},
    "an unknown key": {"Authorization": "Bearer mallory-key"},
    "an empty key": {"Authorization": "Bearer"},
    "another scheme": {"Authorization": "Basic alice-key"},
    "a caller's name": {"Authorization": "Bearer alice"},
    "two keys": [("Authorization", "Bearer alice-key"), ("Authorization", "Bearer bob-key")],
    "a probe's headers": {"User-Agent": "kube-probe/1.34", "K-Network-Probe": "queue"},
    "a guessed component key": {COMPONENT_HEADER: b"transformer"},
    "the component key of a service without keys": {
        COMPONENT_HEADER: component_key(b"token", "transformer", time.time(), checks_keys=False)
    },
}


@on_uvloop
async def test_only_a_key_reaches_the_model_and_the_key_does_not(peers, tmp_path):
    pod = await Pod(peers, tmp_path).start()
    assert {case: await pod.status(headers) for case, headers in REFUSED.items()} == dict.fromkeys(REFUSED, 401)
    refusal = await pod.client.get("/v2/health/ready")
    assert (refusal.status_code, refusal.headers["www-authenticate"], pod.seen) == (401, "Bearer", [])

    own = {COMPONENT_HEADER: component_key(b"token", "transformer", time.time(), checks_keys=True)}
    assert [await pod.status(each) for each in (ALICE, {"Authorization": "bearer  bob-key"}, own)] == [200] * 3
    assert not any(name in seen for seen in pod.seen for name in (b"authorization", COMPONENT_HEADER))
    assert {caller for _, caller, outcome in pod.counted() if outcome == "ok"} == {"alice", "bob", "transformer"}


@on_uvloop
async def test_keys_are_rotated_and_revoked_while_it_runs(peers, tmp_path):
    pod, new = await Pod(peers, tmp_path).start(), {"Authorization": "Bearer new"}
    project(pod.keys, {"alice": "\ufeffalice-key\r\n\r\nnew \r\n".encode(), "binary": b"\xff\xfe\xfd"})
    await eventually(lambda: pod.answers(200, new))
    assert [await pod.status(ALICE), await pod.status(BOB)] == [200, 401]

    project(pod.keys, {})
    await eventually(lambda: pod.answers(401, new))


@on_uvloop
async def test_without_keys_the_callers_own_authorization_passes(peers, tmp_path):
    pod = await Pod(peers, tmp_path).start(keys=False)
    assert await pod.status({"Authorization": "Bearer jwt"}) == 200
    assert pod.seen[0][b"authorization"] == b"Bearer jwt"


@on_uvloop
async def test_each_caller_has_its_own_limit_and_a_component_is_not_charged(peers, tmp_path):
    pod = await Pod(peers, tmp_path).start(rate={"count": 2, "seconds": 3600})
    own = {COMPONENT_HEADER: component_key(b"token", "explainer", time.time(), checks_keys=True)}
    assert [await pod.status(each) for each in (ALICE, ALICE, BOB, own, own, own)] == [200] * 6
    refusal = await pod.client.post(PREDICT, headers=ALICE)
    assert (refusal.status_code, refusal.headers["retry-after"]) == (429, "1800")

    pod.configure()
    await eventually(lambda: pod.answers(200, ALICE))


@on_uvloop
async def test_requests_past_the_concurrency_wait_and_past_the_queue_are_refused(peers, tmp_path):
    pod = await Pod(peers, tmp_path).start(concurrency=2)
    request = b"POST /p HTTP/1.1\r\nauthorization: Bearer alice-key\r\nx-hold: 1\r\n\r\n"
    callers = [await asyncio.open_connection("127.0.0.1", pod.port) for _ in range(102)]
    for count, (_, writer) in enumerate(callers, 1):
        writer.write(request)
        if count == 2:
            await eventually(lambda: pod.in_flight() == 2)
    await eventually(lambda: pod.in_flight() == 102)
    refusal = await pod.client.post(PREDICT, headers=ALICE)
    assert (refusal.status_code, "retry-after" in refusal.headers, len(pod.seen)) == (503, True, 2)
    assert (await pod.client.get("/v2/health/ready", headers=ALICE)).status_code == 200

    for _, writer in (callers.pop(0), callers.pop()):  # One at the server and one in the queue give up.
        writer.close()
    await eventually(lambda: pod.in_flight() == 100 and len(pod.seen) == 4)
    assert pod.control.counter.unanswered_seconds > 0
    pod.release.set()
    assert {await reader.readline() for reader, _ in callers} == {b"HTTP/1.1 200 OK\r\n"}
    assert (pod.in_flight(), pod.counted()["", "alice", "timeout"], pod.control.counter.unanswered_seconds) == (0, 2, 0)
    for _, writer in callers:
        writer.close()


@on_uvloop
async def test_grpc_calls_are_checked_limited_and_counted_by_their_status(peers, tmp_path):
    pod = await Pod(peers, tmp_path).start(rate={"count": 3, "seconds": 3600})
    key, message = ("authorization", "Bearer alice-key"), b"\x0a\x04iris\x12\x011"
    async with grpc_channel(pod.port) as channel:
        infer = channel.unary_unary(INFER)
        assert await infer(message, metadata=[key]) == message
        tries = ([], [key, ("x-status", "400")], [key, ("x-status", "502")], [key])
        codes = [(await infer(message, metadata=metadata).code()).name for metadata in tries]
    assert codes == ["UNAUTHENTICATED", "INVALID_ARGUMENT", "UNAVAILABLE", "RESOURCE_EXHAUSTED"]
    assert pod.counted() == {
        **{("iris", "alice", outcome): 1 for outcome in ("ok", "client_error", "server_error")},
        ("", "", "unauthorized"): 1,
        ("", "alice", "limited"): 1,
    }


@on_uvloop
async def test_prometheus_gets_the_counts_without_health_checks_or_made_up_models(peers, tmp_path):
    pod = await Pod(peers, tmp_path).start()
    await pod.client.get("/v1/models/iris", headers=ALICE)
    await pod.status(ALICE)
    await pod.status(ALICE | {"x-status": "404"}, "/v2/models/made-up/infer")
    async with httpx.AsyncClient(trust_env=False, verify=False) as client:
        page = (await client.get(f"http://127.0.0.1:{pod.report_port}/metrics")).text
    assert [each.labels for each in samples_in(page) if each.name == "salver_requests_total" and each.value] == [
        {"model": "(other)", "caller": "alice", "outcome": "client_error"},
        {"model": "iris", "caller": "alice", "outcome": "ok"},
    ]
    assert "alice-key" not in page


@on_uvloop
async def test_only_the_holder_of_the_token_reads_reports_and_grants_requests(peers, tmp_path, monkeypatch):
    pod, inquiries = await Pod(peers, tmp_path).start(rate={"count": 5, "seconds": 3600}), Inquiries()
    monkeypatch.setattr("serving.load.inquiries.REPORT_PORT", pod.report_port)
    assert await inquiries.report("127.0.0.1", b"guess", 1, {"alice": Grant(0, 1)}) is None
    assert await pod.status(ALICE) == 200

    report = await inquiries.report("127.0.0.1", b"token", 1, {"alice": Grant(0, 1)})
    assert (report.arrivals, report.usage["alice"].admitted, await pod.status(ALICE)) == (1, 1, 429)


def test_labels_are_bounded_and_no_request_is_lost():
    counter = Counter()
    for number in range(5000):
        model = f"m{number % 301}"
        counter.end(counter.begin(model, f"c{number % 307}", 0), model, "ok", 0.01)
    series = counter.counts().series
    assert len(series) <= MOST_SERIES
    assert len({each.model for each in series}) == MOST_MODELS + 1
    assert len({each.caller for each in series}) == MOST_CALLERS + 1
    assert sum(each.tally.count("ok") for each in series) == counter.tally.count("ok") == 5000

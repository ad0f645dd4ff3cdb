"""The batcher, in front of a server that echoes its instances."""

import asyncio
import json
import threading

import httpx
import pytest

from serving.http.pool import Pool
from serving.http.urls import Origin
from serving.pod.agent.batcher import MOST_VALUES, Batcher
from tests.harness.agent import Agent, Peer
from tests.harness.waiting import eventually

PATH = b"/v1/models/a:predict"


def echo(seen):
    return 200, {}, seen.body.replace(b'"instances"', b'"predictions"')


@pytest.fixture
def server(running):
    return running(Peer(echo))


@pytest.fixture
async def batcher(server):
    pool = Pool()
    yield lambda size=1, latency=3600, **options: Batcher(
        pool, Origin("127.0.0.1", server.port), size, latency, **options
    )
    pool.close()


async def test_requests_are_joined_by_model_with_exact_numbers_and_logged(tmp_path, running, server):
    sink = running(Peer())
    flags = ["--enable-batcher", "--max-batchsize", "3", "--max-latency", "3600000", "--log-url", sink.url]
    agent = running(Agent(tmp_path, server.port, *flags, "--log-mode=response"))
    asked = [
        ("/v1/models/a:predict", "[9007199254740993, 0.10000000000000000001]"),
        ("/v1/models/b%20c:predict", '["x"]'),
        ("/v1/models/a:predict", '[{"k": [1e400]}, 4]'),
        ("/v1/models/b%20c:predict", '["y", "z"]'),
    ]
    async with httpx.AsyncClient(base_url=agent.http.base_url, timeout=90, trust_env=False) as http:
        answers = await asyncio.gather(*(http.post(path, content=f'{{"instances": {each}}}') for path, each in asked))

    exact = {"parse_float": str, "parse_int": str}
    assert [answer.json(**exact)["predictions"] for answer in answers] == [
        json.loads(each, **exact) for _, each in asked
    ]
    assert {answer.headers["Content-Type"] for answer in answers} == {"application/json"}
    ids = [answer.json()["batchId"] for answer in answers]
    assert ids[0] == ids[2] != ids[1] == ids[3]
    assert sorted(seen.path for seen in server.seen) == ["/v1/models/a:predict", "/v1/models/b%20c:predict"]
    await eventually(lambda: {seen.body for seen in sink.seen} == {answer.content for answer in answers})
    assert agent.http.post("/v2/models/a/infer", content=b"not batched").text == "not batched"


async def test_an_unfilled_batch_goes_when_its_time_is_up(batcher):
    response = await batcher(size=32, latency=0.01).predict(PATH, b'{"instances": [1]}')
    assert json.loads(response.body)["predictions"] == [1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_body_saved_on_windows_is_read(batcher, encoding):
    response = await batcher().predict(PATH, '{"instances": ["é"]}\r\n'.encode(encoding))
    assert json.loads(response.body)["predictions"] == ["é"]


@pytest.mark.parametrize(
    "body", [b"", b"\xff", b"{}", b'{"instances": []}', b'{"instances": 1}', b'{"instances":' + b"[" * 10**5]
)
async def test_a_body_without_instances_is_refused(batcher, server, body):
    assert ((await batcher().predict(PATH, body)).status, server.seen) == (400, [])


FAILURES = {
    "the server's status is passed on": ((422, {}, b"bad shape"), 422, "bad shape"),
    "too few predictions": ((200, {}, b'{"predictions": []}'), 502, "gave 0 predictions for 1 instances"),
    "not JSON": ((200, {}, b"<html>"), 502, "has no list of predictions"),
    "a broken answer": ((200, {"Content-Length": "9", "Connection": "close"}, b"{"), 502, "127.0.0.1"),
}


@pytest.mark.parametrize(("answer", "status", "message"), FAILURES.values(), ids=list(FAILURES))
async def test_failures_have_real_statuses(batcher, server, answer, status, message):
    server.answer = lambda seen: answer
    response = await batcher().predict(PATH, b'{"instances": [1]}')
    assert (response.status, json.loads(response.body)["predictions"]) == (status, None)
    assert message in json.loads(response.body)["message"]


async def test_a_stuck_batch_holds_up_neither_other_models_nor_later_callers(batcher, server):
    unstuck = threading.Event()
    server.answer = lambda seen: (b"stuck" not in seen.body or unstuck.wait(120)) and echo(seen)
    patient = batcher()
    stuck = asyncio.create_task(patient.predict(PATH, b'{"instances": ["stuck"]}'))
    await eventually(lambda: server.seen)
    assert (await patient.predict(b"/v1/models/b:predict", b'{"instances": [1]}')).status == 200
    stuck.cancel()
    assert (await patient.predict(PATH, b'{"instances": [1]}')).status == 200
    assert (await batcher(timeout=0.05).predict(PATH, b'{"instances": ["stuck"]}')).status == 504
    unstuck.set()


async def test_a_flood_of_tiny_instances_is_refused_unparsed(batcher):
    answer = await batcher().predict(PATH, b'{"instances": [' + b"0," * MOST_VALUES + b"0]}")
    assert answer.status == 413

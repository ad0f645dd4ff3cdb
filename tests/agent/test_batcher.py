"""The batcher, in front of a server that echoes its instances."""

import asyncio
import gzip
import json

import httpx
import pytest

from serving.http.budget import Budget, out_of_room
from serving.http.headers import JSON
from serving.http.messages import Response
from serving.http.pool import Pool
from serving.http.urls import Origin
from serving.pod.agent.batcher.answers import failure
from serving.pod.agent.batcher.batcher import Batcher
from serving.pod.agent.batcher.shapes import shape_of
from serving.pod.agent.front import Front
from tests.harness.agent import Agent, Peer
from tests.harness.http_peers import answer, on_uvloop, read_message
from tests.harness.waiting import eventually

PATH = "/v1/models/a:predict"


def echo(body):
    return Response(200, JSON, body.replace(b'"instances"', b'"predictions"'))


class Scene:
    """An agent's front in this process. Its batches are sent only when full, or on `flush`."""

    async def start(self, peers, model=echo, *, size=32, latency=3600, port=None, **options):
        async def serve(request):
            self.requests.append(request)
            self.bodies.append(body := await request.read())
            response = model(body)
            return response if isinstance(response, Response) else await response

        self.requests, self.bodies = [], []
        pool, origin, budget = Pool(), Origin("127.0.0.1", port or await peers.serve(serve)), Budget()
        self.batcher = Batcher(pool, origin, size, latency, **options)
        front = Front(pool, origin, budget, None, self.batcher)
        self.client = await peers.client(await peers.serve(front.handle, budget=budget))
        return self

    def ask(self, body, path=PATH, **headers):
        content = (
            body if isinstance(body, bytes) else json.dumps(body if isinstance(body, dict) else {"instances": body})
        )
        return asyncio.create_task(self.client.post(path, content=content, headers=headers))

    async def together(self, *asked):
        await eventually(lambda: len(self.batcher.queue) + sum(task.done() for task in asked) >= len(asked))
        self.batcher.flush()
        return await asyncio.gather(*asked)

    @property
    def sizes(self):
        return sorted(len(json.loads(body)["instances"]) for body in self.bodies)


async def test_requests_are_joined_by_model_with_exact_numbers_and_logged(tmp_path, running):
    server, sink = running(Peer(lambda seen: (200, {}, echo(seen.body).body))), running(Peer())
    flags = ["--enable-batcher", "--max-batchsize", "3", "--max-latency", "3600000", "--log-url", sink.url]
    agent = running(Agent(tmp_path, server.port, *flags, "--log-mode=response"))
    asked = [
        ("/v1/models/a:predict", "[[9007199254740993, 0.10000000000000000001]]"),
        ("/v1/models/b%20c:predict", '["x"]'),
        ("/v1/models/a:predict", "[[4, 1e400], [-5, 2.5]]"),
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


TENSOR = [0.5] * 2000
SHAPES = {
    "other values": ("[1, -2.5e3, true]", "[30,4.0,false]", True),
    "other text": ('{"a": "x:\\"", "b": 1}', '{ "a" : "" ,\n"b": 2}', True),
    "a tensor with an integer": (json.dumps([TENSOR]), json.dumps([[1, *TENSOR[1:]]]), True),
    "a tensor of integers": (json.dumps([TENSOR]), json.dumps([[1] * 2000]), False),
    "a long row with an integer": (json.dumps(TENSOR), json.dumps([1, *TENSOR[1:]]), False),
    "an integer past 64 bits": (str(2**62), str(2**63), False),
    "such an integer in a column": ('{"a": [1, 2]}', f'{{"a": [1, {-(2**64)}]}}', False),
    "long fractions": ("[0.00012345678901234567]", "[0.5]", True),
    "another length": ("[1, 2]", "[1, 2, 3]", False),
    "an empty list": ("[1]", "[]", False),
    "another nesting": ("[[1], [2, 3]]", "[[1, 2], [3]]", False),
    "another order of keys": ('{"a": 1, "b": 2}', '{"b": 2, "a": 1}', False),
    "keys that differ in a digit": ('{"f1": 1}', '{"f2": 1}', False),
    "text for a number": ("[1, 2]", '[1, "2"]', False),
    "a null": ("[1, 2]", "[1, null]", False),
    "a fraction in another column": ("[1, 2.5]", "[1.5, 2]", False),
    "a boolean for a number": ("[1]", "[true]", False),
}


@pytest.mark.parametrize(("one", "other", "same"), SHAPES.values(), ids=list(SHAPES))
def test_which_instances_have_one_shape(one, other, same):
    assert (shape_of(one.encode()) == shape_of(other.encode())) == same


APART = {
    "shape": ({"body": [[1, 2]]}, {"body": [[1]]}),
    "parameters": tuple({"body": {"instances": [1], "parameters": {"k": k}}} for k in (1, 2)),
    "header": tuple({"body": [1], "authorization": key} for key in "ab"),
    "a header named like a request's id": tuple({"body": [1], "x-request-identity": who} for who in "ab"),
    "query": tuple({"body": [1], "path": f"{PATH}?k={k}"} for k in (1, 2)),
    "mix of shapes": ({"body": [[1, 2], [], []]}, {"body": [[1, 2], [1, 2], []]}),
}


@pytest.mark.parametrize("requests", APART.values(), ids=list(APART))
@on_uvloop
async def test_requests_that_differ_are_not_joined(peers, requests):
    scene = await Scene().start(peers)
    answers = await scene.together(*(scene.ask(**request) for request in requests))
    assert len(scene.bodies) == len({answer.json()["batchId"] for answer in answers}) == 2


@on_uvloop
async def test_a_batch_carries_what_its_callers_share_and_nothing_of_one_alone(peers):
    def model(body):
        reply = {"predictions": json.loads(body)["instances"], "model_version": "3"}
        return Response(
            200, [(b"x-model", b"a"), (b"content-encoding", b"gzip")], gzip.compress(json.dumps(reply).encode())
        )

    scene, headers = await Scene().start(peers, model), {"authorization": "key"}
    plain = scene.ask({"parameters": {"k": 1}, "instances": [1]}, f"{PATH}?q", traceparent="one", **headers)
    packed = gzip.compress(json.dumps({"instances": [2], "parameters": {"k": 1}}).encode("utf-16"))
    answers = await scene.together(plain, scene.ask(packed, f"{PATH}?q", **headers, **{"content-encoding": "gzip"}))

    assert [answer.json() | {"batchId": ""} for answer in answers] == [
        {"message": "", "batchId": "", "predictions": [number], "model_version": "3"} for number in (1, 2)
    ]
    assert answers[0].headers["x-model"] == "a"
    [request], [body] = scene.requests, scene.bodies
    assert (request.target, json.loads(body)["parameters"]) == (f"{PATH}?q".encode(), {"k": 1})
    assert [dict(request.headers).get(name) for name in (b"authorization", b"traceparent")] == [b"key", None]


@on_uvloop
async def test_the_size_is_a_maximum_and_a_request_is_never_split(peers):
    scene = await Scene().start(peers, size=4)
    await scene.together(*map(scene.ask, ([1] * 3, [2] * 3, [3] * 5)))
    assert scene.sizes == [3, 3, 5]


@on_uvloop
async def test_an_unfilled_batch_goes_when_its_time_is_up(peers):
    assert (await (await Scene().start(peers, latency=0.01)).ask([1])).json()["predictions"] == [1]


@on_uvloop
async def test_a_bad_request_fails_only_its_own_caller(peers):
    def picky(body):
        return Response(422, JSON, b'{"error": %b}' % body) if b"secret" in body else echo(body)

    scene = await Scene().start(peers, picky)
    good, bad = await scene.together(scene.ask(["mine"]), scene.ask(["secret"]))
    assert (good.status_code, good.json()["predictions"], bad.status_code) == (200, ["mine"], 422)
    assert (bad.json()["error"], bad.json()["predictions"]) == ({"instances": ["secret"]}, None)
    assert "secret" in bad.json()["message"]
    assert "mine" not in bad.text


UNSPLITTABLE = {
    "columns": lambda instances: {"predictions": [value for each in instances for value in each["a"]]},
    "more members": lambda instances: {"predictions": instances, "scores": [each["a"][0] for each in instances]},
}


@pytest.mark.parametrize("predict", UNSPLITTABLE.values(), ids=list(UNSPLITTABLE))
@on_uvloop
async def test_an_answer_that_cannot_be_split_is_asked_for_again_alone_from_then_on(peers, predict):
    def model(body):
        return Response(200, JSON, json.dumps(predict(json.loads(body)["instances"])).encode())

    scene, asked = await Scene().start(peers, model, size=2), [[{"a": [1, 2]}], [{"a": [3, 4]}]]
    for _ in range(2):
        for instances, got in zip(asked, await asyncio.gather(*map(scene.ask, asked)), strict=True):
            assert got.json() | {"batchId": ""} == predict(instances) | {"message": "", "batchId": ""}
    assert scene.sizes == [1, 1, 1, 1, 2]


@pytest.mark.parametrize(("status", "prediction"), [(202, b"1"), (200, b"NaN")])
@on_uvloop
async def test_nor_is_a_batch_tried_twice_whose_answer_is_no_plain_json(peers, status, prediction):
    answered = b'{"predictions": [%b]}' % prediction
    scene = await Scene().start(peers, lambda _: Response(status, JSON, answered), size=2)
    for _ in range(2):
        for got in await asyncio.gather(scene.ask([1]), scene.ask([2])):
            assert (got.status_code, got.content.endswith(answered[1:])) == (status, True)
    assert scene.sizes == [1, 1, 1, 1, 2]


NOT_UNDERSTOOD = {
    "nothing": b"",
    "not text": b"\xff",
    "another form": b'{"inputs": [1]}',
    "no instances": b'{"instances": []}',
    "no list": b'{"instances": 1}',
    "endless nesting": b'{"instances":' + b"[" * 10**5,
    "millions of instances": b'{"instances": [' + b"0," * 4_000_000 + b"0]}",
}


@pytest.mark.parametrize("body", NOT_UNDERSTOOD.values(), ids=list(NOT_UNDERSTOOD))
@on_uvloop
async def test_any_other_body_is_left_to_the_server_at_once(peers, body):
    scene = await Scene().start(peers, lambda _: Response(200, (), b"its own words"))
    assert ((await scene.ask(body)).text, scene.bodies) == ("its own words", [body])


@on_uvloop
async def test_large_instances_are_joined(peers):
    scene, images = await Scene().start(peers, size=2), [[[number + 0.5] * 100_000] for number in range(2)]
    assert [each.json()["predictions"] for each in await asyncio.gather(*map(scene.ask, images))] == images
    assert len(scene.bodies) == 1


@pytest.mark.parametrize("raw", [b"", answer(b'{"predictions": [1, 2]}')[:-3]], ids=["no answer", "half of one"])
@on_uvloop
async def test_a_batch_that_was_not_answered_is_not_sent_again(peers, raw):
    async def dying(reader, writer):
        seen.append(await read_message(reader))
        writer.write(raw)

    seen = []
    scene = await Scene().start(peers, size=2, port=await peers.scripted(dying))
    answers = await asyncio.gather(scene.ask([1]), scene.ask([2]))
    assert [(each.status_code, each.json()["predictions"]) for each in answers] == [(502, None)] * 2
    assert len(seen) == 1


@on_uvloop
async def test_a_stuck_batch_holds_up_neither_other_models_nor_later_callers(peers):
    def model(body):
        return asyncio.Future() if b"stuck" in body else echo(body)

    scene = await Scene().start(peers, model, size=1)
    stuck = scene.ask(["stuck"])
    await eventually(lambda: scene.bodies)
    assert (await scene.ask([1], "/v1/models/b:predict")).status_code == 200
    stuck.cancel()
    assert (await scene.ask([1])).status_code == 200
    assert (await (await Scene().start(peers, model, size=1, timeout=0.05)).ask(["stuck"])).status_code == 504


@on_uvloop
async def test_a_stream_is_passed_on_as_it_comes_however_its_type_is_spelled(peers):
    async def endless():
        yield b"data: 1\n\n"
        await asyncio.Future()

    scene = await Scene().start(peers, lambda _: Response(200, [(b"content-type", b"Text/Event-Stream")], endless()))
    async with scene.client.stream("POST", PATH, content=b"{}") as response:
        assert await anext(response.aiter_raw()) == b"data: 1\n\n"


def test_a_batch_that_found_no_memory_says_when_to_try_again():
    refusal = failure(out_of_room())
    assert (refusal.status, dict(refusal.headers)[b"retry-after"]) == (503, b"5")

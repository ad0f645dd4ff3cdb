"""Counting a language model's tokens from its answers, which reach the caller as they would without it."""

import asyncio
import gzip
import json

import pytest

from serving.access.control import AccessControl
from serving.access.options import AccessOptions
from serving.http.headers import JSON
from serving.http.messages import Response
from tests.harness.http_peers import on_uvloop
from tests.harness.waiting import eventually

CHAT, EVENTS = "/openai/v1/chat/completions", [(b"content-type", b"text/event-stream; charset=utf-8")]
USAGE = {"prompt_tokens": 30, "completion_tokens": 4, "prompt_tokens_details": {"cached_tokens": 16}}
OF_A_RESPONSE = {"input_tokens": 30, "output_tokens": 4, "input_tokens_details": {"cached_tokens": 16}}
ROLE = {"choices": [{"delta": {"role": "assistant", "content": ""}}], "usage": None}
TOKEN = {"choices": [{"delta": {"content": 'Say "usage": {"prompt_tokens": 999}\n\né'}}], "usage": None}
LAST = {"choices": [], "usage": USAGE}


def events(*values, end="\n\n"):
    return "".join(f"data: {each}{end}" for each in (*map(json.dumps, values), "[DONE]")).encode()


async def pieces(data, size):
    for start in range(0, len(data), size):
        yield data[start : start + size]


async def start(peers, folder, handler):
    control = AccessControl(AccessOptions(str(folder)))
    return control.counter, await peers.client(await peers.serve(control.around(handler)))


async def counted(counter):
    await eventually(lambda: not any(series.in_flight for series in counter.counts().series))
    return {
        series.model: (tokens.prompt, tokens.cached, tokens.output, sum(tokens.first_token.buckets))
        for series in counter.counts().series
        if (tokens := series.tokens) and series.model
    }


ANSWERS = {
    "a chat": (CHAT, TOKEN | {"usage": USAGE}, (30, 16, 4, 0)),
    "no word of the cache": (CHAT, {"usage": USAGE | {"prompt_tokens_details": None}}, (30, 0, 4, 0)),
    "a response": ("/v1/responses", {"usage": OF_A_RESPONSE}, (30, 16, 4, 0)),
    "embeddings, usage last": ("/v1/embeddings", {"data": [0.5] * 99_999, "usage": {"prompt_tokens": 7}}, (7, 0, 0, 0)),
    "embeddings, usage first": ("/v1/embeddings", {"usage": {"prompt_tokens": 7}, "data": [1] * 99_999}, (7, 0, 0, 0)),
    "numbers that are none": (CHAT, {"usage": {"prompt_tokens": -1, "completion_tokens": "4"}}, (0, 0, 0, 0)),
}


@pytest.mark.parametrize(("path", "answer", "tokens"), ANSWERS.values(), ids=list(ANSWERS))
@on_uvloop
async def test_an_answer_is_counted_whole_or_in_pieces(peers, tmp_path, path, answer, tokens):
    async def model(request):
        is_whole = json.loads(await request.read())["model"] == "whole"
        return Response(200, JSON, text if is_whole else pieces(text, 1 + len(text) // 50))

    text = json.dumps(answer).encode()
    counter, client = await start(peers, tmp_path, model)
    for name in ("whole", "pieces"):
        assert (await client.post(path, json={"model": name})).content == text
    assert await counted(counter) == {"whole": tokens, "pieces": tokens}


@pytest.mark.parametrize("end", ["\n\n", "\r\n\r\n"], ids=["LF", "CRLF"])
@pytest.mark.parametrize("size", [1, 64, None])
@on_uvloop
async def test_a_stream_has_its_usage_only_if_the_caller_asked(peers, tmp_path, size, end):
    async def model(request):
        body = await request.read()
        assert b'"seed":12345678901234567890123' in body.replace(b" ", b"")
        asked = json.loads(body)["stream_options"]["include_usage"]
        text = events(ROLE, TOKEN, *[LAST] * asked, end=end)
        return Response(200, EVENTS, pieces(text, size) if size else text)

    counter, client = await start(peers, tmp_path, model)
    ask = {"model": "m", "stream": True, "seed": 12345678901234567890123}
    for options in ({}, {"stream_options": None}, {"stream_options": {"include_usage": False}}):
        assert (await client.post(CHAT, json=ask | options)).content == events(ROLE, TOKEN, end=end)
    asking = ask | {"stream_options": {"include_usage": True}}
    assert (await client.post(CHAT, json=asking)).content == events(ROLE, TOKEN, LAST, end=end)
    assert await counted(counter) == {"m": (120, 64, 16, 4)}


STARTED = {"message": {"usage": {"input_tokens": 10, "cache_read_input_tokens": 20, "output_tokens": 1}}}
STREAMS = {
    "llama.cpp's usage for each choice": (CHAT, [TOKEN, LAST, LAST], (30, 16, 8, 1)),
    "a running total in each event": (
        CHAT,
        [TOKEN | {"usage": USAGE | {"completion_tokens": 3}}, LAST],
        (30, 16, 4, 1),
    ),
    "a response": ("/v1/responses", [{"delta": "a"}, {"response": {"usage": OF_A_RESPONSE}}], (30, 16, 4, 1)),
    "a message": ("/v1/messages", [STARTED, {"delta": {"text": "a"}}, {"usage": {"output_tokens": 4}}], (30, 20, 4, 1)),
}


@pytest.mark.parametrize(("path", "values", "tokens"), STREAMS.values(), ids=list(STREAMS))
@on_uvloop
async def test_other_streams(peers, tmp_path, path, values, tokens):
    async def model(request):
        return Response(200, EVENTS, pieces(events(*values), 50))

    counter, client = await start(peers, tmp_path, model)
    await client.post(path, json={"model": "m", "stream": True})
    assert await counted(counter) == {"m": tokens}


@on_uvloop
async def test_each_event_is_passed_on_at_once_and_a_role_is_no_token(peers, tmp_path):
    async def stream():
        while True:
            yield await said.get()

    async def model(request):
        return Response(200, EVENTS, stream())

    said = asyncio.Queue()
    counter, client = await start(peers, tmp_path, model)
    for name, event in {"role": ROLE, "token": TOKEN}.items():
        said.put_nowait(text := b"data: %b\n\n" % json.dumps(event).encode())
        async with client.stream("POST", CHAT, json={"model": name, "stream": True}) as response:
            assert await anext(response.aiter_raw()) == text
        await counted(counter)
    assert await counted(counter) == {"role": (0, 0, 0, 0), "token": (0, 0, 0, 1)}


@pytest.mark.parametrize("body", [b"", b"[1]", b"\xff", b'{"model": 7, "stream": true, "stream_options": 7}'])
@on_uvloop
async def test_a_body_that_is_no_call_reaches_the_server_as_it_was(peers, tmp_path, body):
    async def model(request):
        return Response(400, JSON, await request.read())

    counter, client = await start(peers, tmp_path, model)
    assert ((await client.post(CHAT, content=body)).content, await counted(counter)) == (body, {})


@on_uvloop
async def test_a_compressed_call_is_named_and_its_plain_copy_is_not_held_while_the_model_works(peers, tmp_path):
    async def model(request):
        return Response(200, JSON, json.dumps({"usage": USAGE, "held": request.share.held}).encode())

    counter, client = await start(peers, tmp_path, model)
    body = gzip.compress(json.dumps({"model": "m", "prompt": "a" * 500_000}).encode())
    answer = await client.post(CHAT, content=body, headers={"content-encoding": "gzip"})
    assert (answer.json()["held"] < 50_000, await counted(counter)) == (True, {"m": (30, 16, 4, 0)})

"""Joins V1 prediction requests to the same model into one, and gives each caller its share of the answer."""

import asyncio
from collections import deque
from contextlib import closing
from dataclasses import dataclass, field
from uuid import uuid4

import msgspec

from serving.http.errors import HttpError
from serving.http.messages import Response
from serving.http.pool import Pool
from serving.http.server import JSON
from serving.http.urls import Origin
from serving.text import decode_text

MOST_WAITING_BYTES = 256 * 2**20
_LONGEST_ANSWER_BYTES = 256 * 2**20
# An instance costs this much to hold however short it is, and only its comma shows it before parsing.
_BYTES_PER_INSTANCE = 64
MOST_VALUES = 8_000_000
_TEXT = ((b"content-type", b"text/plain; charset=utf-8"),)


# `Raw` leaves each instance and prediction as the text that it came in, so that no number is rounded.
class _Instances(msgspec.Struct):
    instances: list[msgspec.Raw]


class _Predictions(msgspec.Struct):
    predictions: list[msgspec.Raw]


class _Answer(msgspec.Struct, rename="camel"):
    message: str
    batch_id: str
    predictions: list[msgspec.Raw] | None


@dataclass
class _Caller:
    instances: list[msgspec.Raw]
    answer: asyncio.Future[Response]


@dataclass
class _Batch:
    due: float
    callers: list[_Caller] = field(default_factory=list)
    size: int = 0
    full: asyncio.Event = field(default_factory=asyncio.Event)


class Batcher:
    """Each path has its own queue of batches, of which one at a time is with the server."""

    def __init__(self, pool: Pool, server: Origin, max_size: int, max_latency: float, timeout: float = 300) -> None:
        self._pool = pool
        self._server = server
        self._max_size = max_size
        self._max_latency = max_latency
        self._timeout = timeout
        self._queues: dict[bytes, deque[_Batch]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._waiting_bytes = 0

    async def predict(self, path: bytes, body: bytes) -> Response:
        if len(body) > MOST_VALUES and body.count(b",") >= MOST_VALUES:
            return Response(413, _TEXT, f"a batched request may hold at most {MOST_VALUES:,} values\n".encode())
        try:
            # Instances are views of the body, so an ordinary one is not copied.
            body = body if body.startswith(b"{") else decode_text(body).encode()
            instances = msgspec.json.decode(body, type=_Instances).instances
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            return Response(400, _TEXT, f"the body must be a JSON object with a list of instances: {error}\n".encode())
        if not instances:
            return Response(400, _TEXT, b"the list of instances is empty\n")
        size = len(body) + _BYTES_PER_INSTANCE * len(instances)
        if self._waiting_bytes + size > MOST_WAITING_BYTES:
            return _failure(503, "too many requests are waiting for the model server")

        caller = _Caller(instances, asyncio.get_running_loop().create_future())
        self._join(path, caller)
        self._waiting_bytes += size
        try:
            return await caller.answer
        finally:
            self._waiting_bytes -= size
            if caller.answer.cancelled():
                caller.instances = []

    def flush(self) -> None:
        """Stop waiting for batches to fill, because the agent is about to exit."""
        self._max_size = 1
        for queue in self._queues.values():
            for batch in queue:
                batch.full.set()

    def _join(self, path: bytes, caller: _Caller) -> None:
        if path not in self._queues:
            self._queues[path] = deque()
            self._tasks.add(task := asyncio.create_task(self._serve_queue(path)))
            task.add_done_callback(self._tasks.discard)
        queue = self._queues[path]
        if not queue or queue[-1].full.is_set():
            queue.append(_Batch(due=asyncio.get_running_loop().time() + self._max_latency))
        batch = queue[-1]
        batch.callers.append(caller)
        batch.size += len(caller.instances)
        if batch.size >= self._max_size:
            batch.full.set()

    async def _serve_queue(self, path: bytes) -> None:
        queue = self._queues[path]
        try:
            while queue:
                timer = asyncio.get_running_loop().call_at(queue[0].due, queue[0].full.set)
                await queue[0].full.wait()
                timer.cancel()
                if callers := [caller for caller in queue.popleft().callers if not caller.answer.done()]:
                    # This ends early if every caller hangs up, which frees the queue from a stuck server.
                    sending = asyncio.create_task(self._send(path, callers))
                    await asyncio.wait([caller.answer for caller in callers])
                    sending.cancel()
        finally:
            del self._queues[path]

    async def _send(self, path: bytes, callers: list[_Caller]) -> None:
        shares = [len(caller.instances) for caller in callers]
        body = msgspec.json.encode(_Instances([instance for caller in callers for instance in caller.instances]))
        try:
            async with asyncio.timeout(self._timeout):
                with closing(await self._pool.request(self._server, b"POST", path, JSON, body)) as reply:
                    answers = _split_answer(reply.status, await reply.read(_LONGEST_ANSWER_BYTES), shares)
        except TimeoutError:
            answers = [_failure(504, f"the model server gave no answer within {self._timeout:g} s")] * len(callers)
        except HttpError as error:
            answers = [_failure(502, str(error))] * len(callers)
        for caller, answer in zip(callers, answers, strict=True):
            if not caller.answer.done():
                caller.answer.set_result(answer)


def _split_answer(status: int, body: bytes, shares: list[int]) -> list[Response]:
    if status != 200:
        return [_failure(status if status >= 400 else 502, body.decode(errors="replace"))] * len(shares)
    batch_id = str(uuid4())
    try:
        predictions = msgspec.json.decode(body, type=_Predictions).predictions
    except (msgspec.DecodeError, RecursionError) as error:
        return [_failure(502, f"the model server's answer has no list of predictions: {error}", batch_id)] * len(shares)
    if len(predictions) != sum(shares):
        message = f"the model server gave {len(predictions)} predictions for {sum(shares)} instances"
        return [_failure(502, message, batch_id)] * len(shares)
    answers, start = [], 0
    for share in shares:
        answers.append(
            Response(200, JSON, msgspec.json.encode(_Answer("", batch_id, predictions[start : start + share])))
        )
        start += share
    return answers


def _failure(status: int, message: str, batch_id: str = "") -> Response:
    return Response(status, JSON, msgspec.json.encode(_Answer(message, batch_id, None)))

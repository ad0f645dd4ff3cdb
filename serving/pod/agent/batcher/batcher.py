"""Filling batches, and sending them to the server in turn."""

import asyncio
import logging
from collections.abc import Hashable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from time import monotonic
from weakref import WeakValueDictionary

from serving.http.body import DEFAULT_BODY_LIMIT
from serving.http.budget import Budget, Share
from serving.http.codings import codings_of, decode
from serving.http.errors import BodyTooLarge, HttpError, UpstreamError
from serving.http.headers import Headers, end_to_end, is_event_stream, without
from serving.http.messages import Reply, Request, Response
from serving.http.pool import Pool
from serving.http.queue import Queue
from serving.http.state import as_http_error
from serving.http.turns import Turns
from serving.http.urls import Origin
from serving.pod.agent.batcher import answers
from serving.pod.agent.batcher.arrays import MOST_ELEMENTS
from serving.pod.agent.batcher.questions import Question, join, read_question, shared_headers

log = logging.getLogger(__name__)

MOST_WAITING = 10_000
_LARGEST_BATCH_BYTES = 32 * 2**20
_UNSPLITTABLE_SECONDS = 300
_MOST_UNSPLITTABLE = 1000

_Answer = asyncio.Future[Response | None]
"""None tells the caller to ask alone."""


@dataclass(eq=False)
class _Batch:
    kind: Hashable | None
    callers: dict[_Answer, Question] = field(default_factory=dict)
    instances: int = 0
    size: int = 0
    full: asyncio.Event = field(default_factory=asyncio.Event)
    task: asyncio.Task[None] | None = None


class Batcher:
    """Each path has one batch with the server at a time. A request that cannot be joined is a batch of its own."""

    def __init__(self, pool: Pool, server: Origin, max_size: int, max_latency: float, timeout: float = 300) -> None:
        self._pool = pool
        self._server = server
        self._max_size = min(max_size, MOST_ELEMENTS)
        self._max_latency = max_latency
        self._timeout = timeout
        self.queue: Queue[str] = Queue(MOST_WAITING, MOST_WAITING)
        self._filling: dict[Hashable, _Batch] = {}
        self._paths: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()
        self._reading = Turns()
        self._unsplittable: dict[int, float] = {}
        """The hashes of kinds that are asked alone, and until when."""

    async def predict(self, request: Request, body: bytes) -> Response:
        question = await read_question(request, body, self._max_size, self._reading)
        if self._unsplittable.get(hash(question.kind), 0) > monotonic():
            question.kind = None
        answer: _Answer = asyncio.get_running_loop().create_future()
        with self.queue.place("the model server"):
            batch = self._join(request, question, answer)
            try:
                response = await answer or await self._ask_alone(request, question)
            finally:
                self._leave(batch, answer)
        if isinstance(response.body, bytes):
            request.share.add(len(response.body))
        return response

    def flush(self) -> None:
        """Stop waiting for batches to fill, because the agent is about to exit."""
        self._max_latency = 0
        for batch in self._filling.values():
            batch.full.set()

    def _join(self, request: Request, question: Question, answer: _Answer) -> _Batch:
        count, size = len(question.instances), len(question.body)
        batch = self._filling.get(question.kind)
        if batch and (batch.instances + count > self._max_size or batch.size + size > _LARGEST_BATCH_BYTES):
            self._close(batch)
            batch = None
        if not batch:
            batch = self._filling[question.kind] = _Batch(question.kind)
            turn = self._paths.setdefault(request.path, asyncio.Lock())
            batch.task = asyncio.create_task(self._run(batch, turn, request.target, request.share.budget))
        batch.callers[answer] = question
        batch.instances += count
        batch.size += size
        if question.kind is None or batch.instances == self._max_size:
            self._close(batch)
        return batch

    def _close(self, batch: _Batch) -> None:
        batch.full.set()
        if self._filling.get(batch.kind) is batch:
            del self._filling[batch.kind]

    def _leave(self, batch: _Batch, answer: _Answer) -> None:
        question = batch.callers.pop(answer)
        batch.instances -= len(question.instances)
        batch.size -= len(question.body)
        if not batch.callers and batch.task:
            self._close(batch)
            batch.task.cancel()
            batch.task = None

    async def _run(self, batch: _Batch, turn: asyncio.Lock, target: bytes, budget: Budget) -> None:
        """It is cancelled when the last caller leaves, so it holds the turn while any of them asks alone."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._max_latency):
                await batch.full.wait()
        async with turn:
            self._close(batch)
            if len(batch.callers) > 1:
                with closing(Share(budget)) as share:
                    await self._ask_together(batch, target, share)
            _tell(batch, None)
            await asyncio.Future()

    async def _ask_together(self, batch: _Batch, target: bytes, share: Share) -> None:
        """Callers that are left without an answer ask alone. An error for the batch could quote any of them."""
        try:
            await share.reserve(batch.size, answer=True)
            counts = {answer: len(question.instances) for answer, question in batch.callers.items()}
            headers = shared_headers(next(iter(batch.callers.values())).headers)
            async with asyncio.timeout(self._timeout):
                joined = join(list(batch.callers.values()))
                reply = await self._pool.request(self._server, b"POST", target, headers, joined, share=share)
                del joined
                with closing(reply):
                    if reply.status >= 400:
                        return
                    if reply.status != 200:
                        raise answers.Unsplittable(f"it answers with the status {reply.status}")
                    headers, body = await _read(reply)
            await share.reserve(len(body), answer=True)
            for answer, response in zip(counts, answers.for_each(headers, body, [*counts.values()]), strict=True):
                if not answer.done():
                    answer.set_result(response)
        except BodyTooLarge:
            self._stop_joining(batch.kind, target, "its answer to a batch is too large")
        except answers.Unsplittable as cause:
            self._stop_joining(batch.kind, target, str(cause))
        except Exception as error:
            # With no answer, the server may be at work on them, and so they are not sent again.
            _tell(batch, self._failure(error))

    async def _ask_alone(self, request: Request, question: Question) -> Response:
        try:
            async with asyncio.timeout(self._timeout):
                reply = await self._pool.request(
                    self._server, request.method, request.target, question.headers, question.body, share=request.share
                )
                if is_event_stream(reply.headers) or (reply.length or 0) > answers.LARGEST_AMENDED:
                    return Response(reply.status, end_to_end(reply.headers), reply, reply.length, reply.close)
                with closing(reply):
                    headers, body = await _read(reply)
        except (HttpError, TimeoutError) as error:
            return self._failure(error)
        request.share.release(len(body))
        return answers.for_one(reply.status, headers, body)

    def _failure(self, error: Exception) -> Response:
        if isinstance(error, TimeoutError):
            return answers.failure(HttpError(504, f"the model server gave no answer within {self._timeout:g} s"))
        if isinstance(error, BodyTooLarge):
            return answers.failure(UpstreamError(f"the model server's answer is refused: {error}"))
        return answers.failure(as_http_error(error))

    def _stop_joining(self, kind: Hashable, target: bytes, cause: str) -> None:
        if len(self._unsplittable) >= _MOST_UNSPLITTABLE:
            self._unsplittable.clear()
        self._unsplittable[hash(kind)] = monotonic() + _UNSPLITTABLE_SECONDS
        path = target.partition(b"?")[0].decode("latin-1")
        log.warning("Some requests to %r go to the server one by one, because %s", path, cause)


def _tell(batch: _Batch, response: Response | None) -> None:
    for answer in batch.callers:
        if not answer.done():
            answer.set_result(response and Response(response.status, response.headers, response.body))


async def _read(reply: Reply) -> tuple[Headers, bytes]:
    """Its body, decoded if that can be done, and the headers that are true of it."""
    headers, body = end_to_end(reply.headers), await reply.read()
    if codings := codings_of(headers):
        with suppress(HttpError):
            body = await decode(body, codings, reply.share, DEFAULT_BODY_LIMIT, answer=True)
            headers = without(headers, b"content-encoding")
    return headers, body

"""The way of a prediction in any protocol: decode, wait for the model, encode."""

import asyncio
import gc
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import perf_counter
from typing import Protocol, TypeVar

from serving.http.errors import HttpError
from serving.http.messages import REQUEST_BYTES, Request, Response
from serving.pod.server.logs import RequestLog
from serving.pod.server.models.model import Model
from serving.pod.server.repository import Models
from serving.pod.server.scheduler import refusal
from serving.pod.server.tables.forms import Array, BadInput, Outputs, Table

T = TypeVar("T")

_LARGE_BYTES = 512 * 2**10
_HUGE_BYTES = 4 * 2**20


class Call(Protocol):
    """All of a request but its rows."""

    @property
    def id(self) -> str | None: ...

    @property
    def outputs(self) -> Sequence[str]: ...

    def response(self, model_name: str, outputs: Outputs) -> Response: ...


Decoder = Callable[[], tuple[Table, Call]]
"""Raises BadInput. It may run on any thread."""


class Inference:
    def __init__(self, models: Models, body_limit: int, log: RequestLog) -> None:
        self.body_limit = body_limit
        self._models, self._log = models, log
        # One at a time, as a body's Python objects are many times its size, and more threads would share one GIL.
        # The few huge ones have their own, so that they do not hold up the rest.
        self._large, self._huge = ThreadPoolExecutor(1, "codec"), ThreadPoolExecutor(1, "codec")

    def check_room(self, model_name: str) -> None:
        """Spares a caller the upload of a request that would be refused."""
        self._models.get(model_name).scheduler.check_room()

    async def answer(self, request: Request, model_name: str, decode: Decoder, size: int) -> Response:
        served = self._models.get(model_name)
        began = perf_counter()
        if size <= _LARGE_BYTES:
            call, parts, wanted = _read(model_name, served.model, decode)
        else:
            served.scheduler.check_room(size)
            call, parts, wanted = await self._on_thread(partial(_read, model_name, served.model, decode), size)
            # From here on its model is charged for it. If that is slow, the others still have room for their bodies.
            del decode
            request.share.release(request.share.held - REQUEST_BYTES)
            size = max(size, sum(part.nbytes for part in parts))

        decoded = perf_counter()
        waiting = served.scheduler.submit(parts, wanted, size)
        try:
            outputs = await waiting
        except asyncio.CancelledError:
            served.scheduler.withdraw(waiting)
            raise
        if isinstance(outputs, HttpError):
            raise outputs.anew()

        predicted = perf_counter()
        answer_bytes = 0
        for array in outputs.values():
            answer_bytes += array.nbytes
        if answer_bytes <= _LARGE_BYTES // 2:
            response = call.response(model_name, outputs)
        else:
            response = await self._on_thread(partial(call.response, model_name, outputs), answer_bytes)
        if answer_bytes > REQUEST_BYTES and isinstance(response.body, bytes):
            request.share.add(len(response.body))
        seconds = (decoded - began, predicted - decoded, perf_counter() - predicted)
        served.timings.observe(*seconds)
        self._log.add(request, 200, call.id, seconds)
        return response

    async def _on_thread(self, work: Callable[[], T], size: int) -> T:
        """An error comes back as a value: raised through a future, it would keep the body in a cycle."""

        def attempt() -> T | HttpError:
            if size > _HUGE_BYTES:
                gc.disable()  # Walking millions of new lists, again and again, would double the time.
            try:
                return work()
            except HttpError as error:
                return error.anew()
            finally:
                if size > _HUGE_BYTES:
                    gc.enable()

        result = await asyncio.get_running_loop().run_in_executor(
            self._huge if size > _HUGE_BYTES else self._large, attempt
        )
        if isinstance(result, HttpError):
            raise result.anew()
        return result


def _read(name: str, model: Model, decode: Decoder) -> tuple[Call, list[Array], tuple[str, ...]]:
    try:
        table, call = decode()
        wanted = model.select(call.outputs)
        return call, model.signature.read(table), wanted
    except BadInput as error:
        raise refusal(name, error) from None

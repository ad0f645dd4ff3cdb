"""When and where one model is called, and for which of the requests that wait for it.

Most of a small prediction's cost is the call, so small requests that are waiting share one, if the model is row-wise.
None waits for others to arrive. A call that is known to be brief runs on the event loop, and any other on a thread.
"""

import asyncio
import logging
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate
from time import thread_time
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from serving.http.errors import HttpError, Unavailable
from serving.pod.server.files.modules import without_prefix
from serving.pod.server.formats import summary
from serving.pod.server.models.model import Model
from serving.pod.server.tables.forms import Array, BadInput, Outputs

log = logging.getLogger(__name__)

Result = Outputs | HttpError
"""An error is a value here, as one that was raised would keep its request's rows in a cycle."""

_SMALL_BYTES = 32 * 2**10
_MERGED_BYTES = 256 * 2**10
_MOST_GATHERED = 512
_BRIEF_SECONDS = 0.002
_LEFT = HttpError(499, "the caller has left")


@dataclass
class Capacity:
    """What each model may use. Its bytes are those of requests that wait for it, or that it is answering."""

    threads: Executor
    calls: int
    waiting_requests: int
    held_bytes: int
    used_by_all: int = 0
    """Large requests are refused when this passes the share of two models."""


class _Job(Struct, gc=False):
    parts: list[Array]
    outputs: tuple[str, ...]
    size: int
    kind: object
    """Requests of one kind can share a call. None shares with nothing."""


_Jobs = dict["asyncio.Future[Result]", _Job]


class _Work(NamedTuple):
    """A call takes longer with more rows, and with longer texts."""

    rows: int
    bytes: int


class Scheduler:
    def __init__(self, name: str, model: Model, capacity: Capacity) -> None:
        self._name, self._model, self._capacity = name, model, capacity
        self._waiting: _Jobs = {}
        self._bytes = 0
        self._calls = 0
        self._is_merging = False
        self._is_due = False
        self._brief = _Work(0, 0)
        """The most that a brief call has done."""

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        """A lone model is loaded before there is one."""
        return asyncio.get_running_loop()

    def check_room(self, size: int = 0) -> None:
        capacity = self._capacity
        if len(self._waiting) >= capacity.waiting_requests:
            raise Unavailable(f"Model {self._name} is busy: {len(self._waiting)} requests already wait for it.")
        if size > _SMALL_BYTES and (
            (self._bytes and self._bytes + size > capacity.held_bytes)
            or (capacity.used_by_all and capacity.used_by_all + size > 2 * capacity.held_bytes)
        ):
            raise Unavailable(f"Model {self._name} is busy: the memory for large requests is full.")

    def submit(self, parts: list[Array], outputs: tuple[str, ...], size: int) -> "asyncio.Future[Result]":
        """`size` is the request's, in bytes. A caller that leaves must `withdraw`."""
        self.check_room(size)
        kind = None
        if self._model.is_row_wise and size <= _SMALL_BYTES:
            # Joining integers with floats would change them.
            kind = (outputs, parts[0].dtype if len(parts) == 1 else [part.dtype for part in parts])
        future: asyncio.Future[Result] = self._loop.create_future()
        self._waiting[future] = _Job(parts, outputs, size, kind)
        self._charge(size)
        if not self._is_due:
            self._start_soon()
        return future

    def withdraw(self, future: "asyncio.Future[Result]") -> None:
        if job := self._waiting.pop(future, None):
            self._charge(-job.size)

    def _charge(self, size: int) -> None:
        self._bytes += size
        self._capacity.used_by_all += size

    def _start_soon(self) -> None:
        if self._waiting and not self._is_due:
            self._is_due = True
            self._loop.call_soon(self._gather, 0)

    def _gather(self, seen: int) -> None:
        """While each pass of the loop brings more requests than were `seen`, they had already reached a socket."""
        if self._model.is_row_wise and seen < len(self._waiting) < _MOST_GATHERED:
            self._loop.call_soon(self._gather, len(self._waiting))
        else:
            self._is_due = False
            self._start_calls()

    def _start_calls(self) -> None:
        while self._calls < self._capacity.calls and (jobs := self._take()):
            work = _Work(sum([len(job.parts[0]) for job in jobs.values()]), sum([job.size for job in jobs.values()]))
            if work.rows <= 2 * self._brief.rows and work.bytes <= 2 * self._brief.bytes:
                self._deliver(jobs, work, *self._run(jobs))
                return
            merges = next(iter(jobs.values())).kind is not None
            self._calls += 1
            self._is_merging |= merges
            call = self._loop.run_in_executor(self._capacity.threads, self._run, jobs)
            call.add_done_callback(partial(self._finish, jobs, work, merges))

    def _take(self) -> _Jobs:
        """The oldest request that can start, with those that can share its call. One shared call runs at a time."""
        jobs: _Jobs = {}
        kind, size = None, 0
        for future, job in self._waiting.items():
            if future.done():
                continue
            if job.kind is None:
                if kind is None:
                    jobs[future] = job
                    break
            elif not self._is_merging and (kind is None or job.kind == kind):
                kind, jobs[future] = job.kind, job
                if (size := size + job.size) >= _MERGED_BYTES:
                    break
        for future in jobs:
            del self._waiting[future]
        return jobs

    def _finish(
        self, jobs: _Jobs, work: _Work, merges: bool, call: "asyncio.Future[tuple[list[Result], float]]"
    ) -> None:
        self._calls -= 1
        self._is_merging &= not merges
        self._deliver(jobs, work, *call.result())

    def _deliver(self, jobs: _Jobs, work: _Work, results: list[Result], seconds: float) -> None:
        for future, result in zip(jobs, results, strict=True):
            if not future.done():
                future.set_result(result)
        self._charge(-work.bytes)
        rows, size = self._brief
        if seconds > _BRIEF_SECONDS:
            self._brief = _Work(min(rows, work.rows // 4), size if work.rows > rows else min(size, work.bytes // 4))
        # A refusal is quick whatever the model, and its own code may wait for anything.
        elif self._model.is_row_wise and not isinstance(results[0], HttpError):
            self._brief = _Work(max(rows, work.rows), min(max(size, work.bytes), _MERGED_BYTES))
        self._start_soon()

    def _run(self, jobs: _Jobs) -> tuple[list[Result], float]:
        """On any thread. Returns a result for each, and the CPU time."""
        began = thread_time()
        results = self._merged(list(jobs.values())) if len(jobs) > 1 else None
        if results is None:
            results = [
                _LEFT if future.done() else answer_alone(self._name, self._model, job.parts, job.outputs)
                for future, job in jobs.items()
            ]
        return results, thread_time() - began

    def _merged(self, jobs: list[_Job]) -> list[Result] | None:
        try:
            parts = [np.concatenate(each) for each in zip(*(job.parts for job in jobs), strict=True)]
            outputs = self._model.call(parts, jobs[0].outputs)
        except Exception:  # Each is asked again, so that only the one at fault is refused.
            return None
        if any(array.shape[:1] != parts[0].shape[:1] for array in outputs.values()):
            return None
        bounds = [0, *accumulate(len(job.parts[0]) for job in jobs)]
        shares: list[Any] = [type(outputs)() for _ in jobs]
        for name, array in outputs.items():
            for share, start, end in zip(shares, bounds, bounds[1:], strict=False):
                share[name] = array[start:end]
        return shares


def answer_alone(name: str, model: Model, parts: list[Array], outputs: tuple[str, ...]) -> Result:
    try:
        return model.call(parts, outputs)
    except BadInput as error:
        return refusal(name, error)
    except BaseException as error:  # Its own code may even call sys.exit.
        faults, cause = model.signature.faults(parts), without_prefix(summary(error))[:1000]
        # pandas raises AttributeError for a column that has another type than the code expects.
        is_refusal = isinstance(error, ValueError | TypeError | LookupError) or type(error).__name__ == "LightGBMError"
        if is_refusal or (faults and type(error) is AttributeError):
            return refusal(name, "; ".join([*faults[:5], cause]), model.note)
        log.exception("Model %s failed", name)
        return HttpError(500, f"Model {name} failed: {cause}. {model.note}".rstrip())


def refusal(model_name: str, cause: object, note: str = "") -> HttpError:
    return HttpError(400, f"Model {model_name} cannot use this input: {cause}. {note}".rstrip())

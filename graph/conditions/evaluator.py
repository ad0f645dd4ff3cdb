"""Shares one event loop, and a fixed amount of memory, among all the evaluations of a process.

An evaluation is plain calls, which cost a small body least. One that proves lengthy is started again in a greenlet,
where it can pause at any depth. A thread would do that too, but the loop would wait 5 ms for the GIL at every event.
"""

import asyncio
from codecs import utf_8_decode
from collections.abc import Callable
from time import perf_counter, thread_time
from typing import TypeVar, cast

import msgspec
from greenlet import getcurrent, greenlet

from graph.conditions.errors import OverLimit, Unreadable, position
from graph.conditions.work import MAX_SECONDS, STEPS, WINDOW, Lengthy, Work, too_deep
from serving.http.turns import TURN_SECONDS, Turns

T = TypeVar("T")

Job = Callable[[bytes, Work], T]
"""Reads a body. It may be run twice, so it changes nothing."""

SHORT_BYTES = 2 * 2**10
"""Reading so little costs less than receiving it, so it waits for no turn."""

# Each holds a decoded window or two, an index and what `Work` calls little: 3 MB at worst.
_AT_ONCE = 6

# Checking a document skips over its strings, so their encoding is all that a later decoding can object to.
_NOT_UTF8 = (UnicodeDecodeError, msgspec.DecodeError)


class Evaluator:
    def __init__(self) -> None:
        self._places = asyncio.Semaphore(_AT_ONCE)
        self._memory = asyncio.Lock()
        """Held by the one evaluation that may keep more than a little."""
        self._turns = Turns()

    async def run(self, job: Job[T], body: bytes) -> T:
        """Raises Unreadable."""
        try:
            if len(body) <= SHORT_BYTES:
                return job(body, Work())
            if len(body) <= WINDOW and self._turns.unbroken_seconds < TURN_SECONDS:
                return self._run_timed(job, body)
        except (Lengthy, Unreadable, RecursionError, *_NOT_UTF8):
            pass  # An error is met again, and explained, below.
        async with self._places:
            return await self._run_in_turns(job, body)

    def _run_timed(self, job: Job[T], body: bytes) -> T:
        began = perf_counter()
        try:
            return job(body, Work())
        finally:
            self._turns.unbroken_seconds += perf_counter() - began

    async def _run_in_turns(self, job: Job[T], body: bytes) -> T:
        work, fiber = _PausableWork(), greenlet(_explain_errors)
        arguments: tuple[object, ...] = (job, body, work)
        has_memory, seconds = False, 0.0
        try:
            while seconds < MAX_SECONDS:
                async with self._turns.take():
                    work.began, used = perf_counter(), thread_time()
                    result = fiber.switch(*arguments)
                if fiber.dead:
                    return cast(T, result)
                arguments = ()
                seconds += thread_time() - used
                if work.needs_memory and not has_memory:
                    has_memory = await self._memory.acquire()
            raise OverLimit(f"takes more than the limit of {MAX_SECONDS} s of processor time")
        except Unreadable as error:
            error.condition = work.condition
            raise
        finally:
            if fiber:
                fiber.throw()
            if has_memory:
                self._memory.release()


class _PausableWork(Work):
    began = 0.0
    needs_memory = False

    def __init__(self) -> None:
        self._loop = getcurrent()

    def pause(self) -> None:
        if perf_counter() - self.began >= TURN_SECONDS:
            self._loop.switch()

    def wait_for_memory(self) -> None:
        if not self.needs_memory:
            self.needs_memory = True
            self._loop.switch()


def _explain_errors(job: Job[T], body: bytes, work: Work) -> T:
    """The error that is raised has no traceback into the job, whose memory must be free before its place is."""
    try:
        return job(body, work)
    except Unreadable as error:
        error.__context__ = None
        raise error.with_traceback(None) from None
    except RecursionError:
        nested = True
    except _NOT_UTF8:
        nested = False
    raise too_deep() if nested else Unreadable(f"is not UTF-8 at {position(body, _end_of_utf8(body, work))}")


def _end_of_utf8(body: bytes, work: Work) -> int:
    at, length = 0, 1
    try:
        while length:
            work.spend(STEPS)
            _, length = utf_8_decode(body[at : at + WINDOW], "strict", False)
            at += length
    except UnicodeDecodeError as error:
        return at + error.start
    return at

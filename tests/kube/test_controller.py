import asyncio
from contextlib import asynccontextmanager

import pytest

from serving.kube.controller import Controller, Outcome
from serving.kube.errors import Conflict, TerminalError, Unreachable
from serving.kube.objects import Key
from serving.kube.workqueue import RetryDelays, RetryLimits
from tests.harness.waiting import eventually

A, B, C = (Key("n", name) for name in "abc")


@asynccontextmanager
async def running(controller, workers=4):
    task = asyncio.create_task(controller.run(workers))
    await eventually(lambda: controller.workers)
    yield
    controller.drain()
    await task


DELAYS = {
    "the first failure waits the base delay": (RetryLimits(), 1, 0.005),
    "each failure doubles it": (RetryLimits(), 4, 0.04),
    "a long outage stays at the cap": (RetryLimits(), 5000, 1000),
    "the shared bucket can make it longer": (RetryLimits(qps=2, burst=1), 3, 1),
    "max_delay caps both": (RetryLimits(qps=2, burst=1, max_delay=0.25), 50, 0.25),
}


@pytest.mark.parametrize(("limits", "failures", "seconds"), DELAYS.values(), ids=list(DELAYS))
def test_retry_delay(limits, failures, seconds):
    delays = RetryDelays(limits, clock=lambda: 0)
    assert [delays.after_failure(A) for _ in range(failures)][-1] == pytest.approx(seconds)


async def test_a_key_added_while_in_work_runs_once_more_and_never_twice_at_once():
    started, finish = [], asyncio.Event()

    async def reconcile(key):
        started.append(key)
        await finish.wait()

    controller = Controller("test", reconcile)
    async with running(controller):
        controller.enqueue(A)
        await eventually(lambda: started)
        for key in (A, A, B):
            controller.enqueue(key)
        await eventually(lambda: B in started)
        assert started == [A, B]
        finish.set()
        await eventually(lambda: not controller.queue.in_work and not controller.queue)
    assert started == [A, B, A]


async def test_a_change_goes_before_the_first_list():
    order = []

    async def reconcile(key):
        order.append(key)
        if key == A:
            controller.enqueue(C)

    controller = Controller("test", reconcile)
    for key in (A, B, C):
        controller.enqueue(key)
    async with running(controller, workers=1):
        await eventually(lambda: len(order) == 3)
    assert order == [A, C, B]


ENDINGS = {
    "an error is retried": (Unreachable("down"), [Outcome.ERROR, Outcome.SUCCESS]),
    "a conflict is retried": (Conflict(409, {}), [Outcome.CONFLICT, Outcome.SUCCESS]),
    "a crash is retried": (ZeroDivisionError(), [Outcome.CRASH, Outcome.SUCCESS]),
    "a terminal error is not": (TerminalError("ask the user"), [Outcome.TERMINAL_ERROR]),
    "a delay brings another call": (0.01, [Outcome.REQUEUE_AFTER, Outcome.SUCCESS]),
}


@pytest.mark.parametrize(("first", "expected"), ENDINGS.values(), ids=list(ENDINGS))
async def test_what_follows_a_reconcile(first, expected):
    outcomes = []

    async def reconcile(key):
        if outcomes:
            return None
        if isinstance(first, Exception):
            raise first
        return first

    controller = Controller("test", reconcile)
    controller.observers.append(lambda attempt, outcome: outcomes.append(outcome))
    async with running(controller):
        controller.enqueue(A)
        await eventually(lambda: outcomes and not controller.queue.scheduled and not controller.queue)
    assert outcomes == expected
    assert controller.retries.failures == {}


async def test_an_earlier_call_voids_a_delay():
    delays = [1000, None]

    async def reconcile(key):
        return delays.pop(0)

    controller = Controller("test", reconcile)
    async with running(controller):
        controller.enqueue(A)
        await eventually(lambda: A in controller.queue.scheduled)
        controller.enqueue(A)
        await eventually(lambda: not delays)
    assert controller.queue.scheduled == {}


async def test_a_reconcile_that_has_caught_up_with_its_own_write_is_not_repeated():
    calls = []

    async def reconcile(key):
        calls.append(key)
        if key == A:
            controller.enqueue(A)
            controller.queue.caught_up(A)

    controller = Controller("test", reconcile)
    controller.enqueue(A)
    controller.enqueue(B)
    async with running(controller, workers=1):
        await eventually(lambda: B in calls)
    assert calls == [A, B]


async def test_draining_finishes_what_has_begun_and_begins_nothing():
    finished = []

    async def reconcile(key):
        controller.drain()
        await asyncio.sleep(0)
        finished.append(key)

    controller = Controller("test", reconcile)
    controller.enqueue(A)
    controller.enqueue(B)
    await controller.run(1)
    assert finished == [A]

"""Which requests share a call, and where it runs."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from serving.http.errors import Unavailable
from serving.pod.server.models.model import Model
from serving.pod.server.scheduler import Capacity, Scheduler
from serving.pod.server.tables.columns import Number
from serving.pod.server.tables.signature import Layout, TableSignature


class Doubler:
    def __init__(self, *, is_row_wise=True, held_bytes=10**6):
        self.calls, self.threads = [], []
        signature = TableSignature([Number(name="n")], Layout.MATRIX, named=True)
        model = Model(
            platform="", signature=signature, outputs=[], default_outputs=(), compute=self, is_row_wise=is_row_wise
        )
        self.scheduler = Scheduler("m", model, Capacity(ThreadPoolExecutor(1), 1, 4, held_bytes))

    def __call__(self, outputs, rows):
        self.calls.append(rows.ravel().tolist())
        self.threads.append(threading.current_thread())
        if np.isnan(rows).any():
            raise ValueError("NaN")
        return dict.fromkeys(outputs, 2 * rows.ravel())

    def submit(self, *numbers, output="out", size=100):
        return self.scheduler.submit([np.array(numbers).reshape(-1, 1)], (output,), size)


async def answers(*futures):
    results = await asyncio.gather(*futures)
    return [str(each) if isinstance(each, Exception) else next(iter(each.values())).tolist() for each in results]


async def test_waiting_requests_share_a_call_and_each_gets_its_own_rows():
    model = Doubler()
    assert await answers(model.submit(1.0), model.submit(2.0, 3.0), model.submit(4.0)) == [[2], [4, 6], [8]]
    assert model.calls == [[1, 2, 3, 4]]


async def test_only_small_requests_for_the_same_outputs_and_types_share_one():
    model = Doubler()
    await answers(model.submit(1.0), model.submit(2.0, output="other"), model.submit(3), model.submit(4.0, size=10**5))
    assert model.calls == [[1], [2], [3], [4]]


async def test_one_bad_request_fails_alone():
    model = Doubler()
    assert await answers(model.submit(1.0), model.submit(np.nan), model.submit(3.0)) == [
        [2],
        "Model m cannot use this input: column 'n', row 0, has no value; NaN.",
        [6],
    ]


async def test_a_model_that_is_not_row_wise_gets_each_request_alone_and_never_on_the_event_loop():
    model = Doubler(is_row_wise=False)
    for _ in range(3):
        assert await answers(model.submit(1.0), model.submit(2.0)) == [[2], [4]]
    assert model.calls == [[1], [2]] * 3
    assert threading.current_thread() not in model.threads


async def test_the_event_loop_takes_only_calls_of_a_size_that_has_been_brief():
    model = Doubler()
    for rows, size in ((1, 100), (1, 100), (1, 10_000), (50, 100)):
        await model.submit(*[1.0] * rows, size=size)
    assert [thread is threading.current_thread() for thread in model.threads] == [False, True, False, False]


async def test_a_caller_that_has_left_costs_no_call_and_frees_its_place():
    model = Doubler()
    left, *staying = (model.submit(float(number)) for number in range(4))
    with pytest.raises(Unavailable, match="4 requests already wait"):
        model.submit(9.0)
    left.cancel()
    model.scheduler.withdraw(left)
    await answers(*staying, model.submit(4.0))
    assert model.calls == [[1, 2, 3, 4]]


async def test_large_requests_for_one_model_cannot_take_all_the_memory():
    model = Doubler(held_bytes=10**5)
    first, small = model.submit(1.0, size=10**6), model.submit(2.0)
    with pytest.raises(Unavailable, match="memory for large requests is full"):
        model.submit(2.0, size=10**5)
    assert await answers(first, small) == [[2], [4]]
    assert await answers(model.submit(3.0, size=10**5)) == [[6]]

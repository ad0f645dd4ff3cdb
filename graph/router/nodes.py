"""The four types of node."""

import asyncio
import io
import random
from collections.abc import Sequence as Items
from itertools import accumulate
from typing import NamedTuple

import msgspec

from graph.conditions.document import read_kind
from graph.conditions.errors import NotJson, Unreadable
from graph.conditions.evaluate import Finder
from graph.conditions.evaluator import SHORT_BYTES, Evaluator, Job
from graph.conditions.jobs import Conditions
from graph.conditions.values import NULL, OBJECT, json_kind
from graph.router.blame import InputError
from graph.router.results import JSON_TYPE, Call, Result, RoutingError, Runner, error_body, failure
from serving.http.budget import Share

# KServe's clients compare this literally.
NO_ROUTE = "None of the routes matched with the switch condition"
_JOINED_AT_ONCE = 8 * 2**20


class Step(NamedTuple):
    key: str
    """Its name, or else its index."""
    label: str
    """How messages refer to it."""
    runner: Runner
    hard: bool
    weight: int = 0
    condition: Finder | None = None
    from_response: bool = False
    selection: Job[bytes | None] | None = None
    """Makes its body, if that is not simply the input or the previous answer."""


class Sequence:
    def __init__(self, steps: Items[Step], evaluator: Evaluator) -> None:
        self._steps = [(step, step.condition and Conditions([step.condition])) for step in steps]
        self._evaluator = evaluator

    async def run(self, call: Call, body: bytes, last: bool) -> Result:
        previous: Result | None = None
        before, final = "", self._steps[-1][0]
        for step, condition in self._steps:
            if condition:
                if not previous:
                    raise RoutingError(f"{step.label} has a condition, but no JSON answer comes before it")
                try:
                    unmet = await self._evaluator.run(condition.first_met, previous.body) is None
                except Unreadable as error:
                    raise InputError(f"the condition of {step.label}", error).in_answer_of(before, previous) from None
                if unmet:
                    return Result(200, previous.body, previous.content_type) if previous.ok else previous
            answer = previous if step.from_response else None
            data = whole = answer.body if answer else body
            try:
                if step.selection:
                    failed = answer if answer and not answer.ok else None
                    if (selected := await self._select(step, whole, bool(failed), call.share)) is None:
                        if failed:
                            return failed  # Its own failure says more than the lack of a field.
                        raise RoutingError(f"{step.label} has a data path that finds nothing")
                    data = selected
                    del selected, failed
                result = await step.runner.run(call, data, last and step is final)
            except InputError as error:
                part = "" if data is whole else f"what {step.label} takes from "
                raise error.in_answer_of(before, answer, part) if answer else error.in_input(part) from None
            if previous or step.selection:
                call.share.release((len(previous.body) if previous else 0) + (len(data) if step.selection else 0))
            previous = result
            del answer, data, whole
            if step.hard and not previous.ok:
                break
            before = step.label
        assert previous
        return previous

    async def _select(self, step: Step, body: bytes, is_failure: bool, share: Share) -> bytes | None:
        assert step.selection
        await share.reserve(len(body), answer=True)
        try:
            selected = await self._evaluator.run(step.selection, body)
        except Unreadable as error:
            if is_failure and isinstance(error, NotJson):
                return None
            raise InputError(f"the data of {step.label}", error) from None
        finally:
            share.release(len(body))
        share.add(len(selected or b""))
        return selected


class Splitter:
    def __init__(self, steps: Items[Step]) -> None:
        self._runners = [step.runner for step in steps]
        self._totals = list(accumulate(step.weight for step in steps))

    async def run(self, call: Call, body: bytes, last: bool) -> Result:
        [runner] = random.choices(self._runners, cum_weights=self._totals)
        return await runner.run(call, body, last)


class Switch:
    def __init__(self, steps: Items[Step], evaluator: Evaluator, *, is_root: bool) -> None:
        self._routes = [step for step in steps if step.condition]
        self._first_met = Conditions([step.condition for step in steps if step.condition]).first_met
        self._evaluator = evaluator
        self._no_route_status = 404 if is_root else 500

    async def run(self, call: Call, body: bytes, last: bool) -> Result:
        try:
            index = await self._evaluator.run(self._first_met, body) if self._routes else None
        except Unreadable as error:
            raise InputError(f"the condition of {self._routes[error.condition].label}", error) from None
        if index is None:
            raise RoutingError(NO_ROUTE, self._no_route_status)
        return await self._routes[index].runner.run(call, body, last)


class Ensemble:
    def __init__(self, steps: Items[Step], evaluator: Evaluator) -> None:
        self._steps, self._evaluator = steps, evaluator
        # The answer's keys are sorted. Each step's body goes, unparsed, into the slot after its key.
        keys = sorted(step.key for step in steps)
        self._slots = [2 * keys.index(step.key) + 1 for step in steps]
        self._template: list[bytes] = []
        for key in keys:
            self._template += [b"%b%b:" % (b"," if self._template else b"{", msgspec.json.encode(key)), b""]
        self._template.append(b"}" if keys else b"{}")

    async def run(self, call: Call, body: bytes, last: bool) -> Result:
        loop = asyncio.get_running_loop()
        tasks = [loop.create_task(step.runner.run(call, body, False)) for step in self._steps]
        parts = self._template.copy()
        result: Result | None
        try:
            for index, step in enumerate(self._steps):
                result, slot = await tasks[index], self._slots[index]
                if step.hard and not result.ok:
                    return result
                cause = ""
                try:
                    kind = len(result.body) <= SHORT_BYTES and json_kind(result.body)
                    if (kind or await self._evaluator.run(read_kind, result.body)) in (OBJECT, NULL):
                        parts[slot] = result.body
                        continue
                except Unreadable as error:
                    cause = f": the answer {error}"
                cause = f"{step.label} answered {result.status}, but not with a JSON object{cause}"
                if step.hard:
                    return failure(cause)
                parts[slot] = error_body(cause)
        finally:
            # This also marks the error of a finished task as seen, which keeps asyncio from logging it.
            # No task may stay in this frame: its error's traceback leads back here, and the cycle would hold the body.
            while tasks:
                tasks.pop().cancel()
        if call.share.held <= _JOINED_AT_ONCE:
            return Result(200, b"".join(parts), JSON_TYPE)
        result = None
        return Result(200, await _join_in_place(parts, call.share), JSON_TYPE)


async def _join_in_place(parts: list[bytes], share: Share) -> bytes:
    """Each part is dropped as it is copied, so only one is ever there twice."""
    await share.reserve(largest := max(map(len, parts)), answer=True)
    whole = io.BytesIO()
    while parts:
        whole.write(parts.pop(0))
    share.release(largest)
    return whole.getvalue()

"""What evaluating a path may cost the router, and what it says when it cannot."""

import asyncio
import gc
import sys
import tracemalloc

import pytest

from graph.conditions import evaluator, work
from graph.conditions.errors import OverLimit, Unreadable
from graph.conditions.evaluate import compile_path
from graph.conditions.evaluator import Evaluator
from graph.conditions.jobs import Conditions
from graph.conditions.parse import parse_path
from graph.router.nodes import Ensemble, Step, Switch
from graph.router.results import RoutingError
from serving.http import turns
from tests.harness.http_peers import on_uvloop

ZEROS = b'{"instances":[%b0]' % (b"0," * 2**20)
KEYS = b"{%b}" % b",".join(b'"%d":0' % index for index in range(10_000))


def condition(path):
    return Conditions([compile_path(parse_path(path))]).first_met


@pytest.fixture
def short_turns(monkeypatch):
    """Every chance to pause is taken, whatever the machine's speed."""
    for module in (evaluator, turns):
        monkeypatch.setattr(module, "TURN_SECONDS", 0)


UNREADABLE = {
    "is not JSON: it is empty": b"",
    "is not JSON: it ends too soon at line 1, column 6 (byte 5)": b'{"a":',
    "is not JSON: trailing characters at line 2, column 1 (byte 3)": b"{}\n{}",
    "is not JSON: a byte order mark at line 1, column 1 (byte 0); send UTF-8 without one": b"\xef\xbb\xbf{}",
    "is not JSON: it is UTF-16 from line 1, column 1 (byte 0); send UTF-8": "{}".encode("utf-16"),
    "is not JSON: invalid character at line 1, column 1 (byte 0)": b"\0\0\0\x20ftyp",
    "is not JSON: -Infinity at line 1, column 2 (byte 1); write null or a string instead": b"[-Infinity]",
    "is not JSON: NaN at line 2, column 5 (byte 2097174); write null or a string instead": ZEROS + b',\n"a":NaN}',
    "is not JSON: it ends too soon at line 1, column 2097169 (byte 2097168)": ZEROS,
    "is not UTF-8 at line 1, column 3 (byte 2)": b'{"\xe9":1}',
    "is not UTF-8 at line 1, column 9 (byte 8)": b'{"a":[{"\xe9":1}]}',
    "is not UTF-8 at line 1, column 13 (byte 12)": b'{"a":[{"b":"\xe9"}]}',
    "is not UTF-8 at line 1, column 2097171 (byte 2097170)": ZEROS + b',"\xe9":1}',
    "is nested deeper than the limit of 200 levels": b"[" * 100_000,
    "has a number longer than the limit of 32 KiB": b"1" * 100_000,
    "has a key longer than the limit of 32 KiB": b'{"%b":1}' % (b"k" * 100_000),
}


@pytest.mark.parametrize(("message", "body"), UNREADABLE.items(), ids=list(UNREADABLE))
@on_uvloop
async def test_a_body_that_cannot_be_read_is_never_just_false(peers, message, body):
    with pytest.raises(Unreadable) as refusal:
        await Evaluator().run(condition("a.#(b==x)"), body)
    assert str(refusal.value) == message


@on_uvloop
async def test_a_string_that_no_path_reads_may_be_in_any_encoding(peers):
    assert await Evaluator().run(condition("tier"), b'{"name": "Jos\xe9", "tier": 1}') == 0


@on_uvloop
async def test_a_wide_array_is_searched_in_less_memory_than_its_own_size(peers):
    body, search = ZEROS + b"}", condition("instances.#(age>65)")
    tracemalloc.start()
    try:
        assert await Evaluator().run(search, body) is None
        assert tracemalloc.get_traced_memory()[1] < len(body)
    finally:
        tracemalloc.stop()


@on_uvloop
async def test_working_memory_is_limited_for_each_condition(peers, monkeypatch):
    monkeypatch.setattr(work, "MAX_HELD_BYTES", 3 * 2**20)
    thrice = Conditions([compile_path(parse_path("@keys.absent"))] * 3)
    assert await Evaluator().run(thrice.first_met, KEYS) is None
    with pytest.raises(OverLimit, match="limit of 3 MiB of working memory"):
        await Evaluator().run(condition("[@keys,@keys]"), KEYS)


@on_uvloop
async def test_only_one_evaluation_at_a_time_holds_much(peers, short_turns):
    shared, events = Evaluator(), []

    def job(_, work):
        work.hold(2**21)
        events.append("holds")
        work.pause()
        events.append("ends")

    await asyncio.gather(*(shared.run(job, b"") for _ in range(10)))
    assert events == ["holds", "ends"] * 10


def endless(_, work):
    while True:
        work.spend(1)


@on_uvloop
async def test_time_is_limited(peers, monkeypatch):
    monkeypatch.setattr(evaluator, "MAX_SECONDS", 0.01)
    with pytest.raises(OverLimit, match="s of processor time"):
        await Evaluator().run(endless, b"")


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@on_uvloop
async def test_a_long_evaluation_lets_another_pass_and_frees_its_body_when_cancelled(peers, short_turns, no_collector):
    shared, body = Evaluator(), ZEROS + b"}"
    references = sys.getrefcount(body)
    slow = asyncio.create_task(shared.run(condition("instances.#(>1)#|#"), body))

    assert await asyncio.create_task(shared.run(condition("9999"), KEYS)) == 0
    assert slow.cancel()
    await asyncio.wait([slow])
    del slow
    assert sys.getrefcount(body) == references


@on_uvloop
async def test_an_error_under_an_ensemble_leaves_the_body_in_no_cycle(peers, no_collector):
    shared, body = Evaluator(), KEYS + b"x"
    switch = Switch([Step("0", "a step", None, False, condition=compile_path(parse_path("a")))], shared, is_root=False)
    references = sys.getrefcount(body)

    with pytest.raises(RoutingError, match="trailing characters"):
        await Ensemble([Step("0", "a step", switch, False)], shared).run(None, body, True)

    await asyncio.sleep(0)  # The callback that woke this task still holds the failed one.
    assert sys.getrefcount(body) == references

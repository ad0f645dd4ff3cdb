"""The budget's rules alone, and then under a server."""

import asyncio
import gzip
import zlib

import pytest

from serving.http import body, stall
from serving.http.budget import BackgroundShare, Budget, Share
from serving.http.chain import Chain
from serving.http.codings import codings_of, decode
from serving.http.errors import HttpError, Unavailable
from serving.http.messages import Response
from serving.http.meter import Meter
from tests.harness.http_peers import echo, on_uvloop, read_message
from tests.harness.waiting import eventually

MIB = 2**20


async def holding(budget, mebibytes, **options):
    share = Share(budget)
    await share.reserve(mebibytes * MIB, **options)
    return share


async def is_waiting(task):
    await asyncio.sleep(0)
    return not task.done()


async def test_uploads_wait_in_turn_while_answers_and_small_bodies_go_on():
    budget = Budget(16 * MIB)
    first, _, _ = [await holding(budget, 3) for _ in range(3)]
    waiting = asyncio.create_task(holding(budget, 3))
    assert await is_waiting(waiting)

    await first.reserve(5 * MIB, answer=True)
    await Share(budget).reserve(1000)
    assert budget.used == 14 * MIB + 1000
    assert (budget.needs_back(MIB), budget.needs_back(1000)) == (True, False)


async def test_a_share_that_closes_lets_the_next_in_and_takes_no_more():
    budget = Budget(16 * MIB)
    shares = [await holding(budget, 6) for _ in range(2)]
    waiting = asyncio.create_task(holding(budget, 6))
    assert await is_waiting(waiting)
    shares[1].close()
    shares[1].add(MIB)
    await waiting
    assert budget.used == 12 * MIB


async def test_requests_that_each_want_more_do_not_wait_for_one_another():
    budget = Budget(16 * MIB)
    older, newer = [await holding(budget, 6) for _ in range(2)]
    wishes = [share.reserve(8 * MIB, answer=True) for share in (older, newer)]
    tasks = list(map(asyncio.create_task, wishes))
    with pytest.raises(Unavailable):
        await tasks[1]
    newer.close()
    await tasks[0]
    assert budget.used == 14 * MIB


async def test_background_work_gives_way_to_an_answer():
    budget = Budget(16 * MIB)
    background, request = BackgroundShare(budget, 6 * MIB), Share(budget, 6 * MIB)
    answer = asyncio.create_task(request.reserve(4 * MIB, answer=True))
    async with asyncio.timeout(25):  # It would be refused after 30 s in any case.
        with pytest.raises(Unavailable):
            await background.reserve(4 * MIB)
    background.close()
    await answer


async def test_what_could_never_fit_is_refused_at_once():
    with pytest.raises(HttpError, match="pass the limit of 15728640 bytes") as refusal:
        await holding(Budget(16 * MIB), 16)
    assert refusal.value.status == 413


class Watched(Budget):
    """Remembers the most that was ever in use."""

    peak = 0

    def __setattr__(self, name, value):
        super().__setattr__(name, value)
        if name == "used" and value > self.peak:
            self.peak = value


@pytest.fixture
def impatient(monkeypatch):
    for module in (body, stall):
        monkeypatch.setattr(module, "PATIENCE_SECONDS", 0.3)


def post(content, missing=0):
    return b"POST / HTTP/1.1\r\ncontent-length: %d\r\n\r\n%b" % (len(content) + missing, content)


def post_in_chunks(content):
    return b"POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(content), content)


@on_uvloop
async def test_more_large_requests_than_fit_are_all_answered(peers):
    port = await peers.serve(echo, budget=(budget := Watched(16 * MIB)))
    bodies = [bytes([number]) * 3 * MIB for number in range(12)]

    async def ask(sent):
        reader, _ = await peers.connect(port, sent)
        return (await read_message(reader))[1]

    assert await asyncio.gather(*(ask((post, post_in_chunks)[each[0] % 2](each)) for each in bodies)) == bodies
    assert budget.peak <= budget.limit


STALLS = {
    "in its request": (post(bytes(11 * MIB), missing=1), b"HTTP/1.1 408"),
    "in the response": (post(bytes(11 * MIB)), b"HTTP/1.1 200"),
}


@pytest.mark.parametrize(("sent", "told"), STALLS.values(), ids=list(STALLS))
@on_uvloop
async def test_a_caller_that_stalls_loses_its_share_to_one_that_waits(peers, impatient, sent, told):
    port = await peers.serve(echo, budget=(budget := Budget(16 * MIB)))
    stalled, _ = await peers.connect(port, sent)
    await eventually(lambda: budget.used > 11 * MIB)
    async with asyncio.timeout(25):  # It would be cut off after a minute in any case.
        assert (await (await peers.client(port)).post("/", content=bytes(6 * MIB))).content == bytes(6 * MIB)
    assert await stalled.readexactly(12) == told


@on_uvloop
async def test_a_full_budget_refuses_requests_but_not_probes(peers):
    async def ready(_):
        return Response(200)

    chain = Chain(echo, Meter(), lambda request: ready if request.path == b"/ready" else None)
    client = await peers.client(await peers.serve(chain.handle, budget=(budget := Budget(MIB))))
    taken = Share(budget, MIB)
    refused = await client.post("/")
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "5")
    assert (await client.get("/ready")).status_code == 200
    taken.close()
    assert (await client.post("/")).status_code == 200


PLAIN = bytes(range(256)) * 5000
ENCODED = {
    "gzip": gzip.compress(PLAIN),
    "X-GZIP": gzip.compress(PLAIN[:9]) + gzip.compress(PLAIN[9:]),
    "deflate": zlib.compress(PLAIN),
    " deflate": zlib.compress(PLAIN, wbits=-15),
    "deflate, identity,gzip": gzip.compress(zlib.compress(PLAIN)),
}


@pytest.mark.parametrize("coding", ENCODED)
async def test_a_body_is_decoded_and_charged(coding):
    codings, share = codings_of([(b"content-encoding", coding.encode())]), Share(Budget())
    assert await decode(ENCODED[coding], codings, share, len(PLAIN)) == PLAIN
    assert len(PLAIN) <= share.held < 1.1 * len(PLAIN)


UNDECODABLE = {
    "another coding": (b"br", b"", 415),
    "cut short": (b"gzip", gzip.compress(b"abc")[:-2], 400),
    "not compressed": (b"gzip", b'{"instances": [1]}', 400),
    "followed by something else": (b"gzip", gzip.compress(b"abc") + b"junk", 400),
    "over the limit once decoded": (b"gzip", gzip.compress(PLAIN), 413),
}


@pytest.mark.parametrize(("coding", "encoded", "status"), UNDECODABLE.values(), ids=list(UNDECODABLE))
async def test_a_body_that_cannot_be_decoded(coding, encoded, status):
    with pytest.raises(HttpError) as refusal:
        await decode(encoded, [coding], share := Share(Budget()), MIB)
    assert (refusal.value.status, share.held) == (status, 0)

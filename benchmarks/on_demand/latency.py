"""What passing a hit to a sibling adds, and what a miss adds to the download and load. One request at a time."""

import asyncio
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.harness.failure import Failure
from benchmarks.harness.program import SALVER, Program
from benchmarks.on_demand.callers import Tally, ask
from benchmarks.on_demand.catalog import FILE, Model
from benchmarks.on_demand.replicas import Replica, Replicas, counted_between
from benchmarks.on_demand.results import Results, duration
from benchmarks.on_demand.workload import Request
from salver.local.ports import LOOPBACK, free_port
from serving.http.pool import Pool
from serving.http.urls import Origin
from serving.trained_model.cache_report import CacheReport

_TURNS = 10
# What a pod does after an answer must not slow the next thing that is timed.
_REST_SECONDS = 0.02


@dataclass(frozen=True)
class BareServer:
    """A model server with no agent."""

    origin: Origin
    folder: Path
    files: Origin

    async def download_and_load(self, pool: Pool, model: Model) -> float:
        file = self.folder / model.name / FILE
        # A file that the kernel no longer caches would make this side slow, and the agent look better.
        await _call(pool, self.files, b"GET", model.path)
        began = time.perf_counter()
        file.parent.mkdir()
        file.write_bytes(await _call(pool, self.files, b"GET", model.path))
        await _call(pool, self.origin, b"POST", f"/v2/repository/models/{model.name}/load")
        seconds = time.perf_counter() - began
        await _call(pool, self.origin, b"POST", f"/v2/repository/models/{model.name}/unload")
        file.unlink()
        return seconds


@contextmanager
def bare_server(files: Origin) -> Iterator[BareServer]:
    origin = Origin(LOOPBACK, free_port())
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "models")).mkdir()
        flags = [f"--model_dir={folder}", "--framework=sklearn", "--enable_grpc=false"]
        flags += [f"--bind_address={LOOPBACK}", f"--http_port={origin.port}"]
        env = {"SALVER_MANAGED_MODELS": "true"}
        with Program("the model server", [*SALVER, "model-server", *flags], Path(scratch), env) as server:
            server.wait_listening(origin.port)
            yield BareServer(origin, folder, files)


async def measure_hits(replicas: Replicas, pool: Pool, models: Sequence[Model], results: Results) -> Tally:
    """Each model is asked in turn at its home and at another replica. The agents' counts must bear that out."""
    everything = Tally()
    at_home: list[float] = []
    elsewhere: list[float] = []
    for model in models:
        home, other = _home_and_other(await replicas.reports(pool, model.name), model)
        request, first = Request(model, 0), len(everything.times)
        for replica in (home, other):
            await ask(pool, replica.entrance, request, everything)
        before = await replicas.reports(pool, model.name)
        for replica in (home, other) * _TURNS:
            await ask(pool, replica.entrance, request, everything)
        counts = counted_between(before, await replicas.reports(pool, model.name))
        times = everything.times[first + 2 :]
        if (len(times), counts.hits, counts.forwarded) == (2 * _TURNS, 2 * _TURNS, _TURNS):
            at_home += times[::2]
            elsewhere += times[1::2]
    if len(at_home) < len(models) * _TURNS / 2:
        results.fault(f"only {len(at_home) // _TURNS} of {len(models)} models had all their hits served by their home")
    else:
        results.add(f"A hit at its home, median of {len(at_home):,}", duration(median(at_home)))
        results.add("A hit on another replica adds", duration(median(elsewhere) - median(at_home)))
    return everything


async def measure_misses(
    replicas: Replicas, pool: Pool, models: Sequence[Model], bare: BareServer, results: Results
) -> Tally:
    """Each model that no replica holds is loaded without an agent, and then asked for twice at its home."""
    everything = Tally()
    unaided: list[float] = []
    added: list[float] = []
    await bare.download_and_load(pool, models[0])  # The first load imports modules.
    for model in models[1:]:
        before = await replicas.reports(pool, model.name)
        if any(report.models for report in before.values()):
            continue
        (home, _), first = _home_and_other(before, model), len(everything.times)
        alone = await bare.download_and_load(pool, model)
        for _turn in range(2):
            await asyncio.sleep(_REST_SECONDS)
            await ask(pool, home.entrance, Request(model, 0), everything)
        counts = counted_between(before, await replicas.reports(pool, model.name))
        if (len(everything.times) - first, counts.misses, counts.hits, counts.downloads) == (2, 1, 1, 1):
            miss, hit = everything.times[first:]
            unaided.append(alone)
            added.append(miss - hit - alone)
    if not added or len(added) < everything.sent / 4:
        results.fault(f"of {everything.sent // 2} models that no replica held, {len(added)} had a miss and then a hit")
    else:
        results.add(f"A download and load with no agent, median of {len(added):,}", duration(median(unaided)))
        ninth_decile = sorted(added)[len(added) * 9 // 10]
        results.add("A miss adds to those, median / p90", f"{duration(median(added))} / {duration(ninth_decile)}")
    return everything


def _home_and_other(reports: dict[Replica, CacheReport], model: Model) -> tuple[Replica, Replica]:
    homes = [replica for replica, report in reports.items() if report.is_home]
    if len(homes) != 1 or len(reports) == 1:
        raise Failure(f"{len(homes)} of {len(reports)} replicas say that they are the home of {model.name}")
    return homes[0], next(replica for replica in reports if replica != homes[0])


async def _call(pool: Pool, origin: Origin, method: bytes, path: str) -> bytes:
    reply = await pool.request(origin, method, path.encode())
    body = await reply.read(limit=2**30)
    if reply.status != 200:
        raise Failure(f"{path} answered {reply.status}: {body[:300]!r}")
    return body

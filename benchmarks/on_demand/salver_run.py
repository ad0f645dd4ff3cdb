"""The steps of Salver's side, in their order."""

import asyncio
import random
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice

from benchmarks.harness.failure import Failure
from benchmarks.harness.local_cluster import LocalCluster
from benchmarks.harness.program import memory_mib
from benchmarks.harness.tables import Figure, cell
from benchmarks.on_demand.callers import Tally, for_seconds, send, until_done
from benchmarks.on_demand.latency import bare_server, measure_hits, measure_misses
from benchmarks.on_demand.replicas import counted_between
from benchmarks.on_demand.results import Results, duration, percent, progress
from benchmarks.on_demand.service import Service, watch_service
from benchmarks.on_demand.workload import REPLICAS, Baseline, Request, Workload
from serving.http.pool import Pool
from serving.http.urls import Origin

_FIRST_STAGE = 1000
_UPDATE_SECONDS = 600


@dataclass(frozen=True)
class SalverRun:
    service: Service
    workload: Workload
    files: Origin
    pool: Pool
    results: Results

    async def register(self) -> None:
        models, done, began = self.workload.models, 0, time.monotonic()
        for count in sorted({min(_FIRST_STAGE, len(models)), len(models)}):
            progress(f"Registering {count:,} models")
            ticker = asyncio.create_task(self._tell_progress())
            try:
                await self.service.register(models[done:count], self.files)
                await self.service.wait_for_models(done := count)
            finally:
                ticker.cancel()
            self.results.add(f"{count:,} models are all Ready", Figure(time.monotonic() - began, "s"))
            self._add_memory(f"with {count:,} models")

    async def steady(self, requests: Iterator[Request], overcommit: float) -> Baseline:
        workload, replicas, add = self.workload, self.service.replicas, self.results.add
        progress(f"Warming up with {workload.warm_up:,} requests, then loading Salver for {workload.seconds} s")
        warm_up = await self._send(islice(requests, workload.warm_up))
        before, writes = await replicas.reports(self.pool), self.service.writes
        tally = await self._send(for_seconds(requests, workload.seconds))
        after, writes = await replicas.reports(self.pool), self.service.writes - writes
        self.results.add_outcomes("Steady traffic", warm_up, tally)
        add("Salver: requests/s", Figure(tally.rate, "/s"))
        add("Salver: p50 / p99", f"{duration(tally.percentile(0.5))} / {duration(tally.percentile(0.99))}")

        # The room follows the server's measured memory. The larger reading is the harder one to be judged by.
        room = max(sum(report.room for report in reports.values()) for reports in (before, after))
        total = sum(model.file_bytes for model in workload.models)
        add("The models / the replicas' room", cell(Figure(total / 2**20, "MiB"), Figure(room / 2**20, "MiB")))
        if total < overcommit * room:
            self.results.fault(f"the models total {total / room:.1f} times the room, and not {overcommit:g}")
        counts = counted_between(before, after)
        if not len(tally.times) <= counts.hits + counts.misses <= tally.sent:
            self.results.fault(f"the agents counted {counts.hits} hits and {counts.misses} misses in {tally.sent}")
        rates = counts.hits / tally.sent, workload.lru_hit_rate(room, tally.sent)
        add("Salver: hit rate / one LRU cache's", " / ".join(map(percent, rates)))
        add("Requests passed to a sibling", percent(counts.forwarded / tally.sent))
        add("Loads / evictions", f"{counts.loads:,} / {counts.evictions:,}")
        add("API writes to TrainedModels and ConfigMaps meanwhile", Figure(writes))
        if writes:
            self.results.fault(f"loads and evictions should write nothing, and there were {writes:,} writes")
        self._add_memory("after the traffic")
        return Baseline(room, tally.rate)

    async def one_at_a_time(self) -> None:
        progress("Timing hits and misses, one at a time")
        models, replicas = self.workload.models, self.service.replicas
        draw = random.Random(self.workload.seed)
        hot, cold = draw.sample(models, min(len(models) // 5, 100)), draw.sample(models, min(len(models), 200))
        hits = await measure_hits(replicas, self.pool, hot, self.results)
        with bare_server(self.files) as bare:
            misses = await measure_misses(replicas, self.pool, cold, bare, self.results)
        self.results.add_outcomes("One at a time", hits, misses)

    async def rolling_update(self, requests: Iterator[Request]) -> None:
        progress("Keeping the traffic going through a rolling update")
        replicas = self.service.replicas
        # The last step has pushed the favourites out.
        warm_up = await self._send(islice(requests, self.workload.warm_up))
        old, deadline = replicas.names(), time.monotonic() + _UPDATE_SECONDS

        def is_complete() -> bool:
            return old.isdisjoint(replicas.names()) and len(replicas.serving()) == REPLICAS

        traffic = asyncio.create_task(
            self._send(until_done(requests, lambda: is_complete() or time.monotonic() > deadline))
        )
        await self.service.start_update()
        tally = await traffic
        after = await self._send(for_seconds(requests, min(self.workload.seconds, 5)))
        self.results.add_outcomes("Rolling update", warm_up, tally, after)
        if not is_complete():
            raise Failure(f"the rolling update was not complete after {_UPDATE_SECONDS} s")
        self.results.add("Rolling update: until the old pods are gone", Figure(tally.seconds, "s"))
        self.results.add("Rolling update: requests/s", Figure(tally.rate, "/s"))
        self.results.add("Rolling update: slowest answer", duration(tally.percentile(1)))

    def count_crashes(self) -> None:
        reasons = self.service.crashes.reasons
        self.results.add("Containers killed for memory", Figure([*reasons.values()].count("OOMKilled")))
        for (pod, container, _), reason in reasons.items():
            self.results.fault(f"{container} of {pod} ended: {reason}")

    async def _send(self, requests: Iterator[Request]) -> Tally:
        return await send(requests, self.service.replicas.any_entrance, self.workload.callers)

    async def _tell_progress(self) -> None:
        while True:
            await asyncio.sleep(20)
            progress(f"  {len(self.service.readiness.values):,} applied, {self.service.ready_models:,} Ready")

    def _add_memory(self, when: str) -> None:
        agent = max((memory_mib(replica.agent_pid) for replica in self.service.replicas.serving()), default=0)
        both = cell(Figure(memory_mib(self.service.manager_pid), "MiB"), Figure(agent, "MiB"))
        self.results.add(f"Memory of the manager / the largest agent, {when}", both)


async def measure_salver(
    cluster: LocalCluster, workload: Workload, files: Origin, overcommit: float, results: Results
) -> Baseline:
    async with watch_service(cluster, workload.seed) as service:
        with closing(Pool()) as pool:
            run, requests = SalverRun(service, workload, files, pool, results), workload.requests()
            try:
                await run.register()
                baseline = await run.steady(requests, overcommit)
                await run.one_at_a_time()
                await run.rolling_update(requests)
            finally:
                run.count_crashes()
            return baseline

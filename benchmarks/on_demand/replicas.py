"""The service's pods: where requests enter them, what their agents report, and which containers were killed."""

import random
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec
import psutil

from benchmarks.harness.failure import Failure
from benchmarks.on_demand.mirror import Mirror
from salver.local.ports import LOOPBACK
from serving.access.layout import REPORT_PORT
from serving.http.errors import HttpError
from serving.http.pool import Pool
from serving.http.urls import Origin
from serving.kube.objects import Manifest, is_ready, is_terminating
from serving.trained_model.cache_report import CACHE_PATH, CacheCounts, CacheReport

_ENTRANCE_FLAG = "--entrance-port="


@dataclass(frozen=True)
class Replica:
    agent_pid: int
    entrance: Origin
    """The agent's own port. The pod's address leads to it through the local node, which would be the bottleneck."""
    report_port: Origin

    async def report(self, pool: Pool, model: str = "") -> CacheReport:
        target = f"{CACHE_PATH}?model={model}" if model else CACHE_PATH
        try:
            reply = await pool.request(self.report_port, b"GET", target.encode())
            body = await reply.read()
        except HttpError as error:
            raise Failure(f"an agent gave no report: {error}") from error
        if reply.status != 200:
            raise Failure(f"an agent answered {reply.status} for {target}: {body[:300]!r}")
        return msgspec.json.decode(body, type=CacheReport)


class Crashes:
    """Notes every container that it sees end before its pod does, or for memory, since pods are soon deleted."""

    def __init__(self) -> None:
        self.reasons: dict[tuple[str, str, str], str] = {}

    def read_pod(self, pod: Manifest) -> Replica | None:
        for status in pod["status"].get("containerStatuses", ()):
            for state in ("state", "lastState"):
                ended = status.get(state, {}).get("terminated")
                if ended and (ended.get("reason") == "OOMKilled" or not is_terminating(pod)):
                    self.reasons[pod["metadata"]["name"], status["name"], ended.get("startedAt")] = ended.get("reason")
        return _replica(pod) if is_ready(pod) and not is_terminating(pod) else None


def _replica(pod: Manifest) -> Replica | None:
    for status in pod["status"]["containerStatuses"]:
        if status["name"] == "agent":
            pid = int(status["containerID"].removeprefix("process://"))
            with suppress(psutil.NoSuchProcess):
                for word in psutil.Process(pid).cmdline():
                    if word.startswith(_ENTRANCE_FLAG):
                        entrance = Origin(LOOPBACK, int(word.removeprefix(_ENTRANCE_FLAG)))
                        return Replica(pid, entrance, Origin(pod["status"]["podIP"], REPORT_PORT))
    return None


class Replicas:
    def __init__(self, pods: Mirror[Replica | None], seed: int) -> None:
        self._pods = pods
        self._random = random.Random(seed)

    def names(self) -> set[str]:
        """Of every pod, Ready or not."""
        return set(self._pods.values)

    def serving(self) -> list[Replica]:
        """Those that are Ready and not terminating, as a Service would choose them."""
        return [replica for replica in self._pods.values.values() if replica]

    def any_entrance(self) -> Origin:
        if not (serving := self.serving()):
            raise Failure("no replica is Ready")
        return self._random.choice(serving).entrance

    async def reports(self, pool: Pool, model: str = "") -> dict[Replica, CacheReport]:
        return {replica: await replica.report(pool, model) for replica in self.serving()}


def counted_between(before: dict[Replica, CacheReport], after: dict[Replica, CacheReport]) -> CacheCounts:
    """By all the agents together."""
    if before.keys() != after.keys():
        raise Failure("the Ready replicas changed during a measurement")
    pairs: Sequence[tuple[CacheCounts, CacheCounts]] = [(before[each].counts, after[each].counts) for each in after]
    names = CacheCounts.__struct_fields__
    return CacheCounts(*(sum(getattr(new, name) - getattr(old, name) for old, new in pairs) for name in names))

"""The manager and the agents of multi-model pods: hearing what they hold, and making them look at their list."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from urllib.parse import quote

import msgspec

from serving.http.errors import HttpError
from serving.http.pool import Pool
from serving.http.urls import Origin
from serving.kube.client import Client
from serving.kube.errors import Forbidden, KubeError, NotFound
from serving.kube.objects import Key, is_ready, is_terminating, key_of
from serving.kube.rates import doubling
from serving.kube.shapes import TrimmedPod
from serving.load.pods import annotate, is_running, timestamp
from serving.render.service import AGENT_PORT
from serving.trained_model.agent_report import LONGEST_WAIT, REPORT_PATH, AgentReport
from serving.trained_model.findings import NoReport, Replica

log = logging.getLogger(__name__)

MODELS_CHANGED = "salver.dev/models-changed"

# KServe's agent takes this for a network probe, so it neither logs the question nor passes it to the model server.
_HEADERS = ((b"k-network-probe", b"probe"), (b"k-network-hash", b"salver"))
_LARGEST_REPORT = 32 * 2**20
_ANSWER_SECONDS = 5.0
_PAUSE_SECONDS, _PAUSE_SECONDS_A_MODEL = 0.2, 0.0002
# An agent that restarts is back within seconds, which is not worth two status writes for each of its models.
_TRUSTED_SECONDS = 20.0
_FIRST_REPEAT_SECONDS = 0.6
_MOST_REFRESHES = 6

_UNREACHABLE = NoReport(
    "AgentUnreachable",
    f"does not answer on port {AGENT_PORT}; if a NetworkPolicy or a mesh guards it, admit Salver's manager",
)
_NO_REPORTS = NoReport("AgentDoesNotReport", "has an agent that does not report on models; Salver's agent image does")


@dataclass
class _AgentWatch:
    pod: TrimmedPod
    answer: AgentReport | NoReport | None = None
    task: asyncio.Task[None] | None = None
    refreshes: int = 0
    next_refresh: float = 0.0
    refreshed_for: str = ""


class Agents:
    """Keeps one question open with each pod. An agent answers it when it has news, so an idle pod costs little."""

    def __init__(self, client: Client, on_report: Callable[[Key], None]) -> None:
        self._client = client
        self._on_report = on_report
        self._pool = Pool(connect_timeout=2)
        self._watches: dict[Key, dict[str, _AgentWatch]] = {}
        self._was_forbidden = False

    def follow(self, service: Key, pods: Sequence[TrimmedPod]) -> None:
        """Listen to those of the pods that are running, and to no others of this service."""
        earlier = self._watches.pop(service, {})
        for pod in (each for each in pods if is_running(each) and not is_terminating(each)):
            watch = earlier.pop(pod["metadata"]["uid"], None) or _AgentWatch(pod)
            # A failure from before the pod was ready says nothing about now.
            if watch.task is None or (isinstance(watch.answer, NoReport) and is_ready(pod) != is_ready(watch.pod)):
                if watch.task:
                    watch.task.cancel()
                watch.answer, watch.task = None, asyncio.create_task(self._poll(service, watch))
            watch.pod = pod
            self._watches.setdefault(service, {})[pod["metadata"]["uid"]] = watch
        for watch in earlier.values():
            if watch.task:
                watch.task.cancel()

    def replicas(self, service: Key) -> list[Replica] | None:
        """What each pod last said. None while one has yet to answer or fail, which takes a few seconds at most."""
        watches = self._watches.get(service, {}).values()
        known = [
            Replica(watch.pod["metadata"]["name"], is_ready(watch.pod), watch.answer)
            for watch in watches
            if watch.answer
        ]
        return sorted(known, key=lambda replica: replica.pod) if len(known) == len(watches) else None

    async def refresh_mounts(self, service: Key, digest: str, *, just_written: bool) -> float | None:
        """Annotate the pods that have not seen the list of this digest. Returns the seconds until the next check.

        The kubelet may hear of the pod before it hears of the ConfigMap, so that is repeated until the agent confirms.
        """
        now = time.monotonic()
        behind = [watch for watch in self._watches.get(service, {}).values() if _is_behind(watch, digest, just_written)]
        due = [watch for watch in behind if watch.refreshed_for != digest or watch.next_refresh <= now]
        for watch in due:
            watch.refreshes = watch.refreshes + 1 if watch.refreshed_for == digest else 1
            watch.refreshed_for = digest
            watch.next_refresh = now + doubling(watch.refreshes - 1, _FIRST_REPEAT_SECONDS, 30)
        await asyncio.gather(*(self._annotate(watch.pod) for watch in due))
        return min((watch.next_refresh - now for watch in behind), default=None)

    async def _annotate(self, pod: TrimmedPod) -> None:
        try:
            await annotate(self._client, pod, MODELS_CHANGED, timestamp())
        except NotFound:
            pass
        except KubeError as error:
            if not self._was_forbidden:
                log.warning("Model changes may take a minute to reach pod %s: %s", key_of(pod), error)
            self._was_forbidden = isinstance(error, Forbidden)

    async def _poll(self, service: Key, watch: _AgentWatch) -> None:
        origin = Origin(watch.pod["status"]["podIP"], AGENT_PORT)
        failures, failing_since = 0, 0.0
        while True:
            answer = await self._ask(origin, watch.answer.revision if isinstance(watch.answer, AgentReport) else "")
            if isinstance(answer, AgentReport):
                failures, pause = 0, _PAUSE_SECONDS + _PAUSE_SECONDS_A_MODEL * len(answer.models)
            else:
                failing_since = failing_since if failures else time.monotonic()
                failures, pause = failures + 1, doubling(failures, _PAUSE_SECONDS, 5 if answer is _UNREACHABLE else 60)
                if isinstance(watch.answer, AgentReport) and time.monotonic() - failing_since < _TRUSTED_SECONDS:
                    answer, pause = watch.answer, min(pause, 1)
            if answer != watch.answer:
                watch.answer = answer
                self._on_report(service)
            await asyncio.sleep(pause)

    async def _ask(self, origin: Origin, after: str) -> AgentReport | NoReport:
        target = f"{REPORT_PATH}?after={quote(after[:64], safe='')}".encode()
        try:
            async with asyncio.timeout(_ANSWER_SECONDS + (LONGEST_WAIT if after else 0)):
                with closing(await self._pool.request(origin, b"GET", target, _HEADERS)) as reply:
                    body = await reply.read(_LARGEST_REPORT)
            if reply.status not in (200, 404):
                return _UNREACHABLE
            return msgspec.json.decode(body, type=AgentReport)
        except (HttpError, TimeoutError):
            return _UNREACHABLE
        except (ValueError, RecursionError):
            return _NO_REPORTS


def _is_behind(watch: _AgentWatch, digest: str, just_written: bool) -> bool:
    refreshes = watch.refreshes if watch.refreshed_for == digest else 0
    if isinstance(watch.answer, AgentReport):
        return watch.answer.list_digest != digest and refreshes < _MOST_REFRESHES
    # This agent will not confirm, so it is annotated twice after a write.
    return refreshes == 1 or (just_written and not refreshes)

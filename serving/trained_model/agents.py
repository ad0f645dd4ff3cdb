"""The manager's line to the agents of multi-model pods: hearing what they hold, and making them look at their list."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import quote

import msgspec

from serving.http.errors import HttpError
from serving.http.pool import Pool
from serving.http.urls import Origin
from serving.kube.client import Client
from serving.kube.errors import Forbidden, KubeError, NotFound
from serving.kube.kinds import POD
from serving.kube.objects import Key, Manifest, is_ready, key_of
from serving.kube.rates import doubling
from serving.render.service import AGENT_PORT
from serving.trained_model.agent_report import LONGEST_WAIT, REPORT_PATH, Report
from serving.trained_model.status import Replica, Silence

log = logging.getLogger(__name__)

NUDGE_ANNOTATION = "salver.dev/models-changed"

# KServe's agent takes this for a network probe, so it neither logs the question nor passes it to the model server.
_HEADERS = ((b"k-network-probe", b"probe"), (b"k-network-hash", b"salver"))
_LARGEST_REPORT = 8 * 2**20
_ANSWER_SECONDS = 5.0
_PAUSE_SECONDS = 0.2
# An agent that restarts is back within seconds, which is not worth two status writes for each of its models.
_TRUSTED_SECONDS = 20.0
_FIRST_RENUDGE_SECONDS = 0.6
_MOST_NUDGES = 6

_UNREACHABLE = Silence(
    "AgentUnreachable",
    f"does not answer on port {AGENT_PORT}; if a NetworkPolicy or a mesh guards it, admit Salver's manager",
)
_NO_REPORTS = Silence("AgentDoesNotReport", "has an agent that does not report on models; Salver's agent image does")


@dataclass
class _Line:
    pod: Manifest
    answer: Report | Silence | None = None
    task: asyncio.Task[None] | None = None
    nudges: int = 0
    next_nudge: float = 0.0
    nudged_for: str = ""


class Agents:
    """Keeps one question open with each pod. An agent answers it when it has news, so an idle pod costs little."""

    def __init__(self, client: Client, on_news: Callable[[Key], None]) -> None:
        self._client = client
        self._on_news = on_news
        self._pool = Pool(connect_timeout=2)
        self._lines: dict[Key, dict[str, _Line]] = {}
        self._may_nudge = True

    def follow(self, service: Key, pods: Sequence[Manifest]) -> None:
        """Listen to those of the pods that are running, and to no others of this service."""
        earlier = self._lines.pop(service, {})
        for pod in filter(_is_running, pods):
            line = earlier.pop(pod["metadata"]["uid"], None) or _Line(pod)
            # A silence from before the pod was ready says nothing about now.
            if line.task is None or (isinstance(line.answer, Silence) and is_ready(pod) != is_ready(line.pod)):
                if line.task:
                    line.task.cancel()
                line.answer, line.task = None, asyncio.create_task(self._listen(service, line))
            line.pod = pod
            self._lines.setdefault(service, {})[pod["metadata"]["uid"]] = line
        for line in earlier.values():
            if line.task:
                line.task.cancel()

    def replicas(self, service: Key) -> list[Replica] | None:
        """What each pod last said. None while one has yet to answer or fail, which takes a few seconds at most."""
        lines = self._lines.get(service, {}).values()
        known = [
            Replica(line.pod["metadata"]["name"], is_ready(line.pod), line.answer) for line in lines if line.answer
        ]
        return sorted(known, key=lambda replica: replica.pod) if len(known) == len(lines) else None

    async def nudge(self, service: Key, digest: str, *, just_written: bool) -> float | None:
        """Annotate the pods that have not seen the list of this digest. Returns the seconds until the next check.

        The kubelet refreshes a ConfigMap volume about once a minute, or at once when its pod changes. It may hear of
        the pod before it hears of the ConfigMap, so the nudge is repeated until the agent confirms.
        """
        now = time.monotonic()
        behind = [line for line in self._lines.get(service, {}).values() if _is_behind(line, digest, just_written)]
        due = [line for line in behind if line.nudged_for != digest or line.next_nudge <= now]
        for line in due:
            line.nudges = line.nudges + 1 if line.nudged_for == digest else 1
            line.nudged_for, line.next_nudge = digest, now + doubling(line.nudges - 1, _FIRST_RENUDGE_SECONDS, 30)
        await asyncio.gather(*(self._annotate(line.pod) for line in due))
        return min((line.next_nudge - now for line in behind), default=None)

    async def _annotate(self, pod: Manifest) -> None:
        stamp = datetime.now(UTC).isoformat(timespec="milliseconds")
        try:
            await self._client.patch(POD, key_of(pod), {"metadata": {"annotations": {NUDGE_ANNOTATION: stamp}}})
        except NotFound:
            pass
        except KubeError as error:
            if self._may_nudge:
                log.warning("Model changes may take a minute to reach pod %s: %s", key_of(pod), error)
            self._may_nudge = not isinstance(error, Forbidden)

    async def _listen(self, service: Key, line: _Line) -> None:
        origin = Origin(line.pod["status"]["podIP"], AGENT_PORT)
        failures, failing_since = 0, 0.0
        while True:
            answer = await self._ask(origin, line.answer.revision if isinstance(line.answer, Report) else "")
            if isinstance(answer, Report):
                failures, pause = 0, _PAUSE_SECONDS
            else:
                failing_since = failing_since if failures else time.monotonic()
                failures, pause = failures + 1, doubling(failures, _PAUSE_SECONDS, 5 if answer is _UNREACHABLE else 60)
                if isinstance(line.answer, Report) and time.monotonic() - failing_since < _TRUSTED_SECONDS:
                    answer, pause = line.answer, min(pause, 1)
            if answer != line.answer:
                line.answer = answer
                self._on_news(service)
            await asyncio.sleep(pause)

    async def _ask(self, origin: Origin, after: str) -> Report | Silence:
        target = f"{REPORT_PATH}?after={quote(after[:64], safe='')}".encode()
        try:
            async with asyncio.timeout(_ANSWER_SECONDS + (LONGEST_WAIT if after else 0)):
                reply = await self._pool.request(origin, b"GET", target, _HEADERS)
                try:
                    body = await reply.read(_LARGEST_REPORT)
                finally:
                    reply.close()
            if reply.status not in (200, 404):
                return _UNREACHABLE
            return msgspec.json.decode(body, type=Report)
        except (HttpError, TimeoutError):
            return _UNREACHABLE
        except (ValueError, RecursionError):
            return _NO_REPORTS


def _is_behind(line: _Line, digest: str, just_written: bool) -> bool:
    nudges = line.nudges if line.nudged_for == digest else 0
    if isinstance(line.answer, Report):
        return line.answer.list_digest != digest and nudges < _MOST_NUDGES
    # This agent will not confirm, so it is nudged twice after a write.
    return nudges == 1 or (just_written and not nudges)


def _is_running(pod: Manifest) -> bool:
    status = pod.get("status") or {}
    return status.get("phase") == "Running" and "podIP" in status and "deletionTimestamp" not in pod["metadata"]

"""Waiting until resources answer through the gateway, or until it is clear that one never will."""

import asyncio
import json
import time
from collections.abc import Callable, Sequence

from salver.errors import UserError
from salver.local.home import Home
from salver.local.lifecycle import require_alive
from salver.local.node.launch import progress_files
from salver.local.progress import Progress, State, activators_ready, progress_of
from salver.local.resources import list_all, title_of
from serving.api.status import ServingObject
from serving.integrations.virtual_services import VIRTUAL_SERVICE
from serving.kube.client import Client
from serving.kube.errors import Unreachable
from serving.kube.kinds import DEPLOYMENT, POD
from serving.storage.progress import DownloadProgress, read_progress
from serving.wording import in_megabytes, printable

# A failure counts once it has lasted. One that was there before the apply gets longer, since the apply may be its cure.
_NEW_FAILURE_SECONDS = 1
_OLD_FAILURE_SECONDS = 8
_IDLE_SECONDS = 30


class NotReady(UserError):
    def __init__(self, resource: ServingObject, cause: str) -> None:
        super().__init__(f"{title_of(resource)} is not Ready: {cause}")
        self.resource = resource


async def wait_until_ready(
    client: Client, home: Home, resources: Sequence[ServingObject], timeout: float, on_progress: Callable[[str], object]
) -> list[ServingObject]:
    """Returns the resources as they are in the end, less any that were deleted meanwhile."""
    uids = {resource["metadata"]["uid"] for resource in resources}
    began = time.monotonic()
    timer = _FailureTimer(began)
    while True:
        require_alive(home)
        asked = time.monotonic()
        try:
            # Parents first: what is read after them is at least as new as what their status was made from.
            current = [resource for resource in await list_all(client) if resource["metadata"]["uid"] in uids]
            deployments, pods = await client.list(DEPLOYMENT), await client.list(POD)
            pending = [
                (each, now) for each in current if (now := progress_of(each, deployments, pods)).state != State.DONE
            ]
            if not pending and activators_ready(deployments, pods) and await is_routed(client, home):
                return current
        except Unreachable:
            pending = []
        if pending:
            timer.check(pending, time.monotonic())
            resource, progress = _most_telling(pending, home)
            others = f" (and {len(pending) - 1} more)" if len(pending) > 1 else ""
            # A failed container's message may be many lines of its log. The error has them all.
            step = printable(progress.message.partition("\n")[0]) or "Waiting."
            on_progress(f"{title_of(resource)}{others}: {step}")
            if asked - began > timeout:
                raise NotReady(resource, f"{progress.message} Gave up after {timeout:g} s; --timeout waits longer.")
        elif asked - began > timeout:
            raise UserError(f"the cluster did not settle within {timeout:g} s. Logs are in {home.logs}.")
        # Looking more often would take the processor from the pods that are starting.
        await asyncio.sleep(min(max(0.25, 9 * (time.monotonic() - asked)), 1))


def _most_telling(pending: Sequence[tuple[ServingObject, Progress]], home: Home) -> tuple[ServingObject, Progress]:
    for resource, progress in pending:
        files = (file for pod in progress.pods for file in progress_files(home.pods / pod["metadata"]["uid"]))
        if download := next(filter(None, map(read_progress, files)), None):
            return resource, progress._replace(message=_in_words(download))
    return min(pending, key=lambda each: each[1].state != State.WORKING)


def _in_words(download: DownloadProgress) -> str:
    source, size, total, is_from_cache = download
    activity = f"Copying {source} from the cache" if is_from_cache else f"Downloading {source}"
    share = f" of {in_megabytes(total)} ({100 * size // total}%)" if total else ""
    return f"{activity}: {in_megabytes(size)}{share}."


async def is_routed(client: Client, home: Home) -> bool:
    """Whether the gateway has loaded every VirtualService as it now is."""
    routes = await client.list(VIRTUAL_SERVICE)
    loaded = json.loads(home.routed.read_bytes())
    return all(loaded.get(route["metadata"]["uid"], 0) >= route["metadata"]["generation"] for route in routes)


class _FailureTimer:
    def __init__(self, began: float) -> None:
        self._last_work = began
        self._deadlines: dict[str, float] = {}
        self._first_look = True

    def check(self, pending: Sequence[tuple[ServingObject, Progress]], now: float) -> None:
        """Raise NotReady if waiting has become pointless."""
        allowed = _OLD_FAILURE_SECONDS if self._first_look else _NEW_FAILURE_SECONDS
        self._first_look = False
        failed = {
            resource["metadata"]["uid"]: (resource, each) for resource, each in pending if each.state == State.FAILED
        }
        self._deadlines = {
            uid: self._deadlines.get(uid, now + (_OLD_FAILURE_SECONDS if each.may_be_cured else allowed))
            for uid, (_, each) in failed.items()
        }
        for uid, (resource, progress) in failed.items():
            if now >= self._deadlines[uid]:
                raise NotReady(resource, progress.message)

        if any(progress.state != State.IDLE for _, progress in pending):
            self._last_work = now
        elif now - self._last_work > _IDLE_SECONDS:
            resource, progress = pending[0]
            raise NotReady(resource, progress.message or f"nothing has happened for {_IDLE_SECONDS} s.")

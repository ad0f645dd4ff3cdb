"""A full disk, which programs and the kubelet each report in words of their own."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import TypeVar

from serving.kube.objects import is_ready, is_terminating
from serving.kube.shapes import PodState

AnyPod = TypeVar("AnyPod", bound=PodState)

DISK_FULL = re.compile(
    r"no space left|ENOSPC|disk quota exceeded|not enough (free )?disk space|disk-?pressure"
    r"|low on resource: (ephemeral-storage|inodes)|ephemeral (local )?storage (usage|limit)|usage of emptydir volume",
    re.IGNORECASE,
)

_REPLACED_WITHIN = timedelta(minutes=5)


def evicted_for_disk(pods: Sequence[AnyPod]) -> AnyPod | None:
    """Among the pods of one template, the one that a full disk ended, while none that replaced it is Ready.

    Each replacement downloads the model again and looks healthy until it is evicted too. An evicted pod stays listed
    for days, so it counts only for the pod that was made in its place.
    """
    failed = [pod for pod in pods if _has_failed(pod)]
    live = [pod for pod in pods if not (_has_failed(pod) or is_terminating(pod))]
    if not failed or not live or any(map(is_ready, live)):
        return None
    last = max(failed, key=_ended)
    is_for_disk = last["status"].get("reason") == "Evicted" and DISK_FULL.search(last["status"].get("message", ""))
    return last if is_for_disk and any(abs(_created(pod) - _ended(last)) <= _REPLACED_WITHIN for pod in live) else None


def _has_failed(pod: PodState) -> bool:
    return (pod.get("status") or {}).get("phase") == "Failed"


def _created(pod: PodState) -> datetime:
    return datetime.fromisoformat(pod["metadata"].get("creationTimestamp") or "1970-01-01T00:00:00Z")


def _ended(pod: PodState) -> datetime:
    times = (condition.get("lastTransitionTime") for condition in pod["status"].get("conditions", ()))
    return max([_created(pod), *(datetime.fromisoformat(time) for time in times if time)])

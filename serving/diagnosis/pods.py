"""What keeps a pod from being Ready, read from its status."""

from collections.abc import Iterable
from dataclasses import dataclass

from serving.kube.objects import Manifest, condition_of, is_ready, key_of

CRASHED = "ModelLoadFailed"
OUT_OF_MEMORY = "OutOfMemory"
CANNOT_START = "ContainerCannotStart"
DOWNLOADING = "DownloadingModel"
FATAL = (CRASHED, OUT_OF_MEMORY, CANNOT_START)

_INITIALIZER = "storage-initializer"
_ORDINARY_WAITS = ("ContainerCreating", "PodInitializing", "CrashLoopBackOff", None)
_LONGEST_MESSAGE = 1500


@dataclass(frozen=True)
class Diagnosis:
    reason: str
    message: str
    exit_code: int | None = None

    @property
    def fatal(self) -> bool:
        """Waiting will not help."""
        return self.reason in FATAL


def is_live(pod: Manifest) -> bool:
    """A pod that is going, or was evicted, has a replacement that speaks for it."""
    return not pod["metadata"].get("deletionTimestamp") and (pod.get("status") or {}).get("phase") != "Failed"


def diagnose_pods(pods: Iterable[Manifest]) -> Diagnosis | None:
    """The most telling diagnosis of pods made from one template; none if any is Ready, which clears the template."""
    ordered = sorted(pods, key=lambda pod: (pod["metadata"].get("creationTimestamp", ""), key_of(pod)), reverse=True)
    if any(map(is_ready, ordered)):
        return None
    return max(map(diagnose_pod, ordered), key=lambda diagnosis: diagnosis.fatal, default=None)


def diagnose_pod(pod: Manifest) -> Diagnosis:
    name, status = key_of(pod).name, pod.get("status") or {}
    scheduled = condition_of(pod, "PodScheduled") or {}
    if scheduled.get("status") == "False":
        reason = scheduled.get("reason") or "Unschedulable"
        return Diagnosis(reason, f"Pod {name} is not scheduled: {scheduled.get('message') or reason}")

    containers = [*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ())]
    for container in containers:
        if diagnosis := _failure(name, container):
            return diagnosis
    if any(each["name"] == _INITIALIZER and "running" in (each.get("state") or {}) for each in containers):
        return Diagnosis(DOWNLOADING, f"Pod {name} is downloading the model.")
    return Diagnosis("Starting", f"Pod {name} is starting, and has not passed its readiness probe yet.")


def _failure(pod: str, container: Manifest) -> Diagnosis | None:
    state = container.get("state") or {}
    subject = f"Container {container['name']} of pod {pod}"
    waiting = state.get("waiting") or {}
    if waiting.get("reason") not in _ORDINARY_WAITS:
        return Diagnosis(CANNOT_START, f"{subject} cannot start ({waiting['reason']}): {waiting.get('message', '')}")
    if container.get("ready"):
        return None

    # The last exit counts while the container tries again, or the verdict would flap with each attempt.
    ended = state.get("terminated") or (container.get("lastState") or {}).get("terminated") or {}
    code = ended.get("exitCode")
    if ended.get("reason") == "OOMKilled":
        return Diagnosis(OUT_OF_MEMORY, f"{subject} ran out of memory. Raise its resources.limits.memory.", code)
    if code:
        said = (ended.get("message") or "").strip()[-_LONGEST_MESSAGE:]
        advice = f"See: kubectl logs {pod} -c {container['name']} --previous"
        return Diagnosis(CRASHED, f"{subject} exited with code {code}: {said or advice}", code)
    if waiting.get("reason") == "CrashLoopBackOff":
        return Diagnosis(CRASHED, f"{subject} keeps exiting. See: kubectl logs {pod} -c {container['name']} --previous")
    return None

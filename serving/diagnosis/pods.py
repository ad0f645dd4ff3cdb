"""What keeps a pod from being Ready, read from its status."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from serving.api.conditions import Condition
from serving.api.containers import INITIALIZER_CONTAINER
from serving.diagnosis.containers import ObservedContainer, observed_containers
from serving.diagnosis.crash import Crash, find_crash
from serving.diagnosis.disk import DISK_FULL, evicted_for_disk
from serving.kube.objects import is_ready, is_terminating, key_of
from serving.kube.shapes import PodState, StateDetail
from serving.redaction import redact_log

CRASHED = "ModelLoadFailed"
OUT_OF_MEMORY = "OutOfMemory"
CANNOT_START = "ContainerCannotStart"
DOWNLOADING = "DownloadingModel"
STARTING = "Starting"
FATAL = (CRASHED, OUT_OF_MEMORY, CANNOT_START)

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


def is_live(pod: PodState) -> bool:
    """A pod that is going, or was evicted, has a replacement that speaks for it."""
    return not is_terminating(pod) and (pod.get("status") or {}).get("phase") != "Failed"


def has_ended(pod: PodState) -> bool:
    """It runs nothing and holds no room, though its object may stay for days."""
    return (pod.get("status") or {}).get("phase") in ("Succeeded", "Failed")


def diagnose_pods(pods: Iterable[PodState]) -> Diagnosis | None:
    """The most telling diagnosis of pods made from one template; none if any is Ready, which clears the template."""
    pods = list(pods)
    live = [pod for pod in pods if is_live(pod)]
    if not live or any(map(is_ready, live)):
        return None
    live.sort(key=lambda pod: (pod["metadata"].get("creationTimestamp", ""), key_of(pod)), reverse=True)
    diagnosis = max(map(diagnose_pod, live), key=lambda diagnosis: diagnosis.fatal)
    if evicted := evicted_for_disk(pods):
        eviction = f"Pod {key_of(evicted).name} ran out of disk space and was evicted: {evicted['status']['message']}"
        return replace(diagnosis, message=f"{diagnosis.message} {eviction.strip()}")
    return diagnosis


def diagnose_pod(pod: PodState, kubectl: str = "kubectl") -> Diagnosis:
    """Of a pod that is not Ready. `kubectl` starts any command that the message suggests."""
    name, containers = key_of(pod).name, observed_containers(pod)
    if refusal := unscheduled(pod):
        return Diagnosis(refusal.reason, f"Pod {name} is not scheduled: {refusal.message or refusal.reason}")
    for container in containers:
        if diagnosis := _failure(name, container, f"See: {kubectl} logs {name} -c {container.name} --previous"):
            return diagnosis
    if any(each.name == INITIALIZER_CONTAINER and each.is_running for each in containers):
        return Diagnosis(DOWNLOADING, f"Pod {name} is downloading the model.")
    return Diagnosis(STARTING, f"Pod {name} is starting, and has not passed its {pending_probe(containers)} yet.")


def exit_cause(container: ObservedContainer) -> str:
    """Its termination message. Where the kubelet has put the end of the log there, only the line that matters."""
    said = container.last_exit.get("message", "").strip()
    if crash := crash_in(said, container) if "\n" in said else None:
        return redact_log(crash.cause)
    return container.fault or redact_log(said)


def crash_in(log: str, container: ObservedContainer) -> Crash | None:
    return None if container.was_killed else find_crash(log, by_signal=bool(container.fault))


def pending_probe(containers: Iterable[ObservedContainer]) -> str:
    return "startup probe" if any(each.awaits_startup_probe for each in containers) else "readiness probe"


def unscheduled(pod: PodState) -> Condition | None:
    """The scheduler's word, if it has looked at the pod and not placed it."""
    scheduled = Condition.of(pod, "PodScheduled")
    return replace(scheduled, reason=scheduled.reason or "Unschedulable") if scheduled.status == "False" else None


def setup_failure(pod: PodState) -> str:
    """What keeps the node from creating the first container, such as a volume that cannot be mounted."""
    first = next((each.waiting for each in observed_containers(pod)), StateDetail())
    return first.get("message", "") if first.get("reason") == "ContainerCreating" else ""


def _failure(pod: str, container: ObservedContainer, advice: str) -> Diagnosis | None:
    subject, waiting = f"Container {container.name} of pod {pod}", container.waiting
    if waiting.get("reason") not in _ORDINARY_WAITS:
        return Diagnosis(CANNOT_START, f"{subject} cannot start ({waiting['reason']}): {waiting.get('message', '')}")
    if container.status.get("ready"):
        return None
    code = container.last_exit.get("exitCode")
    if container.ran_out_of_memory:
        return Diagnosis(OUT_OF_MEMORY, f"{subject} ran out of memory. Raise its resources.limits.memory.", code)
    if code:
        said = exit_cause(container)[-_LONGEST_MESSAGE:]
        exited = "ran out of disk space and exited" if DISK_FULL.search(said) else "exited"
        return Diagnosis(CRASHED, f"{subject} {exited} with code {code}: {said or advice}", code)
    return Diagnosis(CRASHED, f"{subject} keeps exiting. {advice}") if container.is_crash_looping else None

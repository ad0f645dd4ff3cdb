"""A container's state, read from its status."""

from dataclasses import dataclass

from serving.kube.shapes import ContainerStatus, PodState, StateDetail

# By exit code, which is 128 and the signal's number on Linux.
_FAULTS = {
    132: "an illegal instruction (SIGILL)",
    134: "an abort (SIGABRT)",
    135: "a bus error (SIGBUS)",
    136: "an arithmetic fault (SIGFPE)",
    139: "a segmentation fault (SIGSEGV)",
}


@dataclass(frozen=True)
class ObservedContainer:
    name: str
    status: ContainerStatus

    @property
    def waiting(self) -> StateDetail:
        return self.status.get("state", {}).get("waiting", {})

    @property
    def is_running(self) -> bool:
        return "running" in self.status.get("state", {})

    @property
    def last_exit(self) -> StateDetail:
        """It counts while the container tries again, or a verdict would depend on the moment of asking."""
        now, before = self.status.get("state", {}), self.status.get("lastState", {})
        return now.get("terminated") or before.get("terminated", {})

    @property
    def has_started(self) -> bool:
        return self.is_running or bool(self.last_exit)

    @property
    def awaits_startup_probe(self) -> bool:
        return self.is_running and self.status.get("started") is False

    @property
    def is_crash_looping(self) -> bool:
        return self.waiting.get("reason") == "CrashLoopBackOff"

    @property
    def was_killed(self) -> bool:
        """By SIGKILL or SIGTERM, so nothing that it logged is the cause."""
        return self.last_exit.get("exitCode") in (137, 143)

    @property
    def fault(self) -> str:
        """The signal by which native code crashed, in words. Empty if it ended in another way."""
        return _FAULTS.get(self.last_exit.get("exitCode") or 0, "")

    @property
    def ran_out_of_memory(self) -> bool:
        return self.last_exit.get("reason") == "OOMKilled"


def observed_containers(pod: PodState) -> list[ObservedContainer]:
    """In the order in which they start."""
    status = pod.get("status", {})
    statuses = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    return [ObservedContainer(each["name"], each) for each in statuses]

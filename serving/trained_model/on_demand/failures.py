"""The versions that would not load in this pod, and when each is tried again."""

import logging
from dataclasses import dataclass
from time import monotonic

from serving.http.errors import Unavailable
from serving.trained_model.agent_report import State
from serving.trained_model.model_list import Entry, ListedModel
from serving.trained_model.puller.failure import Failure, retry_seconds

log = logging.getLogger(__name__)

_LONGEST_FOR_A_REQUEST = 5.0


@dataclass(frozen=True, slots=True)
class Failed:
    state: State
    message: str
    at: float
    earlier_failures: int

    def is_due(self, *, for_a_request: bool = False) -> bool:
        """A request brings the next try forward, so that a store's outage is over when it is over."""
        pause = retry_seconds(self.earlier_failures)
        return monotonic() - self.at >= (min(pause, _LONGEST_FOR_A_REQUEST) if for_a_request else pause)


def cannot_load(name: str) -> Unavailable:
    """The cause stays out of a caller's answer, since it may name a bucket."""
    return Unavailable(f"model {name} cannot be loaded; the status of its TrainedModel says why")


class Failures:
    def __init__(self) -> None:
        self._failed: dict[tuple[str, ListedModel], Failed] = {}

    def of(self, name: str, version: ListedModel) -> Failed | None:
        return self._failed.get((name, version))

    def names(self) -> set[str]:
        return {name for name, _ in self._failed}

    def note(self, name: str, version: ListedModel, failure: Failure) -> None:
        earlier = last.earlier_failures + 1 if (last := self.of(name, version)) else 0
        self._failed[name, version] = Failed(failure.state, str(failure), monotonic(), earlier)
        if failure.state is not State.CRASHED_SERVER:
            log.warning("Model %s: %s; trying again in %.0f s", name, failure, retry_seconds(earlier))

    def clear(self, name: str, version: ListedModel) -> bool:
        return self._failed.pop((name, version), None) is not None

    def forget_unlisted(self, entries: dict[str, Entry]) -> None:
        for name, version in list(self._failed):
            if name not in entries or version not in (entries[name].model_spec, entries[name].previous):
                del self._failed[name, version]

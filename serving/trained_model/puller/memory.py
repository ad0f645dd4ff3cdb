"""The server's memory as its agent knows it: measured if the server tells, and otherwise added up."""

from typing import NamedTuple

from serving.trained_model.agent_report import State
from serving.trained_model.model_list import ListedModel
from serving.trained_model.puller.failure import Failure

MIB = 2**20

_LEAST_MARGIN, _MOST_MARGIN = 32 * MIB, 512 * MIB
_SILENT_SERVER = 384 * MIB
_MOST_LIBRARIES = 256 * MIB


class Need(NamedTuple):
    """What is known of a model before it loads."""

    declared: int
    files: int = 0
    measured: int = 0

    @classmethod
    def of(cls, version: ListedModel, files: int = 0, measured: int = 0) -> "Need":
        return cls(version.declared, files, measured)

    @property
    def size(self) -> int:
        return max(self.declared, self.measured or self.files)

    @property
    def peak(self) -> int:
        """A library may hold all that it has read beside what it builds from it."""
        return self.size + min(self.files, self.size)


class Memory:
    """A `limit` of zero is none. Models may fill it up to the `ceiling`, and the rest is for requests and for loads."""

    def __init__(self, limit: int) -> None:
        self.is_limited = limit > 0
        self.limit = limit or 2**62
        self.ceiling = self.limit - min(max(self.limit // 10, _LEAST_MARGIN), _MOST_MARGIN)
        self.measured: int | None = None
        self.assumed_own: int | None = None
        """The user's word on a server that does not tell."""
        self.reserved = 0
        """For loads under way."""
        self._own: int | None = None
        self._least = 0
        self._has_libraries = False
        self._needs: dict[str, Need] = {}
        self._declared = self._estimated = 0

    def __len__(self) -> int:
        return len(self._needs)

    def __contains__(self, name: str) -> bool:
        return name in self._needs

    @property
    def own(self) -> int:
        """What the server takes without a model."""
        if self._own is not None:
            return self._own
        return min(_SILENT_SERVER, self.limit // 2) if self.assumed_own is None else self.assumed_own

    @property
    def used(self) -> int:
        return self.own + self._estimated if self.measured is None else self.measured

    @property
    def room(self) -> int:
        return max(self.ceiling - self.own, 0)

    @property
    def most_room(self) -> int:
        """A larger model would fit at no time. `room` may be too low, if the first model took more than it declares."""
        return max(self.ceiling - self._least, 0) if self._least else self.room

    def fits(self, need: Need, *, freed: int = 0) -> bool:
        """`freed` is what has gone, or is about to. A server may keep that for its next model, so it still shows."""
        taken = self.used + self.reserved
        return taken + need.size - freed <= self.ceiling and taken + need.peak <= (self.limit + self.ceiling) // 2

    def fits_as_declared(self, need: Need, *, freed: int = 0) -> bool:
        return self._declared + self.reserved + need.declared - freed <= self.room

    def note(self, measured: int | None) -> None:
        self.measured = measured
        if measured is not None:
            self._own = measured if self._own is None else min(self._own, measured)
            self._least = min(self._least or measured, measured)

    def note_empty(self) -> None:
        """All that the server has now is its own, such as libraries that models have brought."""
        if self.measured is not None:
            self._own = self._least = self.measured

    def add(self, name: str, need: Need, growth: int) -> int:
        """Count a model that has loaded. Returns the part of the server's growth that is known to be the model's."""
        self.remove(name)
        self._needs[name] = need
        self._declared += need.declared
        self._estimated += need.size
        if self._has_libraries or self._own is None or self.measured is None:
            return growth
        self._has_libraries = True  # The first model brings its library.
        self._own += min(max(self.measured - self._own - self._estimated, 0), _MOST_LIBRARIES)
        return 0

    def remove(self, name: str) -> int:
        """Returns the bytes that it counted for."""
        need = self._needs.pop(name, Need(0))
        self._declared -= need.declared
        self._estimated -= need.size
        return need.size

    def size_of(self, name: str) -> int:
        return self._needs.get(name, Need(0)).size

    def restart(self) -> None:
        self.measured, self._own, self._least, self._has_libraries = None, None, 0, False

    def too_large(self, need: Need, beside: str = "") -> Failure:
        cause = f"its {in_mib(need.size)} is more than the server leaves of its limit of {in_mib(self.limit)}"
        return Failure(State.NO_ROOM, cause + beside)

    def no_room(self, need: Need) -> Failure:
        """Its words do not follow the server's use, or each retry would rewrite the model's status."""
        if self.measured is None:
            basis = f"The server does not report its memory, so {in_mib(self.own)} is allowed for it"
        else:
            basis = "The server's own memory and its other models are measured"
        return Failure(
            State.NO_ROOM,
            f"held back, since its {in_mib(need.size)} would take the server too near its limit of "
            f"{in_mib(self.limit)}. {basis}",
        )


def in_mib(size: int) -> str:
    return f"{-(-size // MIB)}Mi"

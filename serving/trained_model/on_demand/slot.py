"""What one pod has of one model."""

import asyncio
import enum
from dataclasses import dataclass, field

from serving.trained_model.model_list import Entry, ListedModel
from serving.trained_model.puller.memory import Need


class Outcome(enum.Enum):
    DONE = enum.auto()
    """It may have failed: the slot and the failures tell."""
    NO_ROOM = enum.auto()
    SERVER_ENDED = enum.auto()


@dataclass(slots=True, eq=False)
class Slot:
    name: str
    files: ListedModel | None = None
    """The version that is on disk."""
    file_bytes: int = 0
    is_in_place: bool = False
    """Whether the server can see the files."""
    loaded: ListedModel | None = None
    """The version that the server holds."""
    passed: ListedModel | None = None
    """The version that has loaded here since the list last called it checked."""
    measured: int = 0
    work: "Work | None" = None
    users: int = 0
    """Requests at the server."""
    waiters: int = 0
    last_used: float = 0
    loaded_at: float = 0
    evicted_at: float = -1e9
    load_seconds: float = 0
    hits: int = 0
    misses: int = 0
    busy_seconds: float = 0

    @property
    def is_idle(self) -> bool:
        return not (self.users or self.waiters or self.work)

    def need(self, entry: Entry, version: ListedModel, file_bytes: int = 0) -> Need:
        file_bytes = file_bytes or (self.file_bytes if self.files == version else 0)
        return Need.of(version, file_bytes, self.measured or entry.measured)


@dataclass(slots=True)
class Work:
    """A load or an unload. A model has one at a time, which all its requests share."""

    version: ListedModel | None
    task: "asyncio.Task[Outcome]" = field(init=False)
    abandoned: asyncio.Event = field(default_factory=asyncio.Event)

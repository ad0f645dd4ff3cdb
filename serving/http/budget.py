"""The one budget of bytes that a process's connections and requests draw on.

Bytes that have arrived are `add`ed, and the fuller the budget, the fewer a socket is asked for. A body that is to be
held whole is `reserve`d first, which may wait. The limit is divided so that waiting always ends:

    0 ........ 3/8 ......... 5/8 ............. 15/16 ........ 1
      uploads     + answers     + one of each     + small bodies

Answers have room that uploads cannot take, so a request that was let in can finish. One request in each line may pass
its ceiling, so requests that each hold a part and want more do not wait for one another.
"""

import asyncio
from dataclasses import dataclass, field

from serving.http.errors import HttpError, Unavailable

SMALL = 256 * 2**10
"""A body up to this size does not wait behind large ones."""

PATIENCE_SECONDS = 2.0
"""When room is short, a peer loses its share if it moves under 1/128 of its body in this time."""

_WAIT_SECONDS = 30
_POLL_SECONDS = 0.02


def is_slow(moved: int, size: int) -> bool:
    return 128 * moved < size


def out_of_room() -> Unavailable:
    return Unavailable("the memory for requests is full; try again")


@dataclass
class _Line:
    ceiling: int
    waiting: dict["asyncio.Future[bool]", tuple["Share", int]] = field(default_factory=dict)
    over_ceiling: "Share | None" = None


class Budget:
    __slots__ = ("_answers", "_poll", "_uploads", "largest_share", "limit", "used")

    def __init__(self, limit: int = 256 * 2**20) -> None:
        self.limit = limit
        self.used = 0
        self.largest_share = limit * 15 // 16
        self._uploads, self._answers = _Line(limit * 3 // 8), _Line(limit * 5 // 8)
        self._poll: asyncio.TimerHandle | None = None

    @property
    def is_full(self) -> bool:
        return self.used + SMALL > self.limit

    def needs_back(self, size: int) -> bool:
        """Whether a slow peer for which this much is held keeps others waiting."""
        return self.is_full or (size > SMALL and bool(self._uploads.waiting or self._answers.waiting))

    async def reserve(self, share: "Share", size: int, *, answer: bool) -> None:
        if share.held + size > self.largest_share:
            raise HttpError(413, f"the request and its answers pass the limit of {self.largest_share} bytes in all")
        line = self._answers if answer else self._uploads
        if (size <= SMALL or not line.waiting) and self._grant(line, share, size):
            return
        loop = asyncio.get_running_loop()
        granted: asyncio.Future[bool] = loop.create_future()
        line.waiting[granted] = (share, size)
        self._poll = self._poll or loop.call_later(_POLL_SECONDS, self._serve_lines)
        try:
            await asyncio.wait([granted], timeout=_WAIT_SECONDS)
        finally:
            line.waiting.pop(granted, None)
        if not (granted.done() and granted.result()):
            raise out_of_room()

    def _grant(self, line: _Line, share: "Share", size: int) -> bool:
        if self.used + size > (self.limit if size <= SMALL else line.ceiling):
            other = line.over_ceiling
            if self.used + size > self.largest_share or (other and other is not share and other.held > SMALL):
                return False
            line.over_ceiling = share
        share.add(size)
        return True

    def _serve_lines(self) -> None:
        """Polling while somebody waits spares every request the cost of signalling what it gives back."""
        for line in (self._answers, self._uploads):
            for granted, (share, size) in list(line.waiting.items()):
                if self._grant(line, share, size):
                    del line.waiting[granted]
                    granted.set_result(True)
        self._break_deadlock()
        waiting = self._answers.waiting or self._uploads.waiting
        self._poll = asyncio.get_running_loop().call_later(_POLL_SECONDS, self._serve_lines) if waiting else None

    def _break_deadlock(self) -> None:
        """If the foremost answer cannot fit beside what the other waiting requests hold, the newest gives way."""
        waiting = self._answers.waiting
        if not waiting:
            return
        for granted, (share, _) in list(self._uploads.waiting.items()):
            if isinstance(share, BackgroundShare):
                del self._uploads.waiting[granted]
                granted.set_result(False)
        foremost, size = max(waiting.values(), key=lambda entry: entry[0] is self._answers.over_ceiling)
        others = {share: granted for granted, (share, _) in waiting.items() if share is not foremost}
        if foremost.held + size + sum(share.held for share in others) > self.largest_share:
            for share in reversed(others):
                if share.held > SMALL:
                    del waiting[others[share]]
                    others[share].set_result(False)
                    return


class Share:
    """What one request or connection holds. Closing it gives everything back, and it then takes no more."""

    __slots__ = ("_open", "budget", "held")

    def __init__(self, budget: Budget, size: int = 0) -> None:
        self.budget = budget
        self.held = size
        self._open = True
        budget.used += size

    def add(self, size: int) -> None:
        """Count bytes that are in memory already."""
        if self._open:
            self.held += size
            self.budget.used += size

    def release(self, size: int) -> None:
        if size > self.held:
            size = self.held
        self.held -= size
        self.budget.used -= size

    async def reserve(self, size: int, *, answer: bool = False) -> None:
        """Wait for room. An `answer` is whatever is needed to finish a request that is under way."""
        await self.budget.reserve(self, size, answer=answer)

    def close(self) -> None:
        self.budget.used -= self.held
        self.held = 0
        self._open = False


class BackgroundShare(Share):
    """For work that no caller waits for. It is refused more room while an answer needs what it already holds."""

    __slots__ = ()

"""What one evaluation may use. Whatever takes time or memory in proportion to a body reports it here."""

from graph.conditions.errors import OverLimit

WINDOW = 32 * 2**10
"""The most bytes that are decoded in one call. As objects they can take thirty times as much."""

MAX_HELD_BYTES = 24 * 2**20
MAX_SECONDS = 20
MAX_DEPTH = 200

STEPS = 256
"""How much is done between two chances to pause. A step is about a microsecond."""

_LITTLE_BYTES = 2**20


class Lengthy(Exception):
    """The evaluation must pause, and was started where it cannot."""


class Work:
    """An evaluation that runs in one go. A subclass lets it pause."""

    steps = STEPS
    held = 0
    condition = 0
    """Which of several conditions is being evaluated."""

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            self.steps = STEPS
            self.pause()

    def hold(self, size: int) -> None:
        """Count memory that is kept until the path has its result."""
        self.held += size
        if self.held > MAX_HELD_BYTES:
            raise OverLimit(f"needs more than the limit of {MAX_HELD_BYTES >> 20} MiB of working memory")
        if self.held > _LITTLE_BYTES:
            self.wait_for_memory()

    def pause(self) -> None:
        raise Lengthy

    def wait_for_memory(self) -> None:
        raise Lengthy


def too_deep() -> OverLimit:
    return OverLimit(f"is nested deeper than the limit of {MAX_DEPTH} levels")

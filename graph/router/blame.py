"""Whose fault it is that a body cannot be read: the caller's, or that of the step which answered with it."""

from graph.conditions.errors import OverLimit, Unreadable
from graph.router.results import Result, RoutingError


class InputError(RoutingError):
    """A node cannot read its input. That is the request, unless a Sequence above knows better."""

    def __init__(self, reader: str, problem: Unreadable, part: str = "") -> None:
        self._reader, self._problem, self._part = reader, problem, part
        super().__init__(self._about("the request's body", part), 413 if isinstance(problem, OverLimit) else 400)

    def in_input(self, part: str) -> "InputError":
        """`part` names what a `data` path made of the body, since a position counts from the start of that."""
        return InputError(self._reader, self._problem, self._part or part)

    def in_answer_of(self, step: str, answer: Result, part: str = "") -> RoutingError:
        return RoutingError(self._about(f"the answer (status {answer.status}) of {step}", self._part or part))

    def _about(self, body: str, part: str) -> str:
        return f"{self._reader} cannot be evaluated: {part}{body} {self._problem}"

"""The annotations that shape a canary rollout in Standard mode."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from configmap.duration import parse_duration
from serving.api.own_annotations import AnnotationSettings, setting

T = TypeVar("T")

ROLLOUT_STEPS = "salver.dev/rollout-steps"
_WEEK = 7 * 24 * 3600


def _parser(convert: Callable[[str], T], is_valid: Callable[[T], object], fix: str) -> Callable[[str], T]:
    def parse(text: str) -> T:
        with suppress(ValueError):
            if is_valid(value := convert(text)):
                return value
        raise ValueError(f"{text[:80]!r} is not valid; {fix}")

    return parse


_header = _parser(str, re.compile(r"[A-Za-z][A-Za-z0-9-]{0,99}").fullmatch, "give a header name, such as x-canary")
_percent = _parser(int, lambda percent: 0 <= percent <= 100, "give a whole number from 0 to 100")
_steps = _parser(
    lambda text: tuple(map(_percent, text.split(","))),
    lambda steps: steps[0] > 0 and list(steps) == sorted(steps) and len(steps) <= 100,
    "give rising percentages from 1 to 100, such as 10,25,50",
)
_interval = _parser(
    parse_duration, lambda seconds: 1 <= seconds <= _WEEK, "give a duration from 1s to 168h, such as 5m"
)
_requests = _parser(int, lambda count: 1 <= count <= 10**9, "give a whole number of 1 or more, such as 200")
_fraction = _parser(
    lambda text: float(text[:-1]) / 100 if text.endswith("%") else float(text),
    lambda fraction: 0 <= fraction <= 1,
    "give a fraction or a percentage, such as 1%",
)
_latency = _parser(parse_duration, lambda seconds: 1e-6 <= seconds <= _WEEK, "give a duration, such as 500ms")


@dataclass(frozen=True)
class RolloutSettings(AnnotationSettings):
    header: str | None = setting("salver.dev/canary-header", lambda text: _header(text).lower(), None)
    """A request with this header, and a canary's name as its value, goes to that canary. Istio needs it lower-case."""
    mirror_percent: int = setting("salver.dev/canary-mirror-percent", _percent, 0)
    steps: tuple[int, ...] = setting(ROLLOUT_STEPS, _steps, ())
    """The canary's share of traffic in each step. With none, the rollout is manual."""
    interval: float = setting("salver.dev/rollout-interval", _interval, 60.0)
    min_requests: int = setting("salver.dev/rollout-min-requests", _requests, 50)
    max_error_rate: float | None = setting("salver.dev/rollout-max-error-rate", _fraction, None)
    """One that is given holds even where the stable revision is over it too."""
    max_latency: float | None = setting("salver.dev/rollout-max-latency", _latency, None)

    @property
    def error_limit(self) -> float:
        return 0.01 if self.max_error_rate is None else self.max_error_rate

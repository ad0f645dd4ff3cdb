"""What a graph can ask of Salver's router beyond KServe's. Annotations carry it, so it works with KServe's CRD."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from configmap.duration import parse_duration
from graph.api import Step
from graph.router.limits import MAX_RETRIES
from serving.api.own_annotations import AnnotationSettings, setting

STEP_TIMEOUT = "salver.dev/step-timeout"
STEP_RETRIES = "salver.dev/step-retries"

Value = TypeVar("Value")


@dataclass(frozen=True)
class PerStep(Generic[Value]):
    """A setting written as `10s, fraud=2s`: a value for every step, and others by step or service name."""

    default: Value | None = None
    named: Mapping[str, Value] = field(default_factory=dict)

    def of(self, step: Step) -> Value | None:
        if step.node_name:
            return None
        return self.named.get(step.name, self.named.get(step.service_name, self.default))


def _step_timeouts(text: str) -> PerStep[float]:
    return _per_step(text, _seconds, "a positive duration", "10s, slow-step=1m")


def _step_retries(text: str) -> PerStep[int]:
    return _per_step(text, _retries, f"a count from 0 to {MAX_RETRIES}", "1, flaky-step=3")


def _switch(text: str) -> bool:
    if text not in ("true", "false", ""):
        raise ValueError(f'{text!r} is not a boolean; write "true" or "false"')
    return text == "true"


def _endpoint(text: str) -> str:
    if text and not text.startswith(("http://", "https://")):
        raise ValueError("this is not an HTTP URL; write it like http://collector.tracing:4318")
    return text


def _per_step(entries: str, parse: Callable[[str], Value], expected: str, example: str) -> PerStep[Value]:
    values: dict[str, Value] = {}
    for entry in filter(str.strip, entries.split(",")):
        name, _, text = (part.strip() for part in entry.rpartition("="))
        if name in values:
            raise ValueError(f"there are two values for {name or 'every step'}; remove one")
        try:
            values[name] = parse(text)
        except ValueError:
            raise ValueError(f'{text!r} is not {expected}; write it like "{example}"') from None
    return PerStep(values.pop("", None), values)


def _seconds(text: str) -> float:
    if (seconds := parse_duration(text)) <= 0:
        raise ValueError(text)
    return seconds


def _retries(text: str) -> int:
    if not 0 <= (count := int(text)) <= MAX_RETRIES:
        raise ValueError(text)
    return count


@dataclass(frozen=True)
class RouterOptions(AnnotationSettings):
    timeouts: PerStep[float] = setting(STEP_TIMEOUT, _step_timeouts, PerStep())
    retries: PerStep[int] = setting(STEP_RETRIES, _step_retries, PerStep())
    server_timing: bool = setting("salver.dev/server-timing", _switch, False)
    otlp_endpoint: str = setting("salver.dev/otlp-endpoint", _endpoint, "")

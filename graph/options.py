"""What a graph can ask of Salver's router beyond KServe's. Annotations carry it, so it works with KServe's CRD."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, TypeVar

from configmap.duration import parse_duration
from graph.api import Step
from graph.router.limits import MAX_RETRIES
from serving.api.language_models import ProtocolSettings
from serving.api.own_annotations import setting, switch

STEP_TIMEOUT = "salver.dev/step-timeout"
STEP_RETRIES = "salver.dev/step-retries"
STEP_MODEL = "salver.dev/step-model"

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


def is_model_name(text: str) -> bool:
    return text.isprintable() and text == text.strip() != ""


def _switch_or_empty(text: str) -> bool:
    return switch(text) if text else False


def _endpoint(text: str) -> str:
    if text and not text.startswith(("http://", "https://")):
        raise ValueError("this is not an HTTP URL; write it like http://collector.tracing:4318")
    return text


def _per_step(
    convert: Callable[[str], Value], is_valid: Callable[[Value], bool], expected: str, example: str, entries: str
) -> PerStep[Value]:
    values: dict[str, Value] = {}
    for entry in filter(str.strip, entries.split(",")):
        name, _, text = (part.strip() for part in entry.rpartition("="))
        if name in values:
            raise ValueError(f"there are two values for {name or 'every step'}; remove one")
        with suppress(ValueError):
            values[name] = convert(text)
        if name not in values or not is_valid(values[name]):
            raise ValueError(f'{text!r} is not {expected}; write it like "{example}"')
    return PerStep(values.pop("", None), values)


_step_timeouts = partial(
    _per_step, parse_duration, lambda seconds: seconds > 0, "a positive duration", "10s, slow-step=1m"
)
_step_retries = partial(
    _per_step, int, lambda count: 0 <= count <= MAX_RETRIES, f"a count from 0 to {MAX_RETRIES}", "1, flaky-step=3"
)
_step_models = partial(_per_step, str, is_model_name, "a model's name", "fast=org/Model-7B")


@dataclass(frozen=True)
class RouterOptions(ProtocolSettings):
    models: PerStep[str] = setting(STEP_MODEL, _step_models, PerStep())
    timeouts: PerStep[float] = setting(STEP_TIMEOUT, _step_timeouts, PerStep())
    retries: PerStep[int] = setting(STEP_RETRIES, _step_retries, PerStep())
    server_timing: bool = setting("salver.dev/server-timing", _switch_or_empty, False)
    otlp_endpoint: str = setting("salver.dev/otlp-endpoint", _endpoint, "")

"""The annotations with which a user tunes scale to zero."""

import math
from dataclasses import dataclass

from configmap.duration import parse_duration
from serving.api.own_annotations import AnnotationSettings, setting

IDLE_TIMEOUT = "salver.dev/idle-timeout"

OFF = "off"
"""As the idle timeout: leave `minReplicas: 0` to the autoscaler, as KServe does."""

_LONGEST = 30 * 24 * 3600


def _timeout(text: str) -> float:
    try:
        seconds = parse_duration(text)
    except ValueError:
        seconds = 0
    if not 1 <= seconds <= _LONGEST:
        raise ValueError(f"{text[:40]!r} is not a duration from 1s to 720h; write it like 90s or 15m")
    return seconds


@dataclass(frozen=True)
class SleepSettings(AnnotationSettings):
    idle: float = setting(IDLE_TIMEOUT, lambda text: math.inf if text == OFF else _timeout(text), 300.0)
    wake: float = setting("salver.dev/wake-timeout", _timeout, 300.0)

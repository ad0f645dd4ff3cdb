"""The annotations with which a user tunes scale to zero."""

from collections.abc import Callable, Mapping

from configmap.duration import parse_duration

IDLE_TIMEOUT = "salver.dev/idle-timeout"
WAKE_TIMEOUT = "salver.dev/wake-timeout"

OFF = "off"
"""As the idle timeout: leave `minReplicas: 0` to the autoscaler, as KServe does."""

_DEFAULT = "5m"
_LONGEST = 30 * 24 * 3600


def parse_timeout(text: str) -> float:
    try:
        seconds = parse_duration(text)
    except ValueError:
        seconds = 0
    if not 1 <= seconds <= _LONGEST:
        raise ValueError(f"{text[:40]!r} is not a duration from 1s to 720h; write it like 90s or 15m")
    return seconds


SCALE_TO_ZERO_PARSERS: Mapping[str, Callable[[str], object]] = {
    IDLE_TIMEOUT: lambda text: text == OFF or parse_timeout(text),
    WAKE_TIMEOUT: parse_timeout,
}


def timeout_of(annotations: Mapping[str, str], key: str) -> float:
    """Raises ValueError, naming the annotation, for a value that admission would refuse."""
    try:
        return parse_timeout(annotations.get(key, _DEFAULT))
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None

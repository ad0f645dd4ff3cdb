"""Why a model is not loaded, in words for its status, and when it is tried again."""

import logging

from serving.kube.rates import doubling
from serving.redaction import redact
from serving.trained_model.agent_report import State
from serving.trained_model.puller.repository import ServerError

log = logging.getLogger(__name__)

STILL_SERVING = "; the previous version is still serving"

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 1.0, 300.0
_LONGEST_MESSAGE = 600


class Failure(Exception):
    def __init__(self, state: State, action: str, cause: Exception | None = None) -> None:
        detail = f": {' '.join(str(cause).split()) or type(cause).__name__}" if cause else ""
        super().__init__(redact(action + detail)[:_LONGEST_MESSAGE])
        self.state = state


def as_failure(name: str, error: Exception) -> Failure:
    """Even a fault of the agent's own, which would otherwise leave its model Loading for good."""
    if isinstance(error, Failure):
        return error
    if isinstance(error, ServerError):
        return Failure(State.LOAD_FAILED, "cannot load", error)
    if isinstance(error, OSError):
        return Failure(State.DOWNLOAD_FAILED, "cannot write to the model directory", error)
    log.error("Model %s met an unexpected error", name, exc_info=error)
    return Failure(State.LOAD_FAILED, "unexpected error in the agent", error)


def retry_seconds(earlier_failures: int) -> float:
    return doubling(earlier_failures, _FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS)

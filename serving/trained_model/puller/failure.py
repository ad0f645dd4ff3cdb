"""Why a model is not loaded, in words for its status."""

from serving.redaction import redact
from serving.trained_model.agent_report import State

FIRST_RETRY_SECONDS = 1.0
LONGEST_RETRY_SECONDS = 300.0
STILL_SERVING = "; the previous version is still serving"

_LONGEST_MESSAGE = 600


class Failure(Exception):
    def __init__(self, state: State, action: str, cause: Exception | None = None) -> None:
        detail = f": {' '.join(str(cause).split()) or type(cause).__name__}" if cause else ""
        super().__init__(redact(action + detail)[:_LONGEST_MESSAGE])
        self.state = state

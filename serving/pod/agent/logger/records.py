"""What is logged of a request or a response."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

Kind = Literal["request", "response"]


@dataclass(frozen=True)
class Source:
    """What every record of this agent says about where it comes from."""

    uri: str
    inference_service: str
    namespace: str
    component: str
    endpoint: str
    annotations: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Record:
    kind: Kind
    id: str
    payload: bytes
    content_type: str
    metadata: Mapping[str, list[str]]
    time: float
    codings: Sequence[bytes]
    """The Content-Encoding that is still on the payload."""
    message_coding: bytes | None
    """That of the gRPC messages in it whose first byte says that they are compressed."""
    status: int
    """That of a response, or 0."""

    @property
    def type(self) -> str:
        return f"org.kubeflow.serving.inference.{self.kind}"


def rfc3339(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def compact_json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), sort_keys=True)

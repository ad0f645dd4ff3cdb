"""Copies of payloads, from their first byte to their delivery, within one budget of memory."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, get_args
from uuid import uuid4

from serving.http.messages import first

log = logging.getLogger(__name__)

BUDGET_BYTES = 64 * 2**20
# Charged for each record besides its payload, so that empty ones cannot pile up either.
_RECORD_BYTES = 2048
_WARNING_SECONDS = 10.0

Kind = Literal["request", "response"]
Outcome = Literal["delivered", "failed", "dropped"]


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

    @property
    def type(self) -> str:
        return f"org.kubeflow.serving.inference.{self.kind}"


def rfc3339(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class Backlog:
    """The records that await delivery. Adding never waits: what does not fit is dropped and counted."""

    def __init__(self) -> None:
        self.records: asyncio.Queue[Record] = asyncio.Queue()
        self.outcomes: Counter[Outcome] = Counter(dict.fromkeys(get_args(Outcome), 0))
        self.used = 0
        self._warned_at = -_WARNING_SECONDS

    def reserve(self, size: int) -> bool:
        if self.used + size > BUDGET_BYTES:
            return False
        self.used += size
        return True

    def finish(self, records: Sequence[Record], error: str | None = None) -> None:
        """Take the result of a delivery."""
        self.used -= sum(len(record.payload) + _RECORD_BYTES for record in records)
        if error is None:
            self.outcomes["delivered"] += len(records)
        else:
            self.count_lost("failed", len(records), error)
        for _ in records:
            self.records.task_done()

    def count_lost(self, outcome: Outcome, count: int, cause: str) -> None:
        self.outcomes[outcome] += count
        if (now := time.monotonic()) - self._warned_at >= _WARNING_SECONDS:
            self._warned_at = now
            failed, dropped = self.outcomes["failed"], self.outcomes["dropped"]
            log.warning("Payload records are being lost (%d failed, %d dropped so far): %s", failed, dropped, cause)


class Exchange:
    """One request and its response, which share an id and metadata."""

    def __init__(self, backlog: Backlog, headers: Sequence[tuple[bytes, bytes]], copied: Mapping[bytes, str]) -> None:
        self.backlog = backlog
        self.id = _text(first(headers, b"ce-id")) or str(uuid4())
        self.began = time.time()
        self.metadata: dict[str, list[str]] = {}
        for name, value in headers if copied else ():
            if name in copied:
                self.metadata.setdefault(copied[name], []).append(_text(value))


class Capture:
    """A payload that is still passing through. End it with `finish` or `discard`; further calls do nothing."""

    def __init__(self, exchange: Exchange, kind: Kind, headers: Sequence[tuple[bytes, bytes]]) -> None:
        self._exchange = exchange
        self._backlog = exchange.backlog
        self._kind: Kind = kind
        self._content_type = _text(first(headers, b"content-type"))
        self._chunks: list[bytes] | None = []
        self._reserved = 0
        self._take(_RECORD_BYTES)

    def add(self, chunk: bytes) -> None:
        if self._chunks is not None and self._take(len(chunk)):
            self._chunks.append(chunk)

    def finish(self) -> None:
        if self._chunks is None:
            return
        exchange, payload, self._chunks = self._exchange, b"".join(self._chunks), None
        when = exchange.began if self._kind == "request" else time.time()
        record = Record(self._kind, exchange.id, payload, self._content_type, exchange.metadata, when)
        self._backlog.records.put_nowait(record)

    def discard(self, cause: str = "the request did not arrive whole") -> None:
        if self._chunks is not None:
            self._chunks = None
            self._backlog.used -= self._reserved
            self._backlog.count_lost("dropped", 1, cause)

    def _take(self, size: int) -> bool:
        if not self._backlog.reserve(size):
            self.discard("the logger's memory is full, because the sink is slow or a payload is too large")
            return False
        self._reserved += size
        return True


def _text(value: bytes | None) -> str:
    return (value or b"").decode(errors="replace")

"""Copies of payloads, from their first byte to their delivery, within the logger's part of the budget."""

import asyncio
import io
import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal, get_args
from uuid import uuid4

from serving.http.budget import Budget, Share
from serving.http.codings import codings_of
from serving.http.headers import first
from serving.pod.agent.logger.records import Kind, Record

log = logging.getLogger(__name__)

BACKLOG_BYTES = 64 * 2**20
# Charged for each record besides its payload and metadata, so that empty ones cannot pile up either.
_RECORD_BYTES = 2048
_WARNING_SECONDS = 10.0
_FULL = "the logger's memory is full, because the sink is slow or a payload is too large"

Outcome = Literal["delivered", "failed", "dropped"]


class Backlog:
    """The records that await delivery. Adding never waits: what does not fit is dropped and counted."""

    def __init__(self, budget: Budget) -> None:
        self.records: asyncio.Queue[Record] = asyncio.Queue()
        self.outcomes: Counter[Outcome] = Counter(dict.fromkeys(get_args(Outcome), 0))
        self.share = Share(budget)
        self.unfinished: set[Capture] = set()
        self._warned_at = -_WARNING_SECONDS

    @property
    def used(self) -> int:
        return self.share.held

    def reserve(self, size: int, capture: "Capture") -> bool:
        """A larger payload that is still on its way makes room, so that a stalled one cannot shut out the rest."""
        budget = self.share.budget
        while self.used + size > BACKLOG_BYTES or budget.used + size > budget.largest_share:
            largest = max(self.unfinished, key=lambda each: each.size)
            if largest.size <= capture.size + size:
                return False
            largest.discard(_FULL)
        self.share.add(size)
        return True

    def finish(self, records: Sequence[Record], error: str | None = None) -> None:
        """Take the result of a delivery."""
        for record in records:
            self.share.release(len(record.payload) + _overhead(record.id, record.content_type, record.metadata))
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
    """A payload that is still passing through. The first `finish`, `discard` or `forget` ends it."""

    def __init__(self, exchange: Exchange, kind: Kind, headers: Sequence[tuple[bytes, bytes]]) -> None:
        self.size = 0
        self._exchange = exchange
        self._backlog = exchange.backlog
        self._kind: Kind = kind
        self._content_type = _text(first(headers, b"content-type"))
        self._codings = codings_of(headers)
        self._message_coding = first(headers, b"grpc-encoding")
        self._payload: io.BytesIO | None = io.BytesIO()
        self._backlog.unfinished.add(self)
        self._take(_overhead(exchange.id, self._content_type, exchange.metadata))

    def add(self, chunk: bytes) -> None:
        if self._payload is None or not self._take(len(chunk)):
            return
        if self._payload.tell():
            self._payload.write(chunk)
        else:
            self._payload = io.BytesIO(chunk)  # A body that comes whole is not copied.
            self._payload.seek(0, io.SEEK_END)

    def finish(self, status: int = 0) -> None:
        if self._payload is None:
            return
        exchange, payload, self._payload = self._exchange, self._payload.getvalue(), None
        self._backlog.unfinished.discard(self)
        when = exchange.began if self._kind == "request" else time.time()
        record = Record(
            kind=self._kind,
            id=exchange.id,
            payload=payload,
            content_type=self._content_type,
            metadata=exchange.metadata,
            time=when,
            codings=self._codings,
            message_coding=self._message_coding,
            status=status,
        )
        self._backlog.records.put_nowait(record)

    def discard(self, cause: str = "the request did not arrive whole") -> None:
        """The record is lost, and counted."""
        if self._payload is not None:
            self.forget()
            self._backlog.count_lost("dropped", 1, cause)

    def forget(self) -> None:
        """The record is not wanted after all."""
        if self._payload is not None:
            self._payload = None
            self._backlog.unfinished.discard(self)
            self._backlog.share.release(self.size)

    def _take(self, size: int) -> bool:
        if not self._backlog.reserve(size, self):
            self.discard(_FULL)
            return False
        self.size += size
        return True


def _overhead(id_: str, content_type: str, metadata: Mapping[str, list[str]]) -> int:
    return _RECORD_BYTES + len(id_) + len(content_type) + sum(len(text) for each in metadata.values() for text in each)


def _text(value: bytes | None) -> str:
    return (value or b"").decode(errors="replace")

"""The payload logger: takes copies as traffic passes, and delivers them in the background."""

import asyncio
import importlib.util
import logging
import ssl
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Protocol
from urllib.parse import urlsplit

from serving.http import grpc
from serving.http.budget import BackgroundShare, Budget, Share
from serving.http.codings import decode
from serving.http.errors import HttpError
from serving.http.urls import parse_url
from serving.pod.agent.logger.backlog import BACKLOG_BYTES, Backlog, Capture, Exchange
from serving.pod.agent.logger.blobs import SCHEMES, BlobSink
from serving.pod.agent.logger.events import EventSink, tls_context
from serving.pod.agent.logger.records import Kind, Record, Source
from serving.pod.agent.options import OptionError, Options, positive
from serving.redaction import redact

log = logging.getLogger(__name__)

_KINDS: dict[str, tuple[Kind, ...]] = {
    "all": ("request", "response"),
    "request": ("request",),
    "response": ("response",),
}
# An unfilled batch must not hold so much of the backlog that the records to fill it are dropped.
_LARGEST_BATCH_BYTES = BACKLOG_BYTES // 4
_LARGEST_BATCH = 10_000


class Sink(Protocol):
    async def deliver(self, records: Sequence[Record], share: Share) -> None:
        """What it holds besides the records is charged to `share`."""


class PayloadLogger:
    """Raises OptionError for flags that it cannot work with."""

    def __init__(self, options: Options, budget: Budget) -> None:
        if options.log_mode not in _KINDS:
            raise OptionError(f"--log-mode {options.log_mode[:60]!r}: expected one of {', '.join(_KINDS)}")
        self.backlog = Backlog(budget)
        self.stores_blobs = options.log_url.lower().startswith(SCHEMES)
        self._kinds = _KINDS[options.log_mode]
        self._logs_failures = options.log_failures
        self._copied = {name.strip().lower().encode(): name.strip() for name in options.metadata_headers}
        self._sink: Sink = _blob_sink(options) if self.stores_blobs else _event_sink(options)
        self._workers = asyncio.Semaphore(positive("workers", options.workers))
        self._batch_size = min(max(options.log_batch_size, 1), _LARGEST_BATCH) if self.stores_blobs else 1
        self._interval = options.log_batch_interval if options.log_batch_interval > 0 else None
        self._filling: asyncio.Timeout | None = None
        self._next: list[Record] = []

    def logs(self, status: int) -> bool:
        return status == 200 or self._logs_failures

    def begin(self, headers: Sequence[tuple[bytes, bytes]]) -> Exchange:
        return Exchange(self.backlog, headers, self._copied)

    def capture(self, exchange: Exchange, kind: Kind, headers: Sequence[tuple[bytes, bytes]]) -> Capture | None:
        return Capture(exchange, kind, headers) if kind in self._kinds else None

    async def run(self) -> None:
        async with asyncio.TaskGroup() as deliveries:
            while True:
                if batch := await self._next_batch():
                    await self._workers.acquire()
                    deliveries.create_task(self._deliver(batch))
                    del batch

    async def flush(self, limit: float) -> None:
        """Deliver what is left, an unfilled batch too, for up to `limit` seconds."""
        self._interval = 0.01
        if self._filling and not self._filling.expired():
            self._filling.reschedule(0)
        try:
            await asyncio.wait_for(self.backlog.records.join(), limit)
        except TimeoutError:
            log.warning("Exiting with %d bytes of payload records undelivered", self.backlog.used)
        outcomes = ", ".join(f"{count} {outcome}" for outcome, count in self.backlog.outcomes.items())
        log.info("Payload records: %s", outcomes)

    async def _next_batch(self) -> list[Record]:
        batch, self._next = self._next, []
        size = sum(len(record.payload) for record in batch)
        with suppress(TimeoutError):
            async with asyncio.timeout(self._interval) as self._filling:
                while len(batch) < self._batch_size and size < _LARGEST_BATCH_BYTES:
                    batch.append(await self.backlog.records.get())
                    size += len(batch[-1].payload)
        self._filling = None
        if len(batch) > 1 and size > _LARGEST_BATCH_BYTES:
            self._next.append(batch.pop())
        return batch

    async def _deliver(self, batch: list[Record]) -> None:
        try:
            with closing(BackgroundShare(self.backlog.share.budget)) as share:
                await self._sink.deliver([await _decoded(record, share) for record in batch], share)
        except Exception as error:  # Each storage SDK has its own tree of errors.
            self.backlog.finish(batch, redact(str(error) or type(error).__name__))
        else:
            self.backlog.finish(batch)
        finally:
            self._workers.release()


async def _decoded(record: Record, share: Share) -> Record:
    """A payload that cannot be decoded is logged as it was sent, with its encoding."""
    with suppress(HttpError):
        if record.codings:
            payload = await decode(record.payload, record.codings, share, BACKLOG_BYTES)
            return replace(record, payload=payload, codings=())
        if record.message_coding and record.message_coding != b"identity":
            payload = await grpc.decode_messages(record.payload, record.message_coding, share, BACKLOG_BYTES)
            return replace(record, payload=payload)
    return record


def _source(options: Options) -> Source:
    annotations = {}
    for pair in options.metadata_annotations:
        key, equals, annotations[key] = pair.partition("=")
        if not equals:
            raise OptionError(f"--metadata-annotations {pair[:60]!r}: expected key=value")
    uri = options.source_uri or f"http://localhost:{options.port}/"
    return Source(uri, options.inference_service, options.namespace, options.component, options.endpoint, annotations)


def _event_sink(options: Options) -> EventSink:
    try:
        url = parse_url(options.log_url)
    except ValueError as error:
        raise OptionError(f"--log-url: {error}") from error
    try:
        skip_verify = options.logger_tls_skip_verify
        tls = tls_context(options.logger_ca_cert_file, skip_verify=skip_verify) if url.origin.tls else None
    except (ssl.SSLError, ValueError) as error:
        raise OptionError(f"--logger-ca-cert-file {options.logger_ca_cert_file}: no PEM certificate in it") from error
    return EventSink(url, _source(options), tls, with_status=options.log_failures)


def _blob_sink(options: Options) -> BlobSink:
    try:
        url, marshaller = urlsplit(options.log_url), parse_url(options.log_marshaller_url).origin
    except ValueError as error:
        raise OptionError(f"--log-url or --log-marshaller-url: {error}") from error
    if not (url.scheme and url.netloc):
        raise OptionError("--log-url: expected s3://bucket/path, gs://bucket/path or abfs://container@host/path")
    if not options.log_store_path:
        log.error("No payload will be logged: blob storage needs --log-store-path")
    if options.log_store_format == "parquet" and not importlib.util.find_spec("pyarrow"):
        raise OptionError("--log-store-format parquet needs the agent's extra libraries: pip install 'salver[agent]'")
    is_own = marshaller.host in ("localhost", "127.0.0.1") and marshaller.port == options.log_marshaller_port
    return BlobSink(options, _source(options), None if is_own else options.log_marshaller_url)

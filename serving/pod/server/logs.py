"""The server's log. Whatever a caller writes stays within one line of it."""

import asyncio
import logging
import logging.config
import os
import string
import sys
import time
import warnings
from contextlib import suppress
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from urllib.parse import quote

from msgspec import Struct

from serving.http.headers import first
from serving.http.messages import Request
from serving.text import decode_text

_FLUSH_SECONDS = 0.05
_LONGEST_TEXT = 200
_ACCESS_LOGGER = "uvicorn.access"
_TIMINGS = "requestId: %a, preprocess_us: %d, predict_us: %d, postprocess_us: %d"
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in (*range(0x20), *range(0x7F, 0xA0), 0x2028, 0x2029)}


def set_up(*, configure: bool, config_file: str | None) -> None:
    """Raises ValueError if the file cannot be used."""
    make_record = logging.getLogRecordFactory()

    def one_line_record(*arguments: object, **keywords: object) -> logging.LogRecord:
        record = make_record(*arguments, **keywords)
        if record.name == _ACCESS_LOGGER:
            return record
        with suppress(TypeError, ValueError):  # Left for the handler to report.
            record.msg, record.args = record.getMessage().translate(_ESCAPES), None
        if record.exc_info:
            record.exc_text = logging.Formatter().formatException(record.exc_info).replace("\n", "\n  ")
        return record

    logging.setLogRecordFactory(one_line_record)
    logging.captureWarnings(True)
    # The signature has checked the names, and gives the model a matrix since that is quicker.
    warnings.filterwarnings("ignore", "X does not have valid feature names")
    if configure and config_file:
        try:
            _configure_from(Path(config_file))
        except Exception as error:  # It names classes to import and call.
            raise ValueError(f"--log_config_file {config_file}: {error}") from error
    elif configure:
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
        level = logging.getLevelNamesMapping().get(os.environ.get("KSERVE_LOGLEVEL", "").upper(), logging.INFO)
        logging.getLogger("serving").setLevel(level)


def _configure_from(path: Path) -> None:
    if path.suffix in (".json", ".yaml", ".yml"):
        from serving.yaml.tree import parse_values

        (settings,) = parse_values(path.name, decode_text(path.read_bytes()))
        logging.config.dictConfig(settings | {"disable_existing_loggers": False})
    else:
        logging.config.fileConfig(path, disable_existing_loggers=False)
    # Such files were written for KServe's servers, and name its logger.
    logging.getLogger("serving").parent = logging.getLogger("kserve")


class _Entry(Struct, gc=False):
    client: str
    method: bytes
    target: bytes
    status: int
    request_id: str
    seconds: tuple[float, float, float] | None


class RequestLog:
    """A line for each prediction, and for each request that is refused.

    `logging` would cost a third of a small prediction, so lines are gathered and written to stdout together. Where the
    user has configured logging, they go to the loggers that KServe's servers have.
    """

    def __init__(self, *, latencies: bool, is_configured: bool) -> None:
        self._latencies, self._is_configured = latencies, is_configured
        self._entries: list[_Entry] = []

    def add(
        self,
        request: Request,
        status: int,
        own_id: str | None = None,
        seconds: tuple[float, float, float] | None = None,
    ) -> None:
        if not self._entries:
            asyncio.get_running_loop().call_later(_FLUSH_SECONDS, self.flush)
        given = first(request.headers, b"x-request-id")
        request_id = (given.decode("latin-1") if given else own_id or "")[:_LONGEST_TEXT]
        timed = seconds if self._latencies else None
        self._entries.append(_Entry(request.client, request.method, request.target, status, request_id, timed))

    def flush(self) -> None:
        entries, self._entries = self._entries, []
        if self._is_configured:
            _to_loggers(entries)
        elif entries:
            _to_stdout(entries)


def _to_stdout(entries: list[_Entry]) -> None:
    now = time.time()
    start = f"{time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(now))},{int(now % 1 * 1000):03} INFO"
    lines = []
    for (client, method, target, status), alike in groupby(entries, attrgetter("client", "method", "target", "status")):
        request = f"{start} {client} {_printable(method)} {_printable(target)} {status}"
        lines += [f"{request} {_timings(each)}\n" if each.seconds else f"{request}\n" for each in alike]
    with suppress(OSError):
        sys.stdout.write("".join(lines))
        sys.stdout.flush()


def _to_loggers(entries: list[_Entry]) -> None:
    for each in entries:
        # uvicorn's formatter unpacks these five.
        fields = (each.client, _printable(each.method), _printable(each.target), "1.1", each.status)
        logging.getLogger(_ACCESS_LOGGER).info('%s - "%s %s HTTP/%s" %d', *fields)
        if each.seconds:
            logging.getLogger("kserve.trace").info("%s", _timings(each))


def _timings(entry: _Entry) -> str:
    before, during, after = entry.seconds or (0, 0, 0)
    return _TIMINGS % (entry.request_id, before * 1e6, during * 1e6, after * 1e6)


def _printable(target: bytes) -> str:
    """A query may hold a secret."""
    return quote(target.partition(b"?")[0][:_LONGEST_TEXT], safe=string.punctuation)

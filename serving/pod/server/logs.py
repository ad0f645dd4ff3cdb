"""The server's log. Whatever a caller writes stays within one line of it."""

import asyncio
import logging
import logging.config
import os
import sys
import time
import warnings
from contextlib import suppress
from pathlib import Path

from serving.http.messages import Request
from serving.text import decode_text

_FLUSH_SECONDS = 0.05
_LONGEST_TEXT = 200
_TIMED = "%s requestId: %a, preprocess_us: %d, predict_us: %d, postprocess_us: %d"
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in (*range(0x20), *range(0x7F, 0xA0), 0x2028, 0x2029)}


def set_up(*, configure: bool, config_file: str | None) -> None:
    """Raises ValueError if the file cannot be used."""
    make_record = logging.getLogRecordFactory()

    def one_line_record(*arguments: object, **keywords: object) -> logging.LogRecord:
        record = make_record(*arguments, **keywords)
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


class RequestLog:
    """A line for each prediction, and for each request that is refused.

    `logging` would cost a third of a small prediction, so lines are gathered and written to stdout together. They go
    to `logger` instead where the user has configured logging.
    """

    def __init__(self, *, latencies: bool, logger: logging.Logger | None) -> None:
        self._latencies, self._logger = latencies, logger
        self._entries: list[tuple[str, bytes, bytes, int, str | None, tuple[float, float, float] | None]] = []

    def add(
        self,
        request: Request,
        status: int,
        request_id: str | None = None,
        seconds: tuple[float, float, float] | None = None,
    ) -> None:
        if not self._entries:
            asyncio.get_running_loop().call_later(_FLUSH_SECONDS, self.flush)
        request_id = request_id and request_id[:_LONGEST_TEXT]
        self._entries.append((request.client, request.method, request.target, status, request_id, seconds))

    def flush(self) -> None:
        entries, self._entries = self._entries, []
        lines, last, start = [], None, ""
        for entry in entries:
            if last != (last := entry[:4]):
                client, method, target, status = last
                path = target.partition(b"?")[0][:_LONGEST_TEXT].decode("latin-1")
                start = f"{client} {method[:20].decode('latin-1')} {path!a} {status}"
            if self._latencies and (seconds := entry[5]):
                lines.append(_TIMED % (start, entry[4] or "", seconds[0] * 1e6, seconds[1] * 1e6, seconds[2] * 1e6))
            else:
                lines.append(start)
        self._write(lines)

    def _write(self, lines: list[str]) -> None:
        if self._logger:
            for line in lines:
                self._logger.info("%s", line)
        elif lines:
            now = time.time()
            start = f"{time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(now))},{int(now % 1 * 1000):03} INFO "
            with suppress(OSError):
                sys.stdout.write(start + f"\n{start}".join(lines) + "\n")
                sys.stdout.flush()

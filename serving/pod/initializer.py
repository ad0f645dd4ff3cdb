"""`salver storage-initializer`: download models into a pod's volumes before its server starts."""

import logging
import os
import signal
from collections.abc import Sequence
from pathlib import Path

from serving.pod.termination import fail
from serving.redaction import redact
from serving.storage.destination import download_all
from serving.storage.errors import DownloadError

_USAGE = "usage: salver storage-initializer SOURCE DESTINATION [SOURCE DESTINATION ...]"
_HELP = f"""{_USAGE}

Download each source into its destination folder. A source is a local path, or a file://, s3://, gs://, hf://,
hdfs://, webhdfs://, Azure, Git or HTTP(S) URI. Credentials come from the environment.

Example:
  salver storage-initializer s3://models/iris/ /mnt/models"""


def main(arguments: Sequence[str]) -> int:
    if {"-h", "--help"} & set(arguments):
        print(_HELP)
        return 0
    if not arguments or len(arguments) % 2:
        return fail(_USAGE)

    # Process 1 of a container gets no signal that it does not handle.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda number, _: os._exit(128 + number))
    handler = logging.StreamHandler()
    handler.setFormatter(_RedactingFormatter("%(asctime)s %(levelname)s %(message)s"))
    # Libraries log whole URLs and headers.
    logging.basicConfig(level=logging.ERROR, handlers=[handler])
    logging.getLogger("serving").setLevel(logging.INFO)
    try:
        download_all(list(zip(arguments[::2], map(Path, arguments[1::2]), strict=True)))
    except DownloadError as error:
        return fail(str(error))
    return 0


class _RedactingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))

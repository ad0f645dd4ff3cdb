"""`salver storage-initializer`: download models into a pod's volumes before its server starts."""

import logging
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from serving.pod.termination import fail
from serving.redaction import redact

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
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    handler = logging.StreamHandler()
    handler.setFormatter(_RedactingFormatter("%(asctime)s %(levelname)s %(message)s"))
    # The HDFS downloader logs its whole configuration, with the request headers from the Secret.
    handler.addFilter(lambda record: "hdfs config" not in str(record.msg))
    logging.basicConfig(level=logging.INFO, handlers=[handler])

    for source, destination in zip(arguments[::2], arguments[1::2], strict=True):
        _confine_to(Path(destination))
        try:
            download(source, Path(destination))
        except Exception as error:  # Each cloud's SDK has a tree of its own.
            return fail(f"Cannot download {source}: {describe(error)}")
    return 0


def download(source: str, destination: Path) -> None:
    from kserve_storage import Storage

    if "://" not in source or source.startswith("file://"):
        # Local files are linked, not copied, and a relative link would dangle.
        source = f"file://{Path(source.removeprefix('file://')).absolute()}"
    destination.mkdir(parents=True, exist_ok=True)
    Storage.download(source, str(destination))
    if os.environ.get("CONFIDENTIAL_ENABLED") == "true":
        _decrypt(destination)


def describe(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError):
        if error.name == "kserve_storage":
            return "the downloaders are not installed. Install salver[storage]."
        return f"this kind of source needs the Python package {error.name}, which is not installed."
    message = str(error) or type(error).__name__
    # The downloader's summary is a guess from keywords, so the SDK's own words follow it.
    cause = str(error.__cause__ or "")
    return message if cause in message else f"{message} ({cause})"


def _confine_to(destination: Path) -> None:
    """The downloaders append an object's key to the destination unchecked, and a key can hold `..`."""
    prefix = f"{destination}/"

    def check(event: str, arguments: tuple[object, ...]) -> None:
        if event in ("open", "os.mkdir") and (path := str(arguments[0])).startswith(prefix):
            key = path.removeprefix(prefix)
            if os.path.normpath(key.lstrip("/")).partition("/")[0] == "..":
                raise PermissionError(f"the source holds {key}, which would land outside {destination}")

    sys.addaudithook(check)


def _decrypt(folder: Path) -> None:
    from kserve_storage.confidential import CDHSecretResolver, JWEDecryptor

    resource_id = os.environ.get("CONFIDENTIAL_RESOURCE_ID") or None
    JWEDecryptor(CDHSecretResolver(), resource_id=resource_id).decrypt_directory(folder)


class _RedactingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))

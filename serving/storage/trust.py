"""The certificate authorities that downloads trust."""

import functools
import logging
import os
import ssl
import tempfile
import threading
from pathlib import Path
from typing import IO

import certifi

log = logging.getLogger(__name__)

_VARIABLES = ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE")
# Without it, two threads make two files, and the one that is not cached is deleted while in use.
_lock = threading.RLock()


def trust_mounted_bundle() -> None:
    """Add the pod's bundle to what every library trusts. The variables are the one setting that all of them read."""
    if not os.environ.get("CA_BUNDLE_CONFIGMAP_NAME"):
        return
    bundle = Path(os.environ.get("CA_BUNDLE_VOLUME_MOUNT_POINT") or "/etc/ssl/custom-certs", "cabundle.crt")
    try:
        with _lock:
            _trust(bundle)
    except OSError as error:
        # A source with a public certificate does not need it.
        log.warning("The CA bundle %s is not used: %s", bundle, error)


def usual_bundle() -> str:
    return next(filter(None, map(os.environ.get, (*_VARIABLES, "CURL_CA_BUNDLE"))), certifi.where())


def usual_bundle_with(extra: Path) -> str:
    usual = [os.environ[name] for name in _VARIABLES if os.environ.get(name)]
    paths = usual or [certifi.where(), ssl.get_default_verify_paths().cafile or certifi.where()]
    with _lock:
        return _joined(*dict.fromkeys([*map(Path, paths), extra])).name


@functools.cache
def _trust(bundle: Path) -> None:
    ssl.create_default_context(cafile=bundle)  # One bad certificate would spoil the whole file.
    os.environ.update(dict.fromkeys(_VARIABLES, usual_bundle_with(bundle)))


@functools.cache
def _joined(*bundles: Path) -> IO[bytes]:
    """The file lasts as long as the cache. A container can write to /dev/shm even if its root is read-only."""
    folder = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    file = tempfile.NamedTemporaryFile(suffix=".crt", dir=folder)  # noqa: SIM115
    file.write(b"\n".join(path.read_bytes() for path in bundles))
    file.flush()
    return file

"""The certificate authorities that downloads trust."""

import functools
import logging
import os
import ssl
import tempfile
from pathlib import Path
from typing import IO

import certifi

log = logging.getLogger(__name__)

_VARIABLES = ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE")


def trust_mounted_bundle() -> None:
    """Add the pod's bundle to what every library trusts. The variables are the one setting that all of them read."""
    if os.environ.get("CA_BUNDLE_CONFIGMAP_NAME"):
        _trust(Path(os.environ.get("CA_BUNDLE_VOLUME_MOUNT_POINT") or "/etc/ssl/custom-certs", "cabundle.crt"))


def usual_bundle() -> str:
    return os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("SSL_CERT_FILE") or certifi.where()


def usual_bundle_with(extra: Path) -> str:
    usual = [os.environ[name] for name in _VARIABLES if os.environ.get(name)]
    paths = usual or [certifi.where(), ssl.get_default_verify_paths().cafile or certifi.where()]
    return _joined(*dict.fromkeys([*map(Path, paths), extra])).name


@functools.cache
def _trust(bundle: Path) -> None:
    try:
        ssl.create_default_context(cafile=bundle)
        os.environ.update(dict.fromkeys(_VARIABLES, usual_bundle_with(bundle)))
    except OSError as error:
        # A source with a public certificate does not need it.
        log.warning("The CA bundle %s is not used: %s", bundle, error)


@functools.cache
def _joined(*bundles: Path) -> IO[bytes]:
    """The file lasts as long as the cache. A container can write to /dev/shm even if its root is read-only."""
    folder = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    file = tempfile.NamedTemporaryFile(suffix=".crt", dir=folder)  # noqa: SIM115
    file.write(b"\n".join(path.read_bytes() for path in bundles))
    file.flush()
    return file

"""Decrypting a confidential model's JWE files, with a key from the Confidential Data Hub in the pod's enclave."""

import io
import os
import re
from pathlib import Path

import requests
from jwcrypto.common import JWException, base64url_encode
from jwcrypto.jwe import JWE
from jwcrypto.jwk import JWK

from serving.storage.errors import DownloadError, describe
from serving.storage.folder import Folder
from serving.storage.reading import TIMEOUT

_RESOURCE = re.compile(r"kbs:///([\w.-]+/[\w.-]+/[\w.-]+)", re.ASCII)
_SUFFIX = ".jwe"
_COMPACT_START = b"eyJ"


def decrypt(folder: Folder) -> None:
    """A JWE is authenticated as a whole, so each file is held in memory."""
    encrypted = [path for path in folder.path.rglob("*") if path.is_file() and _is_encrypted(path)]
    if not encrypted:
        return
    key = _fetch_key()
    for path in encrypted:
        name, token = str(path.relative_to(folder.path)), JWE()
        # A link to a file that has been decrypted under its own name needs nothing more.
        if not path.is_file() or not _is_encrypted(path):
            continue
        try:
            token.deserialize(path.read_text().strip(), key)
        except (JWException, ValueError) as error:
            raise DownloadError(f"{name} cannot be decrypted: it is no JWE, or is for another key") from error
        path.unlink()
        folder.write(name[: -len(_SUFFIX)] if path.suffix.lower() == _SUFFIX else name, io.BytesIO(token.plaintext))


def _is_encrypted(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix.lower() == _SUFFIX or file.read(len(_COMPACT_START)) == _COMPACT_START


def _fetch_key() -> JWK:
    resource = _RESOURCE.fullmatch(os.environ.get("CONFIDENTIAL_RESOURCE_ID", ""))
    if not resource:
        raise DownloadError("CONFIDENTIAL_RESOURCE_ID must name the model's key, as kbs:///<repository>/<type>/<tag>")
    hub = os.environ.get("CDH_ADDR", "http://127.0.0.1:8006").rstrip("/")
    try:
        response = requests.get(f"{hub}/cdh/resource/{resource[1]}", timeout=TIMEOUT)
        response.raise_for_status()
    except requests.RequestException as error:
        raise DownloadError(f"the key service at {hub} did not give the key: {describe(error)}") from error
    return JWK(kty="oct", k=base64url_encode(response.content))

"""Writing payload logs to S3, Google Cloud Storage and Azure Blob Storage.

Every call blocks, so callers use a thread. Each SDK is imported on first use: most agents need none of them.
"""

import functools
import os
import threading
import time
from dataclasses import replace
from typing import Any, Protocol

from serving.storage.errors import DownloadError
from serving.storage.job import CONNECT_SECONDS, READ_SECONDS

# Building a client takes a tenth of a second and is not thread-safe in every SDK.
_building = threading.Lock()


class BucketError(Exception):
    """The agent's environment does not let it reach this kind of storage."""


class Bucket(Protocol):
    def create(self, key: str, content: bytes, *, unique: bool = False) -> bool:
        """Store an object, or return False if one may be there already. A `unique` key needs no such check."""


def open_bucket(scheme: str, name: str) -> Bucket:
    if scheme == "abfs":
        return _AzureContainer(_client("abfs").get_container_client(name))
    return _S3Bucket(_client("s3"), name) if scheme == "s3" else _GoogleBucket(_client("gs").bucket(name))


def _client(scheme: str) -> Any:
    try:
        from serving.storage.trust import trust_mounted_bundle

        with _building:
            trust_mounted_bundle()
            return {"s3": _s3_client, "gs": _google_client, "abfs": _azure_client}[scheme]()
    except ImportError as error:
        raise BucketError(f"{scheme}:// needs the agent's extra libraries: pip install 'salver[agent]'") from error
    except DownloadError as error:
        raise BucketError(str(error)) from error


@functools.cache
def _s3_client() -> Any:
    from serving.storage.stores.s3 import S3Settings, new_client

    settings = replace(S3Settings.from_environment(), retries=1)
    return new_client(settings, virtual=settings.virtual is not False)


class _S3Bucket:
    def __init__(self, client: Any, name: str) -> None:
        self._client = client
        self._name = name

    def create(self, key: str, content: bytes, *, unique: bool = False) -> bool:
        condition = {} if unique else {"IfNoneMatch": "*"}
        try:
            self._client.put_object(Bucket=self._name, Key=key, Body=content, **condition)
        except self._client.exceptions.ClientError as error:
            # 409 is a race for the key, and 501 a store with no conditional writes.
            if condition and error.response["ResponseMetadata"]["HTTPStatusCode"] in (409, 412, 501):
                return False
            raise
        return True


@functools.cache
def _google_client() -> Any:
    from serving.storage.stores.google import connect

    return connect().client


class _GoogleBucket:
    def __init__(self, bucket: Any) -> None:
        self._bucket = bucket

    def create(self, key: str, content: bytes, *, unique: bool = False) -> bool:
        from google.api_core.exceptions import PreconditionFailed

        from serving.storage.stores.google import LIMITS

        try:
            self._bucket.blob(key).upload_from_string(content, if_generation_match=0, **LIMITS)
        except PreconditionFailed:
            return False
        return True


@functools.cache
def _azure_client() -> Any:
    from azure.storage.blob import BlobServiceClient

    account = os.environ.get("AZURE_ACCOUNT_NAME")
    url = os.environ.get("AZURE_SERVICE_URL") or (account and f"https://{account}.blob.core.windows.net/")
    if not url:
        raise BucketError("abfs:// needs AZURE_SERVICE_URL or AZURE_ACCOUNT_NAME")
    return BlobServiceClient(
        url, _azure_credential(), connection_timeout=CONNECT_SECONDS, read_timeout=READ_SECONDS, retry_total=0
    )


def _azure_credential() -> Any:
    if "AZURE_STORAGE_ACCESS_KEY" in os.environ:
        # As in KServe, the key's presence selects the default chain and its value is not used.
        from azure.identity import DefaultAzureCredential

        return DefaultAzureCredential()
    if "AZURE_ACCESS_TOKEN" not in os.environ:
        raise BucketError("abfs:// needs AZURE_STORAGE_ACCESS_KEY or AZURE_ACCESS_TOKEN")
    expiry = os.environ.get("AZURE_ACCESS_EXPIRES_ON_SECONDS") or str(int(time.time()) + 3600)
    if not expiry.isdecimal():
        raise BucketError("AZURE_ACCESS_EXPIRES_ON_SECONDS must be a time in seconds since 1970")
    return _FixedToken(os.environ["AZURE_ACCESS_TOKEN"], int(expiry))


class _FixedToken:
    def __init__(self, token: str, expiry: int) -> None:
        from azure.core.credentials import AccessToken

        self._token = AccessToken(token, expiry)

    def get_token(self, *scopes: str, **options: Any) -> Any:
        return self._token


class _AzureContainer:
    def __init__(self, container: Any) -> None:
        self._container = container

    def create(self, key: str, content: bytes, *, unique: bool = False) -> bool:
        from azure.core.exceptions import ResourceExistsError

        try:
            self._container.upload_blob(key, content, overwrite=False)
        except ResourceExistsError:
            return False
        return True

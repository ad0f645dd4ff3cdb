"""S3, Google Cloud Storage and Azure Blob Storage behind the few calls that the puller and the logger make.

Every call blocks, so callers use a thread. Each SDK is imported on first use: most agents need none of them.
"""

import functools
import os
import threading
import time
from collections.abc import Iterator
from typing import Any, Protocol

_CHUNK_BYTES = 1 << 20
_CONNECT_SECONDS = 15
_READ_SECONDS = 30
_CONNECTIONS = 16

# Building a client takes a tenth of a second and is not thread-safe in every SDK.
_building = threading.Lock()


class BucketError(Exception):
    """The agent's environment does not let it reach this kind of storage."""


class Writable(Protocol):
    def write(self, data: bytes, /) -> int: ...


class Bucket(Protocol):
    def create(self, key: str, content: bytes, *, unique: bool = False) -> bool:
        """Store an object, or return False if one may be there already. A `unique` key needs no such check."""


class ReadableBucket(Bucket, Protocol):
    def keys(self, prefix: str) -> Iterator[str]: ...

    def read(self, key: str, into: Writable) -> bool:
        """Copy an object, or return False if there is none."""


def open_readable_bucket(scheme: str, name: str) -> ReadableBucket:
    return _S3Bucket(_client("s3"), name) if scheme == "s3" else _GoogleBucket(_client("gs").bucket(name))


def open_bucket(scheme: str, name: str) -> Bucket:
    if scheme == "abfs":
        return _AzureContainer(_client("abfs").get_container_client(name))
    return open_readable_bucket(scheme, name)


def _client(scheme: str) -> Any:
    try:
        with _building:
            return {"s3": _s3_client, "gs": _google_client, "abfs": _azure_client}[scheme]()
    except ImportError as error:
        raise BucketError(f"{scheme}:// needs the agent's extra libraries: pip install 'salver[agent]'") from error


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


@functools.cache
def _s3_client() -> Any:
    import boto3
    from botocore import UNSIGNED
    from botocore.config import Config

    config = Config(
        connect_timeout=_CONNECT_SECONDS,
        read_timeout=_READ_SECONDS,
        retries={"mode": "standard", "total_max_attempts": 2},
        max_pool_connections=_CONNECTIONS,
        signature_version=UNSIGNED if _setting("awsAnonymousCredential") == "true" else None,
        # Many S3-compatible stores refuse the checksums that boto3 adds unasked.
        request_checksum_calculation="when_required",
        s3={
            "addressing_style": "path" if _setting("S3_USER_VIRTUAL_BUCKET") == "false" else "virtual",
            "use_accelerate_endpoint": _setting("S3_USE_ACCELERATE") == "true",
        },
    )
    verify = False if _setting("S3_VERIFY_SSL") in ("0", "false") else None
    return boto3.client("s3", endpoint_url=os.environ.get("AWS_ENDPOINT_URL") or None, verify=verify, config=config)


class _S3Bucket:
    def __init__(self, client: Any, name: str) -> None:
        self._client = client
        self._name = name

    def keys(self, prefix: str) -> Iterator[str]:
        for page in self._client.get_paginator("list_objects_v2").paginate(Bucket=self._name, Prefix=prefix):
            yield from (item["Key"] for item in page.get("Contents", ()))

    def read(self, key: str, into: Writable) -> bool:
        try:
            body = self._client.get_object(Bucket=self._name, Key=key)["Body"]
        except self._client.exceptions.NoSuchKey:
            return False
        try:
            for chunk in body.iter_chunks(_CHUNK_BYTES):
                into.write(chunk)
        finally:
            body.close()
        return True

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
    from google.cloud.storage import Client

    return Client() if os.environ.get("GOOGLE_APPLICATION_CREDENTIALS") else Client.create_anonymous_client()


class _GoogleBucket:
    def __init__(self, bucket: Any) -> None:
        from google.cloud.storage.retry import DEFAULT_RETRY

        self._bucket = bucket
        # Left alone, the SDK retries for two minutes before the user hears of a failure.
        self._limits = {"timeout": (_CONNECT_SECONDS, _READ_SECONDS), "retry": DEFAULT_RETRY.with_timeout(10)}

    def keys(self, prefix: str) -> Iterator[str]:
        return (blob.name for blob in self._bucket.list_blobs(prefix=prefix, **self._limits))

    def read(self, key: str, into: Writable) -> bool:
        from google.api_core.exceptions import NotFound

        try:
            self._bucket.blob(key).download_to_file(into, **self._limits)
        except NotFound:
            return False
        return True

    def create(self, key: str, content: bytes, *, unique: bool = False) -> bool:
        from google.api_core.exceptions import PreconditionFailed

        try:
            self._bucket.blob(key).upload_from_string(content, if_generation_match=0, **self._limits)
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
        url, _azure_credential(), connection_timeout=_CONNECT_SECONDS, read_timeout=_READ_SECONDS, retry_total=0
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

"""A real S3 server (MinIO) on loopback, which demands credentials."""

import functools
import subprocess
from contextlib import suppress
from dataclasses import dataclass

import pytest

from salver.errors import UserError
from salver.local.binaries import Binaries
from salver.local.ports import free_port
from tests.harness.waiting import wait_for


@dataclass(frozen=True)
class S3Server:
    endpoint: str
    """host:port, spoken to in plain HTTP."""
    bucket: str = "models"
    access_key: str = "test-access-key"
    secret_key: str = "test-secret-key"

    @functools.cached_property
    def client(self):
        import boto3
        from botocore.config import Config

        return boto3.client(
            "s3",
            endpoint_url=f"http://{self.endpoint}",
            aws_access_key_id=self.access_key,
            aws_secret_access_key=self.secret_key,
            region_name="us-east-1",
            config=Config(retries={"max_attempts": 0}),
        )

    def put(self, key, content):
        """Store an object, and return its URI."""
        self.client.put_object(Bucket=self.bucket, Key=key, Body=content)
        return f"s3://{self.bucket}/{key}"


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    try:
        minio = Binaries("minio", ("minio-server",)).fetch() / "minio"
    except UserError as error:
        pytest.skip(f"MinIO is not available: {error}")

    folder, server = tmp_path_factory.mktemp("s3"), S3Server(f"127.0.0.1:{free_port()}")
    command = [minio, "server", f"--address={server.endpoint}", folder / "data"]
    env = {"HOME": str(folder), "MINIO_ROOT_USER": server.access_key, "MINIO_ROOT_PASSWORD": server.secret_key}
    env |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
    with (folder / "log").open("wb") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env=env)
    try:
        wait_for(lambda: _create_bucket(server, process, folder), what="MinIO")
        yield server
    finally:
        process.kill()
        process.wait()


def _create_bucket(server, process, folder):
    from botocore.exceptions import BotoCoreError, ClientError

    if process.poll() is not None:
        pytest.fail(f"MinIO stopped:\n{(folder / 'log').read_text()[-3000:]}")
    with suppress(BotoCoreError, ClientError):
        return server.client.create_bucket(Bucket=server.bucket)

"""A real S3 server (SeaweedFS) on loopback, which demands credentials."""

import json
import os
import subprocess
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
        self.client().put_object(Bucket=self.bucket, Key=key, Body=content)
        return f"s3://{self.bucket}/{key}"


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    try:
        weed = Binaries("seaweedfs", ("seaweedfs",)).fetch() / "weed"
    except UserError as error:
        pytest.skip(f"SeaweedFS is not available: {error}")

    folder, port = tmp_path_factory.mktemp("s3"), free_port()
    server = S3Server(f"127.0.0.1:{port}")
    keys = {"accessKey": server.access_key, "secretKey": server.secret_key}
    identity = {"name": "test", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    command = [weed, "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}", f"-s3.port={port}"]
    command += [f"-s3.config={folder / 's3.json'}", f"-s3.port.grpc={free_port()}", *_FLAGS]
    for part in ("master", "volume", "filer"):
        command += [f"-{part}.port={free_port()}", f"-{part}.port.grpc={free_port()}"]

    with (folder / "log").open("wb") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, env=os.environ | _ENVIRONMENT)
    try:
        wait_for(lambda: _takes_objects(server, process, folder), what="SeaweedFS")
        yield server
    finally:
        process.kill()
        process.wait()


# By default the first write waits for seven volumes.
_ENVIRONMENT = {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
_FLAGS = ["-master.volumeSizeLimitMB=16", "-volume.max=64", "-master.telemetry=false", "-s3.port.iceberg=0"]


def _takes_objects(server, process, folder):
    from botocore.exceptions import BotoCoreError, ClientError

    if process.poll() is not None:
        pytest.fail(f"SeaweedFS stopped:\n{(folder / 'log').read_text()[-3000:]}")
    try:
        client = server.client()
        if not client.list_buckets()["Buckets"]:
            client.create_bucket(Bucket=server.bucket)
        return server.put("ready", b"ready")
    except (BotoCoreError, ClientError):
        return False

"""How long the storage initializer takes to fetch one large object from a local MinIO, and in how much memory."""

import hashlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import botocore.session
import click
import psutil
from botocore.exceptions import BotoCoreError, ClientError

from benchmarks.harness.failure import Failure
from benchmarks.harness.peers import Contender, isolate, peer_option
from benchmarks.harness.program import SALVER, Program, memory_mib
from benchmarks.harness.tables import Figure, comparison
from salver.local.binaries import Binaries
from salver.local.ports import LOOPBACK, free_port

_USER, _PASSWORD = "benchmark", "benchmark-key"
_BUCKET, _KEY = "models", "large/model.bin"


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    memory_mib: float


def store_object(endpoint: str, minio: Program, path: Path, megabytes: int) -> str:
    """Returns the object's SHA-256."""
    session = botocore.session.Session()
    session.set_credentials(_USER, _PASSWORD)
    client = session.create_client("s3", endpoint_url=endpoint)

    def create_bucket() -> bool:
        with suppress(BotoCoreError, ClientError):
            return bool(client.create_bucket(Bucket=_BUCKET))
        return False

    minio.wait_until(create_bucket)
    with path.open("w+b") as file:
        for _ in range(megabytes):
            file.write(os.urandom(10**6))
        file.seek(0)
        client.put_object(Bucket=_BUCKET, Key=_KEY, Body=file)
    digest = sha256_of(path)
    path.unlink()
    return digest


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def measure(contender: Contender, env: Mapping[str, str], destination: Path, digest: str) -> Run:
    os.sync()  # So that no run pays for writing out the last one's file.
    peak, done, before = 0.0, threading.Event(), os.times()

    def sample() -> None:
        nonlocal peak
        while not done.wait(0.1):
            with suppress(psutil.Error):
                peak = max(peak, memory_mib(process.pid))

    began = time.monotonic()
    command = [*contender.command, f"s3://{_BUCKET}/large/", str(destination)]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        threading.Thread(target=sample).start()
        output, _ = process.communicate()
        done.set()
    seconds, after = time.monotonic() - began, os.times()

    file = destination / Path(_KEY).name
    if process.returncode or not file.exists() or sha256_of(file) != digest:
        raise Failure(f"{contender.name} did not leave the object's bytes in {file}:\n{output[-2000:]}")
    shutil.rmtree(destination)
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return Run(seconds, cpu, peak)


@click.command(help=f"{__doc__} A peer's command gets the arguments SOURCE DESTINATION.")
@click.option("--megabytes", type=click.IntRange(1, 5000), default=2000, show_default=True)
@click.option("--runs", type=click.IntRange(1), default=5, show_default=True)
@peer_option
def main(megabytes: int, runs: int, peers: Sequence[Contender]) -> None:
    program = str(Binaries("minio", ("minio-server",)).fetch() / "minio")
    isolate(peers)
    contenders = [Contender("Salver", (*SALVER, "storage-initializer")), *peers]
    results: list[list[Run]] = [[] for _ in contenders]
    with tempfile.TemporaryDirectory() as name:
        folder, address = Path(name), f"{LOOPBACK}:{free_port()}"
        settings = {"MINIO_ROOT_USER": _USER, "MINIO_ROOT_PASSWORD": _PASSWORD, "HOME": name}
        settings |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
        env = {"PATH": os.environ["PATH"], "HOME": name, "AWS_ENDPOINT_URL": f"http://{address}"}
        env |= {"AWS_ACCESS_KEY_ID": _USER, "AWS_SECRET_ACCESS_KEY": _PASSWORD, "AWS_EC2_METADATA_DISABLED": "true"}
        with Program("MinIO", [program, "server", f"--address={address}", "data"], folder, settings) as minio:
            digest = store_object(f"http://{address}", minio, folder / "object", megabytes)
            # The contenders take turns, so that noise falls on all alike. The first round fills the caches.
            for round_ in range(runs + 1):
                for contender, kept in zip(contenders, results, strict=True):
                    run = measure(contender, env, folder / "model", digest)
                    print(f"{contender.name}: {run.seconds:.2f} s, {run.memory_mib:.0f} MiB", file=sys.stderr)
                    kept += [run] if round_ else []
    rows = {
        "Time, median": [Figure(statistics.median(run.seconds for run in kept), "s") for kept in results],
        "CPU, median": [Figure(statistics.median(run.cpu_seconds for run in kept), "s") for kept in results],
        "Memory, most": [Figure(max(run.memory_mib for run in kept), "MiB") for kept in results],
    }
    print(comparison([contender.name for contender in contenders], rows))


if __name__ == "__main__":
    main()

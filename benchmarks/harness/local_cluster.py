"""A new local cluster, driven through the command line as a user would."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from benchmarks.harness.failure import Failure
from benchmarks.harness.program import CHECKOUT, SALVER
from salver.local.home import Home, loopback_url
from salver.local.ports import free_port


@dataclass(frozen=True)
class LocalCluster:
    home: Home
    command: Sequence[str]
    env: Mapping[str, str]
    cwd: Path

    def salver(self, *arguments: str, stdin: str = "") -> str:
        """What the subcommand printed."""
        command = [*self.command, *arguments]
        result = subprocess.run(command, env=self.env, cwd=self.cwd, input=stdin, capture_output=True, text=True)
        if result.returncode:
            raise Failure(f"salver {arguments[0]} failed:\n{result.stdout}{result.stderr}")
        return result.stdout

    def up(self, manifests: str, stdin: str = "") -> None:
        self.salver("up", f"--port={free_port()}", manifests, stdin=stdin)

    def client(self, service: str) -> httpx.AsyncClient:
        """Calls that service through the gateway."""
        gateway, host = loopback_url(self.home.settings().gateway_port), f"{service}-default.localhost"
        return httpx.AsyncClient(base_url=gateway, headers={"Host": host}, timeout=300, trust_env=False)


@contextmanager
def local_cluster(
    command: Sequence[str] = SALVER, env: Mapping[str, str] = os.environ, cwd: Path = CHECKOUT
) -> Iterator[LocalCluster]:
    """It starts at the first `salver up`, and is gone after the block. The user's own cluster is left alone."""
    with tempfile.TemporaryDirectory() as folder:
        cluster = LocalCluster(Home(Path(folder, "state")), command, {**env, "SALVER_HOME": f"{folder}/state"}, cwd)
        try:
            yield cluster
        finally:
            if cluster.home.exists:
                cluster.salver("down", "--purge")


def check_predictions(answer: str, expected: Sequence[int]) -> None:
    try:
        right = json.loads(answer)["predictions"] == list(expected)
    except (ValueError, LookupError, TypeError):
        right = False
    if not right:
        raise Failure(f"the predictions should be {list(expected)}, but the answer was {answer[:300]!r}")

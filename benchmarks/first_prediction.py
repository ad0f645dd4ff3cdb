"""The time from `salver up MODEL` on a new cluster to the answer to the `curl` line that it prints."""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from benchmarks.harness.failure import Failure, require
from benchmarks.harness.local_cluster import LocalCluster, check_predictions, local_cluster
from benchmarks.harness.program import CHECKOUT, EXAMPLES
from benchmarks.harness.tables import spread
from salver.local.binaries import CLUSTER

_MODEL = EXAMPLES / "models" / "iris" / "model.joblib"
_CACHES = ("UV_CACHE_DIR", "RATTLER_CACHE_DIR", "XDG_CACHE_HOME")
_OF_THIS_ENVIRONMENT = ("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT", "UV_PROJECT", "UV_NO_SYNC", "PYTHONPATH")


def measure(cluster: LocalCluster, arguments: Sequence[str]) -> float:
    """Prints each line of progress with its time, which shows where the time goes."""
    began = time.monotonic()
    command = [*cluster.command, *arguments]
    with subprocess.Popen(
        command, env=cluster.env, cwd=cluster.cwd, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as up:
        for line in up.stderr or ():
            print(f"{time.monotonic() - began:6.1f} s  {line.strip()}", file=sys.stderr)
        printed = up.stdout.read() if up.stdout else ""
    if up.returncode:
        raise Failure(f"{shlex.join(command)} exited with code {up.returncode}")
    if not (found := re.search(r"^ *(curl .*)", printed, re.MULTILINE)):
        raise Failure(f"{shlex.join(command)} printed no curl line:\n{printed}")
    curl = shlex.split(found[1])
    answer = subprocess.run([*curl, "--silent", "--noproxy", "*"], capture_output=True, text=True).stdout
    seconds = time.monotonic() - began
    print(f"{seconds:6.1f} s  {answer}", file=sys.stderr)
    check_predictions(answer, _own_predictions(curl[curl.index("-d") + 1]))
    return seconds


def _own_predictions(request: str) -> list[int]:
    """What the model itself says, with no server."""
    import joblib

    return list(joblib.load(_MODEL).predict(json.loads(request)["instances"]).tolist())


def measure_warm() -> float:
    CLUSTER.fetch()
    with local_cluster() as cluster:
        return measure(cluster, ["up", str(_MODEL)])


def measure_cold(repository: str) -> float:
    require("git", "git")
    with tempfile.TemporaryDirectory() as folder:
        clone = Path(folder, "salver")
        if subprocess.run(["git", "clone", "--quiet", "--", repository, clone]).returncode:
            raise Failure(f"cannot clone {repository}")
        launcher, arguments = first_command((clone / "README.md").read_text())
        require(launcher[0], launcher[0])
        with local_cluster(launcher, newcomers_environment(os.environ, Path(folder)), clone) as cluster:
            return measure(cluster, arguments)


def first_command(readme: str) -> tuple[list[str], list[str]]:
    """The README's first `salver up`, split into the words that run Salver and its arguments."""
    if not (found := re.search(r"^(?:\$ )?([\w./][^`\n]*\bsalver) (up\b.*)", readme, re.MULTILINE)):
        raise Failure("the README has no command that runs `salver up`")
    return shlex.split(found[1]), shlex.split(found[2], comments=True)


def newcomers_environment(env: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Empty caches below `folder`, and no way to this Python environment. Mirrors and proxies stay as they are set."""
    path = [entry for entry in env.get("PATH", "").split(os.pathsep) if entry != f"{env.get('VIRTUAL_ENV')}/bin"]
    kept = {name: value for name, value in env.items() if name not in _OF_THIS_ENVIRONMENT}
    return kept | {name: str(folder / name.lower()) for name in _CACHES} | {"PATH": os.pathsep.join(path)}


@click.command(help=__doc__)
@click.option("--runs", type=click.IntRange(1), default=3, show_default=True)
@click.option(
    "--cold",
    is_flag=True,
    help="Time the README's command in a fresh clone, with empty uv, rattler and Salver caches. Each run downloads "
    "everything again. Without this, all is installed before the clock starts.",
)
@click.option("--repository", default=str(CHECKOUT), help="What --cold clones. Default: this checkout's last commit.")
def main(runs: int, cold: bool, repository: str) -> None:
    require("curl", "curl")
    seconds = [measure_cold(repository) if cold else measure_warm() for _ in range(runs)]
    print(spread({"From a fresh clone" if cold else "With everything installed": seconds}))


if __name__ == "__main__":
    main()

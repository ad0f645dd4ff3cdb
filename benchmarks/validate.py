"""The wall time of `salver validate` on one InferenceService, the interpreter's start included."""

import subprocess
import time

import click

from benchmarks.harness.failure import Failure
from benchmarks.harness.program import EXAMPLES, SALVER
from benchmarks.harness.tables import spread


def measure() -> float:
    began = time.monotonic()
    result = subprocess.run([*SALVER, "validate", "-f", EXAMPLES / "iris.yaml"], capture_output=True, text=True)
    if result.returncode:
        raise Failure(f"salver validate refused the example:\n{result.stdout}{result.stderr}")
    return time.monotonic() - began


@click.command(help=__doc__)
@click.option("--runs", type=click.IntRange(1), default=5, show_default=True)
def main(runs: int) -> None:
    measure()  # So that Python has cached its bytecode.
    print(spread({"`salver validate`": [measure() for _ in range(runs)]}))


if __name__ == "__main__":
    main()

"""What a prediction costs a model server."""

import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import click

from benchmarks.harness.failure import require
from benchmarks.harness.grpc_load import load_grpc
from benchmarks.harness.load import load, new_client, seconds_option, wait_for_answer
from benchmarks.harness.models import MODEL_NAME, Model, traffic_for, train, write_mlserver_settings
from benchmarks.harness.peers import Contender, isolate, peer_option
from benchmarks.harness.program import SALVER, Program
from benchmarks.harness.tables import Figure, comparison
from salver.local.ports import LOOPBACK, free_port

_FLAGS = (f"--model_name={MODEL_NAME}", "--model_dir={dir}", "--http_port={port}", "--grpc_port={grpc_port}")
_SALVER_SERVER = Contender("Salver", (*SALVER, "model-server", *_FLAGS, f"--bind_address={LOOPBACK}"))


@dataclass(frozen=True)
class Workload:
    label: str
    model: str
    rows: int
    callers: int
    over_grpc: bool = False


WORKLOADS = {
    "linear-1": Workload("Linear, 1 caller", "linear", rows=1, callers=1),
    "linear": Workload("Linear, 32 callers", "linear", rows=1, callers=32),
    "forest": Workload("Forest, 32 callers", "forest", rows=1, callers=32),
    "xgboost": Workload("XGBoost, 32 callers", "xgboost", rows=1, callers=32),
    "xgboost-1000": Workload("XGBoost, 1,000 rows, 4 callers", "xgboost", rows=1000, callers=4),
    "pipeline": Workload("Pipeline on named columns, 32 callers", "pipeline", rows=1, callers=32),
    "grpc-1": Workload("Linear over gRPC, 1 caller", "linear", rows=1, callers=1, over_grpc=True),
    "grpc": Workload("Linear over gRPC, 32 callers", "linear", rows=1, callers=32, over_grpc=True),
}


def measure(contender: Contender, model: Model, workload: Workload, seconds: int) -> dict[str, Figure]:
    port, grpc_port = free_port(), free_port()
    traffic = traffic_for(model.estimator, workload.rows, workload.callers)
    url = f"http://{LOOPBACK}:{port}/v2/models/{MODEL_NAME}/infer"
    with tempfile.TemporaryDirectory() as scratch, new_client() as http:
        folder = Path(scratch)
        values = {
            "dir": model.file.parent,
            "port": port,
            "grpc_port": grpc_port,
            "kserve_module": {"sklearn": "sklearnserver", "xgboost": "xgbserver"}[model.framework],
            "mlserver": write_mlserver_settings(folder / "plain", model, port, grpc_port, batching=False),
            "mlserver_batching": write_mlserver_settings(folder / "batching", model, port, grpc_port, batching=True),
        }
        began = time.monotonic()
        with Program(contender.name, [_filled(word, values) for word in contender.command], folder) as server:
            wait_for_answer(server, url, traffic, http)
            start = Figure(time.monotonic() - began, "s")
            if workload.over_grpc:
                figures = load_grpc(server, grpc_port, model.estimator, workload.callers, seconds)
            else:
                figures = load(server, url, traffic, seconds, http)
            return figures | {"Start to first answer": start}


def _filled(word: str, values: Mapping[str, object]) -> str:
    for name, value in values.items():
        word = word.replace(f"{{{name}}}", str(value))
    return word


@click.command()
@click.option("--workload", "chosen", multiple=True, type=click.Choice(list(WORKLOADS)), help="Default: all.")
@seconds_option
@peer_option
def main(chosen: tuple[str, ...], seconds: int, peers: list[Contender]) -> None:
    """Load model servers with wrk or h2load, and measure their CPU, rate, latency, memory and time to start.

    A peer must serve the model `m` over the V2 protocol, with this environment's versions of scikit-learn and XGBoost.
    In its command, these are filled in:

    \b
      {dir}                 the folder that holds the model's file
      {port}, {grpc_port}   the ports for HTTP and gRPC
      {kserve_module}       sklearnserver or xgbserver, whichever loads the model
      {mlserver}            a folder of MLServer's settings for the model and port
      {mlserver_batching}   the same, with adaptive batching

    \b
    Example:
      python -m benchmarks.model_server --peer MLServer "mlserver start {mlserver}"
    """
    require("wrk", "wrk")
    workloads = [WORKLOADS[name] for name in dict.fromkeys(chosen or WORKLOADS)]
    if any(workload.over_grpc for workload in workloads):
        require("h2load", "nghttp2-client")
    isolate(peers)
    contenders = [_SALVER_SERVER, *peers]
    tables: dict[str, dict[str, list[Figure]]] = {}
    for workload in workloads:
        with tempfile.TemporaryDirectory() as folder:
            model = train(workload.model, Path(folder, workload.model))
            for contender in contenders:
                print(f"Measuring {contender.name}: {workload.label}", file=sys.stderr)
                for title, figure in measure(contender, model, workload, seconds).items():
                    tables.setdefault(title, {}).setdefault(workload.label, []).append(figure)
    names = [contender.name for contender in contenders]
    print("\n\n".join(comparison(names, rows, title) for title, rows in tables.items()))


if __name__ == "__main__":
    main()

"""What a request through an InferenceGraph costs its router."""

import json
import random
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import click

from benchmarks.harness.echo import echo_server
from benchmarks.harness.failure import require
from benchmarks.harness.load import Traffic, load, new_client, seconds_option, wait_for_answer
from benchmarks.harness.peers import Contender, isolate, peer_option
from benchmarks.harness.program import SALVER, Program
from benchmarks.harness.tables import Figure, cell, table
from salver.local.ports import LOOPBACK, free_port

_KSERVE_PORT = 8080
"""KServe's router has no flag for it. Peers run in a new network namespace, where it is free."""


@dataclass(frozen=True)
class Workload:
    label: str
    router_type: str
    large: bool

    def graph(self, model_port: int) -> str:
        model = {"serviceUrl": f"http://{LOOPBACK}:{model_port}/v1/models/echo:predict"}
        # Nothing listens there, so that a Switch cannot take the wrong step unnoticed.
        nowhere = {"serviceUrl": f"http://{LOOPBACK}:{free_port()}/v1/models/echo:predict"}
        steps = {
            "Sequence": [model, model | {"data": "$response"}],
            "Ensemble": [model, model, model],
            "Switch": [
                nowhere | {"condition": '[@this].#(tier=="silver")'},
                model | {"condition": '[@this].#(tier=="gold")'},
            ],
        }[self.router_type]
        named = [{"name": f"s{number}", **step} for number, step in enumerate(steps)]
        return json.dumps({"nodes": {"root": {"routerType": self.router_type, "steps": named}}})

    def traffic(self) -> Traffic:
        rows = [[6.8, 2.8, 4.8, 1.4], [6.0, 3.4, 4.5, 1.6]]
        if self.large:
            draw = random.Random(0).random
            rows = [[round(draw(), 6) for _ in range(1000)] for _ in range(100)]
        request = {"instances": rows, "tier": "gold"}
        right = dict.fromkeys(("s0", "s1", "s2"), request) if self.router_type == "Ensemble" else request

        def answered(answer: bytes) -> int | None:
            try:
                return 0 if json.loads(answer) == right else None
            except ValueError:
                return None

        return Traffic([json.dumps(request).encode()], 4 if self.large else 32, answered)


WORKLOADS = {
    "sequence": Workload("Sequence of 2", "Sequence", large=False),
    "ensemble": Workload("Ensemble of 3", "Ensemble", large=False),
    "switch": Workload("Switch", "Switch", large=False),
    "sequence-1mb": Workload("Sequence of 2, 1 MB", "Sequence", large=True),
    "ensemble-1mb": Workload("Ensemble of 3, 1 MB", "Ensemble", large=True),
    "switch-1mb": Workload("Switch, 1 MB", "Switch", large=True),
}


def measure(contender: Contender, port: int, workload: Workload, seconds: int) -> dict[str, Figure]:
    print(f"Measuring {contender.name}: {workload.label}", file=sys.stderr)
    url, traffic = f"http://{LOOPBACK}:{port}/", workload.traffic()
    with tempfile.TemporaryDirectory() as folder, echo_server(Path(folder)) as model_port, new_client() as http:
        command = [*contender.command, "--graph-json", workload.graph(model_port)]
        with Program(contender.name, command, Path(folder)) as router:
            wait_for_answer(router, url, traffic, http)
            return load(router, url, traffic, seconds, http)


@click.command()
@click.option("--workload", "chosen", multiple=True, type=click.Choice(list(WORKLOADS)), help="Default: all.")
@seconds_option
@peer_option
def main(chosen: tuple[str, ...], seconds: int, peers: list[Contender]) -> None:
    """Load graph routers with wrk, and measure their CPU, rate, latency and memory. Each step is an echo server.

    A peer is given --graph-json, and must listen on port 8080, as KServe's router does.

    \b
    Example:
      python -m benchmarks.router --peer KServe ./kserve-router
    """
    require("wrk", "wrk")
    isolate(peers)
    port = _KSERVE_PORT if peers else free_port()
    contenders = [Contender("Salver", (*SALVER, "router", f"--host={LOOPBACK}", f"--port={port}")), *peers]
    rows = []
    for workload in (WORKLOADS[name] for name in chosen or WORKLOADS):
        results = [measure(contender, port, workload, seconds) for contender in contenders]
        rows.append([workload.label, *(cell(*(result[label] for result in results)) for label in results[0])])
    print(table([" / ".join(contender.name for contender in contenders), *results[0]], rows))


if __name__ == "__main__":
    main()

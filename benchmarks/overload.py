"""The peak memory and the slowest probe of the router, agent and activator, under the worst callers and models.

It fails if a program passes half of its shipped memory limit.
"""

import asyncio
import json
import sys
import tempfile
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import PIPE

import click

from benchmarks.harness import bad_model, prober
from benchmarks.harness.bad_callers import STRAINS, Strain
from benchmarks.harness.echo import echo_server
from benchmarks.harness.failure import Failure
from benchmarks.harness.manager_cluster import start_api_server
from benchmarks.harness.program import CHECKOUT, SALVER, Program, module_server
from benchmarks.harness.tables import Figure, cell, table
from salver.local.binaries import CLUSTER
from salver.local.control_plane import ControlPlane
from salver.local.ports import LOOPBACK, free_port
from serving.api.labels import SERVICE_LABEL
from serving.http import lifecycle
from serving.kube.client import Client
from serving.kube.kinds import LEASE, POD
from serving.kube.objects import Key
from serving.scale_to_zero.endpoints import render_lease
from serving.scale_to_zero.records import Port, Target


@dataclass(frozen=True)
class Subject:
    name: str
    limit_mib: int
    arguments: list[str]
    port: int
    probe_port: int
    env: dict[str, str] = field(default_factory=dict)


def router(model: int, port: int) -> Subject:
    call = {"serviceUrl": f"http://{LOOPBACK}:{model}/", "dependency": "Hard"}
    steps = [call | {"condition": "instances.#(age>65)"}, {"nodeName": "both", "condition": "@this"}]
    nodes = {"root": {"routerType": "Switch", "steps": steps}, "both": {"routerType": "Sequence", "steps": [call] * 2}}
    arguments = ["router", f"--port={port}", f"--graph-json={json.dumps({'nodes': nodes})}"]
    return Subject("Router", 1024, arguments, port, port, {"PROPAGATE_HEADERS": "x-behaviour"})


def agent(model: int, port: int, sink: int) -> Subject:
    features = ["--enable-batcher", "--max-latency=5", f"--log-url=http://{LOOPBACK}:{sink}"]
    return Subject("Agent", 1024, ["agent", f"--port={port}", f"--component-port={model}", *features], port, port)


async def activator(name: str, client: Client, plane: ControlPlane, model: int | None) -> Subject:
    """For one service, in a namespace of its own. Without a model, that service never wakes."""
    namespace, port, probe_port = "default" if model else "kube-public", free_port(), free_port()
    ports = (Port(80, port, model or 1),)
    target = Target(namespace=namespace, name="m", app="m", ports=ports, idle_seconds=600, wake_seconds=5)
    await client.create(LEASE, render_lease(target, namespace))
    if model:
        metadata = {"name": "m", "namespace": namespace, "labels": {"app": "m", SERVICE_LABEL: "m"}}
        await client.request(
            "POST", f"/api/v1/namespaces/{namespace}/serviceaccounts", body={"metadata": {"name": "m"}}
        )
        spec = {"serviceAccountName": "m", "containers": [{"name": "c", "image": "i"}]}
        await client.create(POD, {"metadata": metadata, "spec": spec})
        status = {"podIP": LOOPBACK, "conditions": [{"type": "Ready", "status": "True"}]}
        await client.patch(POD, Key(namespace, "m"), {"status": status}, subresource="status")
    env = {"KUBECONFIG": str(plane.kubeconfig("admin")), "POD_NAMESPACE": namespace, "POD_NAME": "one"}
    return Subject(name, 512, ["activator", f"--port={probe_port}"], port, probe_port, env)


async def measure(subject: Subject, strain: Strain, seconds: float, folder: Path) -> tuple[float, float]:
    env = subject.env | {"SALVER_BIND_ADDRESS": LOOPBACK}
    with Program(subject.name, [*SALVER, *subject.arguments], folder, env) as program:
        program.wait_listening(subject.port)
        command = [sys.executable, "-m", prober.__name__, str(subject.probe_port)]
        probes = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, cwd=CHECKOUT)
        assert probes.stdout
        await probes.stdout.readline()
        callers = asyncio.ensure_future(strain(subject.port))
        await asyncio.wait([callers], timeout=seconds)
        slowest, _ = await probes.communicate(b"\n")
        if probes.returncode:
            raise Failure(f"{subject.name} failed a probe")
        if not callers.cancel():
            callers.result()
        await asyncio.gather(callers, return_exceptions=True)
        return program.peak_mib(), float(slowest)


async def run(chosen: list[str], seconds: float) -> None:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model = stack.enter_context(module_server("the model", bad_model.__name__, folder))
        plane = ControlPlane(folder, CLUSTER.fetch(), free_port())
        _, client = await start_api_server(stack, plane)
        subjects = [
            router(model, free_port()),
            agent(model, free_port(), stack.enter_context(echo_server(folder))),
            await activator("Activator", client, plane, model),
            await activator("Activator, with no pod", client, plane, None),
        ]
        rows, over_the_limit = [], []
        for name in chosen:
            rows.append([name])
            for subject in subjects:
                peak, slowest = await measure(subject, STRAINS[name], seconds, folder)
                rows[-1].append(f"{cell(Figure(peak, 'MiB'))}, {cell(Figure(slowest, 's'))}")
                print(f"{name}: {subject.name}: {rows[-1][-1]}", file=sys.stderr)
                over_the_limit += [f"{subject.name} ({name})"] * (peak > subject.limit_mib / 2)
    print(table(["", *(subject.name for subject in subjects)], rows))
    if over_the_limit:
        raise Failure(f"over half of its memory limit: {', '.join(over_the_limit)}")


@click.command(help=__doc__)
@click.option("--only", default="", help="Only the rows whose names hold this text.")
@click.option("--seconds", type=click.IntRange(1), default=8, show_default=True, help="How long each lasts, at most.")
def main(only: str, seconds: int) -> None:
    lifecycle.run(run([name for name in STRAINS if only in name], seconds))


if __name__ == "__main__":
    main()

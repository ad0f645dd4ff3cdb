"""How soon TrainedModels answer on a new local cluster, when many are applied at once and when one is."""

import asyncio
import json
import os
import pickle
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import click
import httpx

from benchmarks.harness.failure import Failure, run
from benchmarks.harness.local_cluster import LocalCluster, check_predictions, local_cluster
from benchmarks.harness.program import Program, cpu_seconds, memory_mib
from benchmarks.harness.tables import Figure, cell, table
from benchmarks.harness.waiting import until
from salver.local.ports import LOOPBACK, free_port
from serving.api.conditions import Condition
from serving.api.inference_service import INFERENCE_SERVICE
from serving.kube.client import Client
from serving.kube.kinds import POD
from serving.kube.objects import AnyObject, Key, is_ready
from serving.trained_model.agent_report import State
from serving.trained_model.api import TRAINED_MODEL

_FLOWER = {"instances": [[6.8, 2.8, 4.8, 1.4]]}
_MEMORY = {"memory": "4Gi"}
_HOST = {
    "apiVersion": INFERENCE_SERVICE.api_version,
    "kind": INFERENCE_SERVICE.name,
    "metadata": {"name": "host"},
    "spec": {
        "predictor": {
            "model": {"modelFormat": {"name": "sklearn"}, "resources": {"requests": _MEMORY, "limits": _MEMORY}}
        }
    },
}


@contextmanager
def model_files(count: int) -> Iterator[str]:
    """The URL of an HTTP server. Its `<n>/model.joblib` is an iris classifier whose every class is called n."""
    from sklearn.datasets import load_iris
    from sklearn.linear_model import LogisticRegression

    model, port = LogisticRegression(max_iter=500).fit(*load_iris(return_X_y=True)), free_port()
    with tempfile.TemporaryDirectory() as folder:
        for number in range(count):
            model.classes_[:] = number
            Path(folder, str(number)).mkdir()
            Path(folder, str(number), "model.joblib").write_bytes(pickle.dumps(model))
        command = [sys.executable, "-m", "http.server", f"--bind={LOOPBACK}", "--protocol=HTTP/1.1", str(port)]
        with Program("the file server", command, Path(folder)) as server:
            server.wait_listening(port)
            yield f"http://{LOOPBACK}:{port}"


@dataclass(frozen=True)
class Predictor:
    """One multi-model service, in which the model `m<n>` predicts n."""

    cluster: LocalCluster
    client: Client
    http: httpx.AsyncClient
    files: str

    async def apply(self, number: int) -> None:
        model = {"storageUri": f"{self.files}/{number}/model.joblib", "framework": "sklearn", "memory": "1Mi"}
        manifest = {
            "apiVersion": TRAINED_MODEL.api_version,
            "kind": TRAINED_MODEL.name,
            "metadata": {"name": f"m{number}", "namespace": "default"},
            "spec": {"inferenceService": "host", "model": model},
        }
        # The webhook is down while a killed manager is.
        await until(f"m{number} to be admitted", lambda: self.client.apply(TRAINED_MODEL, manifest))

    async def answers(self, number: int) -> bool:
        with suppress(httpx.HTTPError):
            answer = await self.http.post(f"/v1/models/m{number}:predict", json=_FLOWER)
            check_predictions(answer.raise_for_status().text, [number])
            return True
        return False

    async def wait_for_answer(self, number: int) -> None:
        await until(f"m{number} to answer", lambda: self.answers(number), limit=600)

    async def wait_for_outcome(self, number: int) -> None:
        """A server that is killed during a model's first load has that model set aside."""

        async def is_decided() -> bool:
            if await self.answers(number):
                return True
            return _is_set_aside(await self.client.get(TRAINED_MODEL, Key("default", f"m{number}")) or {})

        await until(f"m{number} to answer", is_decided, limit=600)

    async def are_ready(self, count: int) -> bool:
        models = await self.client.list(TRAINED_MODEL, "default")
        return sum(is_ready(model) or _is_set_aside(model) for model in models) == count

    async def pids(self) -> dict[str, int]:
        [pod] = await self.client.list(POD, "default")
        statuses, state = pod["status"]["containerStatuses"], self.cluster.home.run_state()
        if state is None:
            raise Failure("the local cluster has stopped")
        containers = {each["name"]: int(each["containerID"].removeprefix("process://")) for each in statuses}
        return containers | {name: state.components[name].pid for name in ("manager", "kube-apiserver")}


def _is_set_aside(model: AnyObject) -> bool:
    return Condition.of(model, "Loaded").reason == State.CRASHED_SERVER


async def burst(predictor: Predictor, count: int, victim: str | None) -> dict[str, Figure]:
    pids, todo = await predictor.pids(), iter(range(count))

    async def apply_some() -> None:
        for number in todo:
            await predictor.apply(number)

    cpu_before, began = {name: cpu_seconds(pid) for name, pid in pids.items()}, time.monotonic()
    async with asyncio.TaskGroup() as group:
        for _ in range(16):
            group.create_task(apply_some())
        for number in range(count):
            await (predictor.wait_for_outcome if victim else predictor.wait_for_answer)(number)
            if victim and number == count // 10:
                os.kill(pids[victim], signal.SIGKILL)
    figures = {f"{count:,} models all answer": Figure(time.monotonic() - began, "s")}
    await until("every model to be Ready", lambda: predictor.are_ready(count), limit=900, pause=1)
    figures[f"All {count:,} report Ready"] = Figure(time.monotonic() - began, "s")

    if victim:
        answering = [await predictor.answers(number) for number in range(count)]
        return figures | {f"Models that answer, though {victim} was killed": Figure(sum(answering))}
    cpu = {f"CPU of {name}": Figure(cpu_seconds(pid) - cpu_before[name], "s") for name, pid in pids.items()}
    return figures | cpu | {f"The agent's memory with {count:,} models": Figure(memory_mib(pids["agent"]), "MiB")}


async def singles(predictor: Predictor, first: int, count: int) -> dict[str, Figure]:
    """Every other model follows its predecessor at once, which is the worst case: the list rests after a write."""
    times = []
    for index in range(count):
        await asyncio.sleep(0 if index % 2 else 2)
        began = time.monotonic()
        await predictor.apply(first + index)
        await predictor.wait_for_answer(first + index)
        times.append(time.monotonic() - began)
    return {
        "One more answers, typical": Figure(statistics.median(times[::2]), "s"),
        "One more answers, slowest": Figure(max(times), "s"),
    }


async def measure(cluster: LocalCluster, files: str, count: int, more: int, victim: str | None) -> dict[str, Figure]:
    async with await Client.connect(cluster.home.kubeconfig) as client, cluster.client("host") as http:
        predictor = Predictor(cluster, client, http, files)
        figures = await burst(predictor, count, victim)
        return figures if victim else figures | await singles(predictor, count, more)


@click.command(help=__doc__)
@click.option("--models", type=click.IntRange(1), default=500, show_default=True, help="The size of the burst.")
@click.option("--more", type=click.IntRange(1), default=10, show_default=True, help="Models to add singly after it.")
@click.option("--kill", type=click.Choice(["agent", "kserve-container", "manager"]), help="Kill this during the burst.")
def main(models: int, more: int, kill: str | None) -> None:
    with model_files(models + more) as files, local_cluster() as cluster:
        cluster.up("-", stdin=json.dumps(_HOST))
        figures = run(measure(cluster, files, models, more, kill))
    print(table(["", "Measured"], ([label, cell(figure)] for label, figure in figures.items())))


if __name__ == "__main__":
    main()

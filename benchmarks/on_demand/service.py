"""The InferenceService that loads on demand, and its TrainedModels."""

import asyncio
import json
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from benchmarks.harness.failure import Failure
from benchmarks.harness.local_cluster import LocalCluster
from benchmarks.harness.waiting import until
from benchmarks.on_demand.catalog import Model
from benchmarks.on_demand.mirror import NAMESPACE, Mirror, mirror
from benchmarks.on_demand.replicas import Crashes, Replicas
from benchmarks.on_demand.workload import REPLICAS
from serving.api.inference_service import INFERENCE_SERVICE
from serving.api.model_loading import MODEL_DISK, MODEL_LOADING, ON_DEMAND
from serving.http.urls import Origin
from serving.kube.client import Client
from serving.kube.kinds import CONFIG_MAP, POD
from serving.kube.objects import Key, is_ready
from serving.trained_model.api import TRAINED_MODEL

MOST_ROOM = REPLICAS * 128 * 2**20
"""What the limit leaves after the agent's margin of 32 MiB, if the server takes as little as 160 MiB by itself."""

_NAME = "host"
_MEMORY = {"memory": "320Mi"}
_MODEL = {"modelFormat": {"name": "sklearn"}, "resources": {"requests": _MEMORY, "limits": _MEMORY}}
# Ray keeps no files, so neither does Salver: on both, every miss downloads.
_ANNOTATIONS = {MODEL_LOADING: ON_DEMAND, MODEL_DISK: "0"}
_CONNECTIONS = 16


@dataclass(frozen=True)
class Service:
    client: Client
    manager_pid: int
    replicas: Replicas
    crashes: Crashes
    readiness: Mirror[bool]
    """Of the TrainedModels."""
    config_maps: Mirror[None]

    @property
    def writes(self) -> int:
        """To TrainedModels and ConfigMaps, so far."""
        return self.readiness.writes + self.config_maps.writes

    @property
    def ready_models(self) -> int:
        return sum(self.readiness.values.values())

    async def register(self, models: Sequence[Model], files: Origin) -> None:
        todo = iter(models)

        async def apply_some() -> None:
            for model in todo:
                source = {"storageUri": f"http://{files}{model.path}", "framework": "sklearn"}
                spec = {"inferenceService": _NAME, "model": source | {"memory": f"{-(-model.memory // 1024)}Ki"}}
                metadata = {"name": model.name, "namespace": NAMESPACE}
                await self.client.apply(TRAINED_MODEL, TRAINED_MODEL.manifest(metadata, spec=spec))

        async with asyncio.TaskGroup() as group:
            for _ in range(_CONNECTIONS):
                group.create_task(apply_some())

    async def wait_for_models(self, count: int) -> None:
        """For as long as more become Ready."""
        while (ready := self.ready_models) < count:
            await self._wait_for_more_than(ready)

    async def start_update(self) -> None:
        change = {"spec": {"predictor": {"model": {"env": [{"name": "REVISION", "value": "2"}]}}}}
        await self.client.patch(INFERENCE_SERVICE, Key(NAMESPACE, _NAME), change)

    async def _wait_for_more_than(self, ready: int) -> None:
        await until(f"more than {ready:,} models to be Ready", lambda: self.ready_models > ready, limit=300, pause=0.2)


def start_service(cluster: LocalCluster) -> None:
    spec = {"predictor": {"minReplicas": REPLICAS, "maxReplicas": REPLICAS, "model": _MODEL}}
    manifest = INFERENCE_SERVICE.manifest({"name": _NAME, "annotations": _ANNOTATIONS}, spec=spec)
    cluster.up("-", stdin=json.dumps(manifest))


@asynccontextmanager
async def watch_service(cluster: LocalCluster, seed: int) -> AsyncIterator[Service]:
    if (state := cluster.home.run_state()) is None:
        raise Failure("the local cluster has stopped")
    crashes = Crashes()
    async with (
        await Client.connect(cluster.home.kubeconfig) as client,
        mirror(client, POD, crashes.read_pod) as pods,
        mirror(client, TRAINED_MODEL, is_ready) as readiness,
        mirror(client, CONFIG_MAP, lambda _: None) as config_maps,
    ):
        replicas = Replicas(pods, seed)
        await until(f"{REPLICAS} Ready replicas", lambda: len(replicas.serving()) == REPLICAS, limit=120)
        yield Service(client, state.components["manager"].pid, replicas, crashes, readiness, config_maps)

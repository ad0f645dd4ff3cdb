"""The protocol that a multi-model service speaks, which decides the path in its models' URLs."""

import asyncio
from collections.abc import Callable
from functools import cached_property

from serving.api.endpoints import declared_protocol
from serving.api.inference_service import InferenceService
from serving.api.runtime import CLUSTER_SERVING_RUNTIME, SERVING_RUNTIME, ServingRuntime
from serving.kube.cluster import Cluster
from serving.kube.informer import Informer
from serving.kube.objects import Key, Manifest
from serving.render.server_types import bind

_DEFAULT = "v1"


class Protocols:
    """`changed` is called when any runtime changes."""

    def __init__(self, cluster: Cluster, changed: Callable[[], None]) -> None:
        self._cluster, self._changed = cluster, changed

    async def of(self, service: InferenceService) -> str:
        """A runtime that is chosen automatically speaks what the spec asks for. One that is named may speak only V2."""
        model, declared = service.spec.predictor.model, declared_protocol(service.spec.predictor)
        if declared or service.spec.transformer or not (model and model.runtime):
            return declared or _DEFAULT
        local, shared = self._runtimes
        await asyncio.gather(local.wait_briefly(), shared.wait_briefly())
        runtime = local.get(Key(service.namespace, model.runtime)) or shared.get(Key("", model.runtime))
        bound = bind(model, ServingRuntime.parse(runtime), service.name).model.protocol_version if runtime else None
        return bound or _DEFAULT

    @cached_property
    def _runtimes(self) -> list[Informer[Manifest]]:
        caches = [self._cluster.watch(kind, optional=True) for kind in (SERVING_RUNTIME, CLUSTER_SERVING_RUNTIME)]
        for cache in caches:
            cache.on_change(lambda _: self._changed())
        return caches

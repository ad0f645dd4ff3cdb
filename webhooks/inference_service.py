"""The mutating webhook of InferenceServices, which fills in their defaults."""

import asyncio

from serving.api.defaulting import default_service
from serving.api.local_model import LOCAL_MODEL_CACHE, LOCAL_MODEL_NAMESPACE_CACHE
from serving.context import Context
from serving.kube.cluster import Cluster
from serving.kube.objects import Manifest, is_terminating, key_of
from webhooks.review import Handler, Request, Response, allow, deny, patch

_SYNC_SECONDS = 5


def service_defaulter(context: Context) -> Handler:
    async def default(request: Request) -> Response:
        config = context.config.current
        if is_terminating(request.object):
            return allow()
        try:
            caches = await _model_caches(context.cluster, request.namespace) if config.local_model.enabled else []
            return patch(request.object, default_service(request.object, config, request.old_object, caches))
        except TimeoutError:
            return deny("localModel is enabled, but the local model caches cannot be listed; see the manager's log")

    return default


async def _model_caches(cluster: Cluster, namespace: str) -> list[Manifest]:
    """The namespace's caches, then the cluster's. Few clusters have any, so they are watched only once asked for."""
    namespaced = cluster.watch(LOCAL_MODEL_NAMESPACE_CACHE, optional=True)
    shared = cluster.watch(LOCAL_MODEL_CACHE, optional=True)
    async with asyncio.timeout(_SYNC_SECONDS):
        await namespaced.wait_synced()
        await shared.wait_synced()
    return [*sorted(namespaced.list(namespace), key=key_of), *sorted(shared.list(), key=key_of)]

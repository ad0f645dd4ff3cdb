"""Admission of InferenceServices: defaulting, then validation."""

import asyncio

from pydantic import ValidationError

from configmap.decoding import ConfigError
from serving.api.defaulting import default_service
from serving.api.inference_service import InferenceService
from serving.api.local_model import LOCAL_MODEL_CACHE, LOCAL_MODEL_NAMESPACE_CACHE
from serving.api.problems import errors_in, parse_problems, warnings_in
from serving.api.validation.service import validate_service
from serving.context import Context
from serving.kube.cluster import Cluster
from serving.kube.objects import Manifest, key_of
from webhooks.annotations import check_own_annotations
from webhooks.review import Handler, Request, Response, allow, deny, patch

_SYNC_SECONDS = 5


def routes(context: Context) -> dict[str, Handler]:
    async def default(request: Request) -> Response:
        config = context.config.current
        if request.object.get("metadata", {}).get("deletionTimestamp"):
            return allow()
        try:
            caches = await _model_caches(context.cluster, request.namespace) if config.local_model.enabled else []
            return patch(request.object, default_service(request.object, config, request.old_object, caches))
        except ConfigError as error:
            return deny(str(error))
        except TimeoutError:
            return deny("localModel is enabled, but the local model caches cannot be listed; see the manager's log")

    async def validate(request: Request) -> Response:
        try:
            service = InferenceService.parse(request.object)
            old = InferenceService.parse(request.old_object) if request.old_object else None
            problems = validate_service(service, context.config.current, old, [check_own_annotations])
        except ValidationError as error:
            return deny(parse_problems(error))
        except ConfigError as error:
            return deny(str(error))
        errors, warnings = errors_in(problems), warnings_in(problems)
        return deny(errors, warnings) if errors else allow(warnings)

    return {
        "/mutate-serving-kserve-io-v1beta1-inferenceservice": default,
        "/validate-serving-kserve-io-v1beta1-inferenceservice": validate,
    }


async def _model_caches(cluster: Cluster, namespace: str) -> list[Manifest]:
    """The namespace's caches, then the cluster's. Few clusters have any, so they are watched only once asked for."""
    namespaced = cluster.watch(LOCAL_MODEL_NAMESPACE_CACHE, optional=True)
    shared = cluster.watch(LOCAL_MODEL_CACHE, optional=True)
    async with asyncio.timeout(_SYNC_SECONDS):
        await namespaced.wait_synced()
        await shared.wait_synced()
    return [*sorted(namespaced.list(namespace), key=key_of), *sorted(shared.list(), key=key_of)]

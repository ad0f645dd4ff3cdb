"""Bringing a running cluster up to date with the user's files and disk."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import cast

from salver.files.documents import Document
from salver.local.applying import apply_all
from salver.local.home import Home
from salver.local.local_paths import fingerprint, model_versions
from salver.local.model_copies import VERSION_ANNOTATION, ModelCopies
from salver.local.resources import KINDS, deployment_of, list_all, runs_in
from salver.local.restarts import current_pods, find_restarts, restart
from salver.local.scope import RUNTIMES, Scope, runtime_of
from serving.api.inference_service import INFERENCE_SERVICE
from serving.api.status import ServingObject
from serving.diagnosis.pods import CRASHED, diagnose_pod
from serving.kube.client import Client
from serving.kube.kinds import DEPLOYMENT, POD
from serving.kube.objects import Manifest, Reference, annotations_of, is_controlled_by, is_observed, is_ready, key_of
from serving.kube.shapes import Deployment, Pod

_RUNTIME_SECONDS = 3


async def deploy(
    client: Client, home: Home, documents: Sequence[Document], namespace: str, show: Callable[[str], object]
) -> list[ServingObject]:
    """Apply, and restart what was edited. Returns what to wait for: the files' resources, and any they affect."""
    scope = Scope.of([document.object for document in documents], namespace)
    runtimes = await _runtimes(client, scope)
    earlier = await client.list(DEPLOYMENT) if runtimes else []
    copies = ModelCopies(home.models)
    await _discard_unused(client, copies)
    await asyncio.to_thread(_keep_models, documents, copies)
    applied = await apply_all(client, documents, namespace)

    resources = await list_all(client)
    edited = {
        reference
        for reference, spec in (await _runtimes(client, scope)).items()
        if runtimes.get(reference, spec) != spec
    }
    await _until_rendered(client, [each for each in resources if runtime_of(each) in edited], earlier)

    pods = current_pods(await client.list(POD), await client.list(DEPLOYMENT))
    own_pods = scope.pods(resources, pods)
    restarts = await find_restarts(client, home, own_pods)
    for each in restarts:
        show(f"Restarting {each}")
        await restart(client, each.deployment)
    restarted = {None, *(each.deployment for each in restarts)}
    await _retry_crashed(client, [pod for pod in own_pods if deployment_of(pod) not in restarted], applied)

    # An object with `generateName` is known only by its uid.
    uids = {obj["metadata"]["uid"] for obj in (*applied, *scope.resources(resources, pods))}
    return [resource for resource in resources if resource["metadata"]["uid"] in uids]


def _keep_models(documents: Sequence[Document], copies: ModelCopies) -> None:
    for document in documents:
        for version, paths in model_versions(document.object).items():
            if version in copies.versions():
                continue
            copies.keep(version, paths)
            if fingerprint(paths) != version:  # It was being saved meanwhile.
                copies.discard([version])


async def _discard_unused(client: Client, copies: ModelCopies) -> None:
    if kept := copies.versions():
        used = {version for each in await client.list(INFERENCE_SERVICE) for version in model_versions(each)}
        templates = [each["spec"]["template"] for each in await client.list(DEPLOYMENT)]
        used |= {annotations_of(each).get(VERSION_ANNOTATION, "") for each in (*templates, *await client.list(POD))}
        await asyncio.to_thread(copies.discard, kept - used)


async def _retry_crashed(client: Client, pods: Sequence[Pod], applied: Sequence[Manifest]) -> None:
    """The cure may be one that no digest shows, such as an installed library, and a back-off lasts up to a minute."""
    ours = [cast(ServingObject, obj) for obj in applied if any(kind.describes(obj) for kind in KINDS)]
    changed = [resource for resource in ours if not is_observed(resource)]
    for pod in pods:
        has_crashed = not is_ready(pod) and diagnose_pod(pod).reason == CRASHED
        if has_crashed and not any(runs_in(resource, pod) for resource in changed):
            await client.delete(POD, key_of(pod))


async def _runtimes(client: Client, scope: Scope) -> dict[Reference, Manifest]:
    """The stored spec of each of the files' runtimes that exists."""
    stored = {(kind, key): await client.get(kind, key) for kind, key in scope.objects if kind in RUNTIMES}
    return {reference: runtime["spec"] for reference, runtime in stored.items() if runtime}


async def _until_rendered(client: Client, services: Sequence[ServingObject], earlier: Sequence[Deployment]) -> None:
    """No status says whether the manager has seen an edited runtime, and the edit may change no Deployment."""
    versions = {(key_of(each), each["metadata"]["generation"]) for each in earlier}
    deadline = time.monotonic() + _RUNTIME_SECONDS
    while services and time.monotonic() < deadline:
        await asyncio.sleep(0.1)
        changed = [
            each
            for each in await client.list(DEPLOYMENT)
            if (key_of(each), each["metadata"]["generation"]) not in versions
        ]
        services = [service for service in services if not any(is_controlled_by(each, service) for each in changed)]

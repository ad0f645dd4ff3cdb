"""A fresh install, a takeover from KServe and an upgrade: one procedure, which is safe to repeat."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from configmap.decoding import CONFIG_MAP_NAME
from salver import manifests
from salver.errors import UserError
from salver.install import discovery, waiting
from salver.install.adaptation import Existing, adapt, config_edits, is_ours
from salver.install.backup import render_backup
from salver.install.bundle import CONFINED, MANAGER, PART_OF, Options, bundle, describe, kind_of
from serving.api.inference_service import INFERENCE_SERVICE
from serving.api.runtime import CLUSTER_SERVING_RUNTIME
from serving.api.status import ServingObject
from serving.kube import kinds
from serving.kube.client import Client
from serving.kube.errors import ApiError, Conflict, NotFound
from serving.kube.handover import hand_over
from serving.kube.objects import AnyObject, Key, Manifest, key_of
from serving.kube.shapes import Deployment

FIELD_MANAGER = "salver-install"
_OLDEST_KUBERNETES = (1, 30)  # For a webhook's matchConditions and a container's preStop sleep.
_READS_AT_ONCE = 4  # Each further one opens a connection, whose handshake costs more than several reads.


@dataclass(frozen=True)
class Installation:
    options: Options
    manager: Deployment | None
    """The Deployment that runs now, KServe's or Salver's."""
    apply: list[Manifest]
    kept: list[Manifest]
    config_edits: dict[str, str]
    delete: list[Manifest]
    ca_bundle: str | None

    @property
    def over_kserve(self) -> bool:
        return self.manager is not None and not discovery.is_salver(self.manager)


async def prepare(client: Client, flags: Mapping[str, Any]) -> Installation:
    """Read the cluster and decide. Nothing is written, so a refusal leaves no trace.

    `flags` are the fields of `Options`. None means as it is installed now, or else the default.
    """
    await _refuse_old_kubernetes(client)
    namespace = flags["namespace"] or await discovery.find_namespace(client) or Options.namespace
    await discovery.refuse_other_managers(client, namespace)
    manager = await client.get(kinds.DEPLOYMENT, Key(namespace, MANAGER))
    given = {name: value for name, value in flags.items() if value is not None}
    options = replace(_installed_options(namespace, manager), **given)
    services = await discovery.list_if_served(client, INFERENCE_SERVICE)
    if options.single_namespace:
        _refuse_services_elsewhere(services, namespace)

    crds = manifests.crds()
    for crd in crds:
        crd["metadata"].setdefault("labels", {}).update(PART_OF)
    objects = crds + bundle(options)
    await _refuse_without_istio(client, objects)
    live = await find_live(client, objects)
    runtimes = await discovery.list_if_served(client, CLUSTER_SERVING_RUNTIME)
    existing = Existing({describe(obj): obj for obj in live}, bool(services) or not all(map(is_ours, runtimes)))

    shipped_config = next(obj for obj in objects if obj["metadata"]["name"] == CONFIG_MAP_NAME)
    config = existing.counterpart(shipped_config)
    if services and not config:
        await _refuse_losing_settings(client, namespace)
    if manager is None:
        _refuse_foreign_certificate(existing, namespace)
    edits = config_edits(shipped_config, config, options) if config else {}
    apply = adapt(objects, existing, options)
    applied = set(map(describe, apply))
    if manager and not discovery.is_salver(manager):
        apply.insert(0, render_backup(namespace, live))

    # The bindings of the other scope: the cluster-wide ones would make a single-namespace install a pretence.
    other_scope = bundle(replace(options, single_namespace=not options.single_namespace))
    stale = [obj for obj in other_scope if obj["kind"].endswith("Binding") and describe(obj) not in applied]
    kept = [obj for obj in live if describe(obj) not in applied]
    return Installation(options, manager, apply, kept, edits, await find_live(client, stale), existing.ca_bundle)


async def carry_out(client: Client, installation: Installation, deadline: waiting.Deadline) -> None:
    namespace = installation.options.namespace
    for obj in installation.apply:
        try:
            if obj["metadata"]["name"] == MANAGER and installation.over_kserve:
                await _take_ownership(client, obj)
            applied = await client.apply(kind_of(obj), obj)
        except ApiError as error:
            raise UserError(f"{describe(obj)} was refused: {error}") from error
        if installation.ca_bundle:
            await _copy_ca_bundle(client, applied, installation.ca_bundle)
        if kinds.CUSTOM_RESOURCE_DEFINITION.describes(obj):
            await deadline.until_clear(partial(waiting.crd_obstacle, client, obj["metadata"]["name"]))
    if installation.config_edits:
        await client.patch(kinds.CONFIG_MAP, Key(namespace, CONFIG_MAP_NAME), {"data": installation.config_edits})
    for obj in installation.delete:
        await client.delete(kind_of(obj), key_of(obj))


async def wait_until_serving(client: Client, objects: Sequence[AnyObject], deadline: waiting.Deadline) -> None:
    """Until the Deployments among `objects` have rolled out, one of their managers leads and admission works."""
    deployments = [key_of(obj) for obj in objects if kinds.DEPLOYMENT.describes(obj)]
    for key in deployments:
        await deadline.until_clear(partial(waiting.rollout_obstacle, client, key))
    namespace = deployments[0].namespace
    await deadline.until_clear(partial(waiting.leader_obstacle, client, Key(namespace, MANAGER)))
    await deadline.until_clear(partial(waiting.webhook_obstacle, client, namespace))


async def find_live(client: Client, objects: list[Manifest]) -> list[Manifest]:
    """The cluster's own version of each object that it has."""
    connections = asyncio.Semaphore(_READS_AT_ONCE)

    async def read(obj: Manifest) -> Manifest | None:
        async with connections:
            return await client.get(kind_of(obj), key_of(obj))

    return [live for live in await asyncio.gather(*map(read, objects)) if live]


def _installed_options(namespace: str, manager: Deployment | None) -> Options:
    container = discovery.main_container(manager) if manager and discovery.is_salver(manager) else {}
    installed_from = re.match(r"(.+)/manager[:@]", container.get("image", ""))
    registry = installed_from[1] if installed_from else Options.registry
    return Options(namespace, registry, single_namespace=CONFINED in container.get("args", ()))


async def _take_ownership(client: Client, deployment: Manifest) -> None:
    """Become the owner of all of KServe's Deployment, so that the apply removes its metrics proxy and its command."""
    while live := await client.get(kinds.DEPLOYMENT, key_of(deployment)):
        # The Deployment controller's entry is for the status subresource, and is left alone.
        entries = live["metadata"].get("managedFields") or ()
        live["metadata"]["managedFields"] = [
            entry if entry.get("subresource") else entry | {"manager": client.field_manager} for entry in entries
        ]
        owners = hand_over(live, deployment, client.field_manager, lambda _: True) or live["metadata"]["managedFields"]
        change = {"metadata": {"managedFields": owners, "resourceVersion": live["metadata"]["resourceVersion"]}}
        with suppress(Conflict):
            await client.patch(kinds.DEPLOYMENT, key_of(live), change)
            return


async def _copy_ca_bundle(client: Client, obj: Manifest, ca_bundle: str) -> None:
    """An added webhook is served with the same certificate as the others, whose issuer may not know of it.

    This is a patch, since the next apply would remove what this one had set.
    """
    bare = [hook["name"] for hook in obj.get("webhooks", ()) if not hook["clientConfig"].get("caBundle")]
    if bare:
        hooks = [{"name": name, "clientConfig": {"caBundle": ca_bundle}} for name in bare]
        order = [{"name": hook["name"]} for hook in obj["webhooks"]]
        await client.patch(
            kind_of(obj), key_of(obj), {"webhooks": hooks, "$setElementOrder/webhooks": order}, type="strategic"
        )


async def _refuse_old_kubernetes(client: Client) -> None:
    version = (await client.request("GET", "/version"))["gitVersion"]
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_KUBERNETES:
        raise UserError(f"the cluster runs Kubernetes {version}; Salver needs 1.{_OLDEST_KUBERNETES[1]} or later")


async def _refuse_without_istio(client: Client, objects: list[Manifest]) -> None:
    for gateway in (obj for obj in objects if obj["kind"] == "Gateway"):
        try:
            await client.list(kind_of(gateway), key_of(gateway).namespace)
        except NotFound as error:
            raise UserError("--istio-gateway needs Istio, and the cluster does not serve its Gateway kind") from error


async def _refuse_losing_settings(client: Client, namespace: str) -> None:
    for config in await client.list(kinds.CONFIG_MAP, fields=f"metadata.name={CONFIG_MAP_NAME}"):
        raise UserError(
            f"the models were made from {describe(config)}, and other settings could restart them. "
            f"Install in that namespace, or copy it to {namespace} first."
        )


def _refuse_foreign_certificate(existing: Existing, namespace: str) -> None:
    if existing.injected_from and existing.injected_from.partition("/")[0] != namespace:
        raise UserError(
            f"the webhooks trust Certificate {existing.injected_from}, which a manager in {namespace} cannot use. "
            "Install in that namespace, or delete KServe's webhook configurations first."
        )


def _refuse_services_elsewhere(services: list[ServingObject], namespace: str) -> None:
    if elsewhere := sorted({key_of(service).namespace for service in services} - {namespace}):
        raise UserError(
            f"an install confined to {namespace} would abandon the InferenceServices in {', '.join(elsewhere[:10])}"
        )

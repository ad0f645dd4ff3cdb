"""The return to KServe, in an order that strands no model.

Without the ConfigMap's `salver` key, Salver behaves as KServe does. So its own manager wakes the sleeping services and
swaps its routes for KServe's, making each new one before it removes the old, and only then gives up its place.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import click

from configmap.config import load_config
from configmap.decoding import CONFIG_MAP_NAME
from salver import rollouts
from salver.errors import UserError
from salver.install import discovery, scaled_to_zero
from salver.install.assessment import Impact, for_each_parent, impact_on
from salver.install.backup import BACKUP, read_backup, restore
from salver.install.bundle import describe
from salver.install.installation import wait_until_serving
from salver.install.removal import find_control_plane, remove
from salver.install.report import impact_lines
from salver.install.waiting import Deadline
from salver.kinds import PARENTS, parent_kind_of
from salver.preview.children import plan_parent
from salver.preview.snapshot import Snapshot
from serving.api.access import AUTH_SECRET, access_mode
from serving.api.conditions import Condition
from serving.api.inference_service import INFERENCE_SERVICE
from serving.api.own_annotations import OWN_PREFIX
from serving.api.status import ServingObject
from serving.diagnosis.deployments import is_serving
from serving.kube import kinds
from serving.kube.client import Client
from serving.kube.drift import DIGEST_ANNOTATION
from serving.kube.objects import Key, Manifest, Object, annotations_of, condition_of, is_ready, key_of
from serving.kube.shapes import Deployment, data_of
from serving.plan.registry import kind_of
from serving.plan.rollout import ROLLED_OUT
from serving.scale_to_zero.restore import restore_services
from serving.view import View
from serving.wording import some_of

_SAVED_KEY = "_salver"
"""Where the `salver` key's settings are kept. Both managers ignore a key that they do not know."""

# With these reasons, the spec asks for a revision that is known to be bad, or not known to be good.
_UNPROVEN = ("Aborted", "RolledBack", "CanaryNotReady")
_WITHOUT_BACKUP = """\
Salver now does only what KServe would. Run `salver uninstall`, install KServe v0.20.0 in its place,
and run this command again to remove anything that is left."""


@dataclass(frozen=True)
class Revert:
    manager: Deployment
    settings: str | None
    """The `salver` key."""
    kserve: list[Manifest] | None
    """What `salver install` replaced, if it did."""
    mid_rollout: list[ServingObject]
    sleeping: list[Key]
    protected: list[str]
    """The services and graphs that ask for keys."""
    impacts: list[Impact]

    @property
    def namespace(self) -> str:
        return key_of(self.manager).namespace

    @property
    def salver_runs(self) -> bool:
        return discovery.is_salver(self.manager) and is_serving(self.manager)

    def lines(self) -> Iterator[str]:
        if self.protected:
            yield f"KServe checks no keys, so anybody will be able to call {some_of(self.protected)}."
        for service in self.mid_rollout:
            yield f"{describe(service)}: its new revision gets all the traffic. {_rollout_of(service).message}"
        if self.sleeping:
            yield f"These keep at least one pod from now on: {some_of(self.sleeping)}."
        if self.settings is not None:
            yield f"The `salver` key of {CONFIG_MAP_NAME} is renamed `{_SAVED_KEY}`, so its routing and hardening end."
        yield from impact_lines(self.impacts)
        if marked := [describe(each.parent) for each in self.impacts if _has_our_settings(each.parent)]:
            yield f"But KServe copies `{OWN_PREFIX}` annotations into pod templates, so it will restart these"
            yield f"unless you remove them first: {some_of(marked)}."
        if self.kserve and discovery.is_salver(self.manager):
            yield "KServe's manager and webhooks are then put back as they were, and Salver is removed."


async def prepare(client: Client, namespace: str | None) -> Revert:
    manager = await discovery.find_manager(client, namespace)
    namespace = key_of(manager).namespace
    revert = Revert(
        manager,
        (await _config_data(client, namespace)).get("salver"),
        await read_backup(client, namespace),
        await _mid_rollout(client) if discovery.is_salver(manager) else [],
        await scaled_to_zero.behind_activator(client),
        await _protected(client),
        await for_each_parent(await _as_on_kserve(client, namespace), impact_on),
    )
    # With no manager there is no webhook either, so the user could not mend the spec if we insisted.
    if revert.salver_runs and (unfit := [each for each in revert.mid_rollout if _rollout_of(each).reason in _UNPROVEN]):
        causes = "".join(f"\n  {describe(each)}: {_rollout_of(each).message}" for each in unfit)
        raise UserError(f"KServe would give these revisions all the traffic. Apply the last good spec first:{causes}")
    if revert.salver_runs and revert.protected:
        raise UserError(
            f"KServe checks no keys, and would let anybody call {some_of(revert.protected)}. "
            f"Protect them in another way and remove the annotation {AUTH_SECRET}, or delete them."
        )
    return revert


async def _protected(client: Client) -> list[str]:
    parents = [each for kind in PARENTS for each in await discovery.list_if_served(client, kind)]
    return [describe(each) for each in parents if access_mode(each) == "keys"]


async def carry_out(client: Client, revert: Revert, deadline: Deadline) -> None:
    if revert.salver_runs:
        for service in revert.mid_rollout:
            await _promote(client, key_of(service))
        await deadline.until_clear(partial(_rollout_obstacle, client))
    if revert.settings is not None:
        renamed = {"salver": None, _SAVED_KEY: revert.settings}
        await client.patch(kinds.CONFIG_MAP, Key(revert.namespace, CONFIG_MAP_NAME), {"data": renamed})
    if revert.salver_runs:
        await deadline.until_clear(partial(scaled_to_zero.wake_obstacle, client))
        await deadline.until_clear(partial(_leftover_obstacle, client, revert.namespace))

    if discovery.is_salver(revert.manager):
        if not revert.kserve:
            click.echo(_WITHOUT_BACKUP)
            return
        # The Deployment goes last: a run that is interrupted before it still finds Salver's, and starts over.
        for saved in sorted(revert.kserve, key=kinds.DEPLOYMENT.describes):
            await restore(client, saved)
    await wait_until_serving(client, [revert.manager], deadline)
    await _remove_leftovers(client, revert)
    click.echo("KServe is back.")


async def _remove_leftovers(client: Client, revert: Revert) -> None:
    """What a manager that was not running could not do, and then Salver itself."""
    for service in await restore_services(client, revert.namespace):
        click.echo(f"Woke {service}")
    for child in await _leftovers(client, revert.namespace):
        await client.delete(kind_of(child), key_of(child), uid=child["metadata"]["uid"])
        click.echo(f"Deleted {describe(child)}")
    # KServe's objects bear Salver's label if its manifests were applied over Salver's by hand.
    kserves = ("kserve-", ".serving.kserve.io")
    salvers = [
        obj
        for obj in await find_control_plane(client, revert.namespace)
        if not any(mark in key_of(obj).name for mark in kserves)
        or (revert.kserve and describe(obj) not in map(describe, revert.kserve))
    ]
    await remove(client, salvers)
    await client.delete(kinds.CONFIG_MAP, Key(revert.namespace, BACKUP))


async def _as_on_kserve(client: Client, namespace: str) -> Snapshot:
    data = {key: text for key, text in (await _config_data(client, namespace)).items() if key != "salver"}
    snapshot = await Snapshot.take(client, namespace, whole=True)
    snapshot.cluster_info = replace(snapshot.cluster_info, config=load_config(data)[0], kserve_templates=True)
    return snapshot


async def _config_data(client: Client, namespace: str) -> dict[str, str]:
    return data_of(await client.get(kinds.CONFIG_MAP, Key(namespace, CONFIG_MAP_NAME)))


async def _leftovers(client: Client, namespace: str) -> list[Object]:
    """The children that Salver made, and that KServe would neither keep up nor remove."""
    unwanted = await for_each_parent(await _as_on_kserve(client, namespace), _unwanted)
    return [child for children in unwanted for child in children if DIGEST_ANNOTATION in annotations_of(child)]


def _unwanted(parent: ServingObject, view: View) -> list[Object]:
    # The manager keeps the routes of a service that is not Ready, so waiting for those would never end.
    return parent_kind_of(parent).unwanted(plan_parent(parent, view), parent, view) if is_ready(parent) else []


async def _leftover_obstacle(client: Client, namespace: str) -> str | None:
    names = list(map(describe, await _leftovers(client, namespace)))
    return f"the manager has not yet replaced {some_of(names)}" if names else None


def _has_our_settings(parent: ServingObject) -> bool:
    components = [each for each in parent["spec"].values() if isinstance(each, dict)]
    holders = [parent["metadata"], *components]
    keys = (key for holder in holders for field in ("annotations", "labels") for key in holder.get(field) or ())
    return any(key.startswith(OWN_PREFIX) for key in keys)


def _rollout_of(service: ServingObject) -> Condition:
    return Condition.of(service, ROLLED_OUT)


async def _mid_rollout(client: Client) -> list[ServingObject]:
    """The services that run two revisions, or one that is not the spec's."""
    services = await discovery.list_if_served(client, INFERENCE_SERVICE)
    in_place = ("MultiNode", "Updating")
    known = (each for each in services if condition_of(each, ROLLED_OUT))
    return [each for each in known if not _rollout_of(each).is_true and _rollout_of(each).reason not in in_place]


async def _promote(client: Client, key: Key) -> None:
    service = await client.get(INFERENCE_SERVICE, key)
    if service and _rollout_of(service).reason in ("Progressing", "WaitingForData"):
        await rollouts.promote(client, service)


async def _rollout_obstacle(client: Client) -> str | None:
    names = [key_of(service) for service in await _mid_rollout(client)]
    return f"the promotion of {some_of(names)} is under way" if names else None

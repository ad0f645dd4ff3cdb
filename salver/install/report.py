"""The report of `salver migrate`: what a switch to Salver would do, found by reading alone."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from configmap.config import load_config
from configmap.decoding import CONFIG_MAP_NAME
from salver import manifests
from salver.errors import UserError
from salver.install import discovery
from salver.install.assessment import Impact, for_each_parent, impact_on
from salver.install.bundle import WEBHOOK_KINDS, Options, bundle, describe
from salver.install.install_tools import protection_steps
from salver.install.installation import find_live
from salver.preview.changes import Change
from salver.preview.snapshot import Snapshot
from serving.api.runtime import CLUSTER_SERVING_RUNTIME
from serving.api.storage_container import CLUSTER_STORAGE_CONTAINER
from serving.kube import kinds
from serving.kube.client import Client
from serving.kube.objects import Key, Kind, Manifest, key_of
from serving.kube.shapes import Deployment, data_of
from serving.wording import counted

_ISSUER: Kind[Manifest] = Kind("cert-manager.io/v1", "Issuer", "issuers")
_CERTIFICATE: Kind[Manifest] = Kind("cert-manager.io/v1", "Certificate", "certificates")
_SHARED = ("Namespace", "ConfigMap", "Deployment", "Service", *(kind.name for kind in WEBHOOK_KINDS))


@dataclass(frozen=True)
class MigrationReport:
    manager: Deployment
    impacts: list[Impact]
    problems: list[str]
    """What is wrong with the cluster as a whole, or could not be read."""
    steps: list[str]
    """Lines for a shell, to run before the switch."""

    @property
    def needs_review(self) -> bool:
        return bool(self.problems) or any(impact.needs_review for impact in self.impacts)

    def lines(self) -> Iterator[str]:
        namespace, image = key_of(self.manager).namespace, discovery.main_container(self.manager)["image"]
        yield f"{'Salver' if discovery.is_salver(self.manager) else 'KServe'} ({image}) runs in namespace {namespace}."
        yield from (f"Problem: {problem}" for problem in self.problems)
        yield from impact_lines(self.impacts)
        if self.steps:
            yield from ("", "Before the switch, keep what Salver goes on using from being deleted or reverted:", "")
            yield from (f"  {step}" for step in self.steps)
            command = shlex.join(["salver", "install", "--namespace", namespace, "--registry", "REGISTRY"])
            yield from ("", "Then switch:", "", f"  {command}")

    def to_json(self) -> Manifest:
        return {
            "namespace": key_of(self.manager).namespace,
            "restarts": any(impact.disrupted for impact in self.impacts),
            "problems": self.problems,
            "resources": list(map(_impact_json, self.impacts)),
            "steps": self.steps,
        }


async def build_report(client: Client, namespace: str | None) -> MigrationReport:
    manager = await discovery.find_manager(client, namespace)
    namespace = key_of(manager).namespace
    config = await client.get(kinds.CONFIG_MAP, Key(namespace, CONFIG_MAP_NAME))
    if config is None:
        raise UserError(
            f"there is no ConfigMap {CONFIG_MAP_NAME} in namespace {namespace}, so no manager can be running"
        )
    snapshot = await Snapshot.take(client, namespace, whole=True)
    impacts = await for_each_parent(snapshot, impact_on)
    problems = [f"Salver would not accept {error}" for error in load_config(data_of(config))[1]]
    problems += [f"this report is incomplete, since you may not read {what}" for what in sorted(snapshot.unseen)]
    steps = [] if discovery.is_salver(manager) else protection_steps(await _needed_by_salver(client, namespace))
    return MigrationReport(manager, impacts, problems, steps)


def impact_lines(impacts: list[Impact]) -> Iterator[str]:
    affected = [impact for impact in impacts if impact.changes or impact.needs_review]
    for impact in affected:
        yield from ("", describe(impact.parent))
        if impact.modes:
            yield f"  mode: {impact.modes[0]} becomes {impact.modes[1]}"
        yield from (f"  {_change_line(change, impact)}" for change in impact.changes)
        yield from (f"  newly public: {address}" for address in impact.newly_public)
        yield from (f"  would fail, and be left running as it is: {failure}" for failure in impact.failures)

    disrupted = sum(len(impact.disrupted) for impact in impacts)
    modes, routes = sum(bool(impact.modes) for impact in impacts), sum(len(impact.newly_public) for impact in impacts)
    yield ""
    yield f"{len(affected)} of {len(impacts)} services and graphs would be affected."
    yield (
        f"The pods of {counted(disrupted, 'workload')} would restart or stop." if disrupted else "No pod would restart."
    )
    yield f"{counted(modes, 'resource')} would change mode." if modes else "Nothing would change mode."
    yield f"{counted(routes, 'route')} would become public." if routes else "No route would become public."


def _change_line(change: Change, impact: Impact) -> str:
    fields = f": {', '.join(change.paths)}" if change.paths else ""
    pods = (" (PODS RESTART)" if change.restarts else " (PODS STOP)") if change in impact.disrupted else ""
    return f"{change.action} {change.object['kind']} {change.key.name}{pods}{fields}"


def _impact_json(impact: Impact) -> Manifest:
    return {
        "kind": impact.parent["kind"],
        **key_of(impact.parent)._asdict(),
        "children": [
            {"kind": change.object["kind"], "name": change.key.name, "action": change.action, "paths": change.paths}
            | {"restarts": change in impact.disrupted}
            for change in impact.changes
        ],
        "mode": impact.modes and {"from": impact.modes[0], "to": impact.modes[1]},
        "newlyPublic": impact.newly_public,
        "failures": impact.failures,
    }


async def _needed_by_salver(client: Client, namespace: str) -> list[Manifest]:
    """The objects of KServe's install that Salver keeps or takes the place of."""
    shared = [obj for obj in bundle(Options(namespace)) if obj["kind"] in _SHARED]
    needed = await find_live(client, manifests.crds() + shared)
    for kind in (_ISSUER, _CERTIFICATE, CLUSTER_SERVING_RUNTIME, CLUSTER_STORAGE_CONTAINER):
        needed += await discovery.list_if_served(client, kind, namespace)
    return needed

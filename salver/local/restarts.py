"""Restarting the pods whose code, ConfigMaps or Secrets were edited after they started.

It is what `kubectl rollout restart` does, so no resource of the user's changes, and old pods serve until new ones can.
"""

import asyncio
import base64
import contextlib
import datetime
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from salver.local.home import Home
from salver.local.node.code_files import Code
from salver.local.node.inputs import differences, recorded_inputs, source_digests
from salver.local.resources import deployment_of, list_all
from salver.local.scope import Scope, containers_of, sources_read_by
from serving.diagnosis.pods import is_live
from serving.kube.client import Client
from serving.kube.errors import NotFound
from serving.kube.kinds import CONFIG_MAP, DEPLOYMENT, POD, SECRET
from serving.kube.objects import Key, Manifest, Reference, annotations_of, key_of
from serving.kube.shapes import Deployment, Pod
from serving.wording import printable, some_of

_RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"
_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?")


@dataclass(frozen=True)
class Restart:
    deployment: Key
    edits: Mapping[str, str]
    """The digest that each edited file, ConfigMap or Secret has now."""

    @property
    def causes(self) -> list[str]:
        return list(self.edits)

    def __str__(self) -> str:
        return f"{self.deployment.name}, since {some_of([printable(Path(each).name) for each in self.causes])} changed"


def current_pods(pods: Sequence[Pod], deployments: Sequence[Deployment]) -> list[Pod]:
    """Without those that are going, or that a restart is about to replace."""
    restarted = {key_of(each): annotations_of(each["spec"]["template"]).get(_RESTARTED_AT) for each in deployments}
    return [
        pod
        for pod in filter(is_live, pods)
        if (key := deployment_of(pod)) not in restarted or annotations_of(pod).get(_RESTARTED_AT) == restarted[key]
    ]


async def pods_in(client: Client, scope: Scope) -> list[Pod]:
    pods = current_pods(await client.list(POD), await client.list(DEPLOYMENT))
    return scope.pods(await list_all(client), pods)


async def pending_restarts(client: Client, home: Home, objects: Sequence[Manifest], namespace: str) -> list[Restart]:
    """Those that `salver up` would make, for objects that are not applied yet. It only reads."""
    scope = Scope.of(objects, namespace)
    proposed = {
        (kind, key): _as_stored(obj) for (kind, key), obj in scope.objects.items() if kind in (CONFIG_MAP, SECRET)
    }
    return await find_restarts(client, home, await pods_in(client, scope), proposed)


async def find_restarts(
    client: Client, home: Home, pods: Sequence[Pod], proposed: Mapping[Reference, Manifest] | None = None
) -> list[Restart]:
    sources: dict[Reference, Manifest | None] = dict(proposed or {})
    for reference in {reference for pod in pods for reference in sources_read_by(pod)} - sources.keys():
        sources[reference] = await client.get(*reference)
    return await asyncio.to_thread(_compare, home, pods, sources)


async def restart(client: Client, deployment: Key) -> None:
    # kubectl's stamp is in whole seconds, and two saves may fall within one.
    stamp = {_RESTARTED_AT: datetime.datetime.now(datetime.UTC).isoformat()}
    with contextlib.suppress(NotFound):
        await client.patch(DEPLOYMENT, deployment, {"spec": {"template": {"metadata": {"annotations": stamp}}}})


def _compare(home: Home, pods: Sequence[Pod], sources: Mapping[Reference, Manifest | None]) -> list[Restart]:
    on_disk = cache(Code.digests)
    edits: dict[Key, dict[str, str]] = {}
    for pod in pods:
        recorded = recorded_inputs(home.pods / pod["metadata"]["uid"])
        for container in containers_of(pod):
            if (inputs := recorded.get(container["name"])) and (key := deployment_of(pod)):
                now = on_disk(inputs.code) | source_digests(container, pod, lambda *reference: sources[reference])
                edits.setdefault(key, {}).update(differences(inputs.digests, now))
    return [Restart(key, edited) for key, edited in edits.items() if edited]


def _as_stored(obj: Manifest) -> Manifest:
    """Its entries as the API server would keep them. Any that it would refuse are left out."""

    def entries(field: str) -> dict[str, str]:
        found = obj[field] if isinstance(obj.get(field), dict) else {}
        return {key: value or "" for key, value in found.items() if isinstance(value, str | None)}

    def encoded(field: str) -> dict[str, str]:
        return {key: value for key, value in entries(field).items() if _BASE64.fullmatch("".join(value.split()))}

    if CONFIG_MAP.describes(obj):
        return {"data": entries("data"), "binaryData": encoded("binaryData")}
    plain = {key: base64.b64encode(value.encode()).decode() for key, value in entries("stringData").items()}
    return {"data": encoded("data") | plain}

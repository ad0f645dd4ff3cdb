"""Reads the facts about a resource, from its namespace alone, and does without what the user may not read."""

import asyncio
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from typing import TypeVar

import aiohttp

from graph.api import INFERENCE_GRAPH, InferenceGraph
from salver.local.resources import pod_label
from salver.top.sampling import Sample, Sampler
from salver.why.containers import Container, containers_of
from salver.why.facts import Facts
from serving.api.inference_service import INFERENCE_SERVICE
from serving.api.model_loading import loads_on_demand
from serving.api.status import ServingObject
from serving.diagnosis.disk import evicted_for_disk
from serving.diagnosis.pods import is_live
from serving.kube.client import METADATA_ONLY, Client, path_of
from serving.kube.errors import ApiError, Forbidden, NotFound
from serving.kube.kinds import DEPLOYMENT, EVENT, POD, SECRET, SERVICE_ACCOUNT
from serving.kube.objects import AnyKind, Key, Kind, Manifest, T, is_ready, key_of, labels_of
from serving.kube.shapes import Pod
from serving.trained_model.api import TRAINED_MODEL, parent_name
from serving.trained_model.cache_report import CacheReport

_LOG_TAIL = {"tailLines": "400", "limitBytes": str(1 << 20)}
_MOST_EXPLAINED_STEPS = 5
_MOST_NAMED_PODS = 3

Answer = TypeVar("Answer")


async def gather_facts(client: Client, resource: ServingObject) -> Facts:
    """Raises `KubeError` if the API server does not answer. What it forbids is listed in the facts."""
    return await _Reader(client, key_of(resource).namespace).facts(resource)


class _Reader:
    def __init__(self, client: Client, namespace: str) -> None:
        self._client = client
        self._namespace = namespace
        self.unseen: set[str] = set()

    async def facts(self, resource: ServingObject) -> Facts:
        if TRAINED_MODEL.describes(resource):
            return await self._model_facts(resource)
        is_graph = INFERENCE_GRAPH.describes(resource)
        selector = "=".join(pod_label(resource))
        steps = InferenceGraph.parse(resource).spec.service_names if is_graph else []
        deployments, pods, related = await asyncio.gather(
            self._list(DEPLOYMENT, labels=selector), self._list(POD, labels=selector), self._steps(steps)
        )
        evicted = list(filter(None, map(evicted_for_disk, _by_template(pods or ()))))
        if pods is not None:
            pods = sorted(filter(is_live, pods), key=lambda pod: pod["metadata"]["creationTimestamp"], reverse=True)
            pods.sort(key=is_ready)
        # Replicas fail alike, so the first of each template speaks for the rest.
        unready = [alike[0] for alike in _by_template(pod for pod in pods or () if not is_ready(pod))]
        events, logs, absent_secrets = await asyncio.gather(
            self._events(unready), self._logs(unready), self._absent_secrets(unready)
        )
        caches = await self._caches(pods) if loads_on_demand(resource) else None
        unseen = sorted(self.unseen)
        return Facts(resource, deployments, pods, events, logs, absent_secrets, related, unseen, caches, evicted)

    async def _model_facts(self, model: ServingObject) -> Facts:
        related = await self._look_into(await self._named(INFERENCE_SERVICE, [parent_name(model)]))
        caches = None
        if (parent := related.get(parent_name(model))) and loads_on_demand(parent.resource):
            pods = await self._list(POD, labels="=".join(pod_label(model)))
            caches = await self._caches(pods, key_of(model).name)
        return Facts(model, related=related, unseen=sorted(self.unseen), caches=caches)

    async def _caches(self, pods: Sequence[Pod] | None, model: str | None = None) -> Sample[CacheReport] | None:
        if pods is None:
            return None
        async with aiohttp.ClientSession() as session:
            serving = [pod for pod in pods if is_live(pod) and is_ready(pod)]
            caches = await Sampler(self._client, session).caches(serving, model)
        if caches.refusal:
            self.unseen.add("pods/proxy")
        else:
            unread = sorted(caches.unread.items())[:_MOST_NAMED_PODS]
            self.unseen.update(f"the report of pod {pod.name} ({cause})" for pod, cause in unread)
        return caches

    async def _steps(self, names: Sequence[str]) -> dict[str, Facts | None]:
        services = await self._named(INFERENCE_SERVICE, names)
        models = await self._named(TRAINED_MODEL, [name for name, service in services.items() if service is None])
        return await self._look_into({name: service for name, service in services.items() if service} | models)

    async def _named(self, kind: Kind[ServingObject], names: Sequence[str]) -> dict[str, ServingObject | None]:
        """Empty if the kind may not be read."""
        reads = (self._client.get(kind, Key(self._namespace, name)) for name in names)
        found = await self._if_allowed(kind, asyncio.gather(*reads))
        return {} if found is None else dict(zip(names, found, strict=True))

    async def _look_into(self, resources: Mapping[str, ServingObject | None]) -> dict[str, Facts | None]:
        """Only into those that are not Ready, and up to a few."""
        related = {name: Facts(resource) if resource else None for name, resource in sorted(resources.items())}
        unready = [facts for facts in related.values() if facts and not facts.is_ready][:_MOST_EXPLAINED_STEPS]
        for facts in await asyncio.gather(*(self.facts(facts.resource) for facts in unready)):
            related[facts.name] = facts
        return related

    async def _events(self, pods: Sequence[Pod]) -> list[Manifest]:
        lists = await asyncio.gather(
            *(self._list(EVENT, fields=f"involvedObject.uid={pod['metadata']['uid']}") for pod in pods)
        )
        events = [event for each in lists for event in each or ()]
        return sorted(events, key=lambda event: event.get("lastTimestamp") or event.get("eventTime") or "")

    async def _logs(self, pods: Sequence[Pod]) -> dict[tuple[str, str], str]:
        wanted = [(key_of(pod).name, each) for pod in pods for each in containers_of(pod)]
        wanted = [(pod, each) for pod, each in wanted if each.has_started and not each.is_healthy]
        tails = await asyncio.gather(*(self._log(pod, each) for pod, each in wanted))
        return {(pod, each.name): tail for (pod, each), tail in zip(wanted, tails, strict=True)}

    async def _log(self, pod: str, container: Container) -> str:
        # A container that is trying again has not yet said what killed it last time.
        previous = str(container.is_running and container.has_failed).lower()
        params = {**_LOG_TAIL, "container": container.name, "previous": previous}
        try:
            tail = await self._client.transport.send("GET", path_of(POD, self._namespace, pod, "log"), params)
        except Forbidden:
            self.unseen.add("pods/log")
        except ApiError as error:
            self.unseen.add(f"the log of {container.name} in pod {pod} ({error.message})")
        else:
            return tail.decode(errors="replace")
        return ""

    async def _absent_secrets(self, pods: Sequence[Pod]) -> dict[str, list[str]]:
        """Only where a download fails, since a ServiceAccount may list Secrets that nothing needs."""
        failing = [pod for pod in pods if any(each.must_finish and each.has_failed for each in containers_of(pod))]
        absent = {}
        for name in {pod["spec"].get("serviceAccountName") or "default" for pod in failing}:
            key = Key(self._namespace, name)
            account = await self._if_allowed(SERVICE_ACCOUNT, self._client.get(SERVICE_ACCOUNT, key))
            listed = [each["name"] for each in (account or {}).get("secrets") or () if each.get("name")]
            absent[name] = [secret for secret in listed if await self._if_allowed(SECRET, self._lacks_secret(secret))]
        return absent

    async def _lacks_secret(self, name: str) -> bool:
        try:
            await self._client.request("GET", path_of(SECRET, self._namespace, name), accept=METADATA_ONLY)
        except NotFound:
            return True
        return False

    async def _list(self, kind: Kind[T], labels: str | None = None, fields: str | None = None) -> list[T] | None:
        try:
            return await self._if_allowed(kind, self._client.list(kind, self._namespace, labels, fields))
        except NotFound:
            return []

    async def _if_allowed(self, kind: AnyKind, read: Awaitable[Answer]) -> Answer | None:
        try:
            return await read
        except Forbidden:
            self.unseen.add(kind.plural)
            return None


def _by_template(pods: Iterable[Pod]) -> list[list[Pod]]:
    groups: dict[tuple[str | None, ...], list[Pod]] = {}
    for pod in pods:
        groups.setdefault((labels_of(pod).get("app"), labels_of(pod).get("pod-template-hash")), []).append(pod)
    return list(groups.values())

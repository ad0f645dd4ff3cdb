"""What a resource's pods are doing. They are read when a page asks, so nothing is sampled that nobody looks at."""

import asyncio
import time
from collections import OrderedDict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field

import aiohttp

from salver.console.placement import model_places, running_sources
from salver.console.points import LONGEST_STEP, measure
from salver.local.endpoint import find_host
from salver.local.resources import pod_label, title_of
from salver.top.rates import may_hide
from salver.top.sampling import TURN_ON, Sample, Sampler
from salver.top.table import unread_lines
from serving.access.reports import OTHER, Counts
from serving.api.access import access_mode
from serving.api.status import ServingObject
from serving.diagnosis.pods import has_ended
from serving.kube.client import Client
from serving.kube.errors import Forbidden
from serving.kube.kinds import DEPLOYMENT, POD
from serving.kube.objects import Manifest, is_ready, key_of
from serving.kube.shapes import Deployment, Pod
from serving.trained_model.api import TRAINED_MODEL

_SHORTEST_STEP = 1.5
_KEPT_SECONDS = 300
_MOST_RESOURCES = 32


@dataclass
class _History:
    points: deque[Manifest] = field(default_factory=lambda: deque(maxlen=round(_KEPT_SECONDS / _SHORTEST_STEP)))
    counts: Sample[Counts] | None = None
    present: Manifest = field(default_factory=dict)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Activity:
    """Pages that show the same resource share its samples."""

    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session
        self._histories: OrderedDict[str, _History] = OrderedDict()

    async def of(self, client: Client, resource: ServingObject) -> Manifest:
        """Raises KubeError if the pods cannot be listed."""
        uid = resource["metadata"]["uid"]
        history = self._histories[uid] = self._histories.pop(uid, _History())
        if len(self._histories) > _MOST_RESOURCES:
            self._histories.popitem(last=False)
        async with history.lock:
            if history.counts is None or time.monotonic() - history.counts.taken >= _SHORTEST_STEP:
                await self._extend(history, client, resource)
        since = time.time() - _KEPT_SECONDS
        points = [point for point in history.points if point["time"] >= since]
        return history.present | {"points": points, "longestStep": LONGEST_STEP, "keptSeconds": _KEPT_SECONDS}

    async def _extend(self, history: _History, client: Client, resource: ServingObject) -> None:
        (namespace, name), selector = key_of(resource), "=".join(pod_label(resource))
        model = name if TRAINED_MODEL.describes(resource) else None
        pods = [pod for pod in await client.list(POD, namespace, selector) if not has_ended(pod)]
        running = [pod for pod in pods if pod.get("status", {}).get("phase") == "Running"]
        sampler = Sampler(client, self._session)
        counts, caches, deployments, host = await asyncio.gather(
            sampler.counts(running),
            sampler.caches(running, model) if model else sampler.loaded_models(running),
            _deployments(client, namespace, selector),
            find_host(client, resource),
        )
        history.points.append({"time": time.time(), "revisions": measure(pods, history.counts, counts, model)})
        history.counts = counts
        history.present = {
            "isCounted": bool(host and access_mode(host)),
            "notes": _notes(host, running, counts, model),
            "sources": running_sources(pods, deployments),
            "pods": model_places(pods, caches),
        }


async def _deployments(client: Client, namespace: str, selector: str) -> list[Deployment]:
    try:
        return await client.list(DEPLOYMENT, namespace, selector)
    except Forbidden:
        return []


def _notes(host: ServingObject | None, running: Sequence[Pod], counts: Sample[Counts], model: str | None) -> list[str]:
    """Why the charts lack something."""
    if host and not access_mode(host):
        return [f"{title_of(host)} does not count requests. Give it {TURN_ON}"]
    if not running:
        return ["No pod is running, so nothing is counted."]
    if counts.refusal:
        return [f"The pods' counts may not be read: {counts.refusal}"]
    # A pod that is starting gets no requests, so nothing is missed.
    ready = {key_of(pod) for pod in running if is_ready(pod)}
    notes = unread_lines({pod: cause for pod, cause in counts.unread.items() if pod in ready}, "cannot be read")
    if any(may_hide(each, model) for _, each in counts.read):
        notes.append(f"Some pods have no label for {model}, and count any requests for it under {OTHER}.")
    return notes

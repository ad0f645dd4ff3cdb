"""Reads the report port of every pod that has one."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field
from typing import Generic, NamedTuple

import aiohttp

from salver.local.endpoint import gateway_port_of
from salver.top.pages import Content, Page, cache_page, counts_page, loaded_models_page
from serving.access.layout import ACCESS, REPORT_PORT
from serving.access.reports import Counts
from serving.api.access import METRICS
from serving.api.labels import PARENT_LABELS
from serving.api.model_loading import MODEL_LOADING, ON_DEMAND
from serving.kube.client import Client, path_of
from serving.kube.errors import Forbidden, KubeError
from serving.kube.kinds import DEPLOYMENT, POD
from serving.kube.objects import Key, annotations_of, is_terminating, key_of, labels_of
from serving.kube.shapes import Deployment, Pod
from serving.trained_model.cache_report import CacheReport

TURN_ON = f'the annotation {METRICS}: "true", which restarts its pods once.'
"""What to give a service or graph whose pods count nothing."""

_AT_ONCE = 32
_TIMEOUT = 3
_LARGEST_PAGE = 4 << 20


@dataclass(frozen=True)
class Sample(Generic[Content]):
    taken: float
    """Seconds, on this machine's clock."""
    read: list[tuple[Pod, Content]] = field(default_factory=list)
    unread: dict[Key, str] = field(default_factory=dict)
    """With the cause."""
    refusal: Forbidden | None = None
    """If the user may read none of the pods."""


class Samples(NamedTuple):
    counts: Sample[Counts]
    caches: Sample[CacheReport]
    asleep: Sequence[Deployment] = ()
    """Those that would count requests, and are scaled to zero."""


@dataclass(frozen=True)
class Sampler:
    client: Client
    session: aiohttp.ClientSession
    """For the local cluster, whose pods are on loopback addresses, which the API server's proxy refuses."""

    async def sample(self, namespace: str | None, label: tuple[str, str] | None, model: str | None) -> Samples:
        """Raises KubeError if the pods cannot be listed, or if the user may read none of them."""
        selector = f"{ACCESS},{'='.join(label)}" if label else ACCESS
        pods = await self.client.list(POD, namespace, selector, "status.phase=Running")
        counts, caches, asleep = await asyncio.gather(
            self.counts(pods), self.caches(pods, model), self._asleep(namespace, label)
        )
        if counts.refusal:
            raise counts.refusal
        return Samples(counts, caches, asleep)

    async def counts(self, pods: Sequence[Pod]) -> Sample[Counts]:
        """Of those of the pods that count requests."""
        return await self._read([pod for pod in pods if ACCESS in labels_of(pod)], counts_page())

    async def caches(self, pods: Sequence[Pod], model: str | None) -> Sample[CacheReport]:
        """Of those of the pods that load models on demand. A report tells of no model but `model`."""
        return await self._read(_on_demand(pods), cache_page(model))

    async def loaded_models(self, pods: Sequence[Pod]) -> Sample[CacheReport]:
        """As `caches`, but a report tells of every model that is loading or in memory."""
        return await self._read(_on_demand(pods), loaded_models_page())

    async def _asleep(self, namespace: str | None, label: tuple[str, str] | None) -> list[Deployment]:
        found: list[Deployment] = []
        with suppress(Forbidden):
            for selector in ["=".join(label)] if label else PARENT_LABELS:
                found += await self.client.list(DEPLOYMENT, namespace, selector)
        return [
            each
            for each in found
            if each["spec"].get("replicas") == 0 and ACCESS in annotations_of(each["spec"]["template"])
        ]

    async def _read(self, pods: Sequence[Pod], page: Page[Content]) -> Sample[Content]:
        slots, is_local = asyncio.Semaphore(_AT_ONCE), gateway_port_of(self.client) is not None

        async def read(pod: Pod) -> Content | Exception:
            try:
                async with slots, asyncio.timeout(_TIMEOUT), self._open(pod, page, is_local) as answer:
                    return page.parse(await _body_of(answer, page.title))
            except (KubeError, aiohttp.ClientError, OSError, ValueError) as error:
                return error

        taken = time.monotonic()
        results = await asyncio.gather(*map(read, pods))
        refusals = [result for result in results if isinstance(result, Forbidden)]
        refusal = refusals[0] if refusals and len(refusals) == len(results) else None
        sample: Sample[Content] = Sample(taken, refusal=refusal)
        for pod, result in zip(pods, results, strict=True):
            if not isinstance(result, Exception):
                sample.read.append((pod, result))
            elif not is_terminating(pod):
                timed_out = isinstance(result, TimeoutError)
                sample.unread[key_of(pod)] = f"no answer within {_TIMEOUT} s" if timed_out else str(result)
        return sample

    def _open(
        self, pod: Pod, page: Page[Content], is_local: bool
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        if is_local:
            url = f"http://{pod['status'].get('podIP', '')}:{REPORT_PORT}{page.path}"
            return self.session.get(url, params=page.query, raise_for_status=True, allow_redirects=False)
        namespace, name = key_of(pod)
        proxy = path_of(POD, namespace, f"{name}:{REPORT_PORT}", "proxy")
        return self.client.transport.open("GET", proxy + page.path, page.query)


def _on_demand(pods: Sequence[Pod]) -> list[Pod]:
    return [pod for pod in pods if labels_of(pod).get(MODEL_LOADING) == ON_DEMAND]


async def _body_of(answer: aiohttp.ClientResponse, title: str) -> bytearray:
    body = bytearray()
    async for chunk in answer.content.iter_any():
        body += chunk
        if len(body) > _LARGEST_PAGE:
            raise ValueError(f"its answer is too large to be {title}")
    return body

"""Reads the report port of every pod that has one."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Generic, NamedTuple

import aiohttp

from salver.local.endpoint import gateway_port_of
from salver.top.pages import Content, Page, cache_page, counts_page
from serving.access.layout import ACCESS, REPORT_PORT
from serving.access.reports import Counts
from serving.api.model_loading import MODEL_LOADING, ON_DEMAND
from serving.kube.client import Client, path_of
from serving.kube.errors import Forbidden, KubeError
from serving.kube.kinds import POD
from serving.kube.objects import Key, is_terminating, key_of, labels_of
from serving.kube.shapes import Pod
from serving.trained_model.cache_report import CacheReport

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


@dataclass(frozen=True)
class Sampler:
    client: Client
    session: aiohttp.ClientSession
    """For the local cluster, whose pods are on loopback addresses, which the API server's proxy refuses."""

    async def sample(self, namespace: str | None, label: tuple[str, str] | None, model: str | None) -> Samples:
        """Raises KubeError if the pods cannot be listed, or if the user may read none of them."""
        selector = f"{ACCESS},{'='.join(label)}" if label else ACCESS
        pods = await self.client.list(POD, namespace, selector, "status.phase=Running")
        counts, caches = await asyncio.gather(self._read(pods, counts_page()), self.caches(pods, model))
        if counts.refusal:
            raise counts.refusal
        return Samples(counts, caches)

    async def caches(self, pods: Sequence[Pod], model: str | None) -> Sample[CacheReport]:
        """Of those of the pods that load models on demand. A report tells of no model but `model`."""
        on_demand = [pod for pod in pods if labels_of(pod).get(MODEL_LOADING) == ON_DEMAND]
        return await self._read(on_demand, cache_page(model))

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


async def _body_of(answer: aiohttp.ClientResponse, title: str) -> bytearray:
    body = bytearray()
    async for chunk in answer.content.iter_any():
        body += chunk
        if len(body) > _LARGEST_PAGE:
            raise ValueError(f"its answer is too large to be {title}")
    return body

"""A request to show for a resource: the one in its annotation, or else one that its model has just answered."""

import asyncio
import json
from collections.abc import Iterable
from urllib.parse import quote

import aiohttp

from salver.local.endpoint import Endpoint, declares_v2, find_host, name_in_requests, request_path
from salver.local.made_up_requests import openai_requests, predictions_for
from salver.local.resources import pod_label
from serving.api.inference_service import INFERENCE_SERVICE, InferenceService
from serving.api.language_models import serves_language_model
from serving.api.own_annotations import SAMPLE_REQUEST
from serving.api.status import ServingObject
from serving.diagnosis.pods import is_live
from serving.kube.client import Client
from serving.kube.kinds import POD
from serving.kube.objects import Manifest, annotations_of, is_ready, key_of, labels_of
from serving.kube.shapes import Pod

_TRIAL_SECONDS = 20
_SHOWN_TOKENS = 40
_SERVER_PORT = 8080


async def sample_request(client: Client, resource: ServingObject, endpoint: Endpoint) -> str | None:
    """None if there is no annotation and nothing can be made up. It wakes no service and loads no model."""
    if annotated := annotations_of(resource).get(SAMPLE_REQUEST, "").strip():
        return annotated
    host = await find_host(client, resource)
    if host is None or not INFERENCE_SERVICE.describes(host):
        return None
    service = InferenceService.parse(host)
    # The user's own code says nothing of what it takes, and a call to it may have effects.
    if service.spec.transformer or not service.spec.predictor.model:
        return None
    if not (pod := await _newest_predictor(client, resource)):
        return None
    # At its own port the server needs no key, and the trial is neither logged nor counted as a caller's.
    # Only Linux gives pods their addresses, so elsewhere it goes through the gateway.
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(sock_connect=1)) as session:
        for way in (_server_in(pod), endpoint):
            try:
                async with asyncio.timeout(_TRIAL_SECONDS):
                    request = await _made_up(session, way, resource, is_language_model=serves_language_model(service))
            except aiohttp.ClientConnectionError:
                continue
            except (aiohttp.ClientError, TimeoutError):
                break
            return json.dumps(request, ensure_ascii=False) if request else None
    return None


async def _made_up(
    session: aiohttp.ClientSession, server: Endpoint, resource: ServingObject, *, is_language_model: bool
) -> Manifest | None:
    async def first_accepted(requests: Iterable[Manifest]) -> Manifest | None:
        for request in requests:
            url = server.url + request_path(resource, json.dumps(request).encode())
            async with session.post(url, json=request, headers=server.headers) as answer:
                if answer.ok:
                    return request
        return None

    name = name_in_requests(resource)
    if is_language_model:
        accepted = await first_accepted(openai_requests(name, tokens=1))
        return accepted | {"max_tokens": _SHOWN_TOKENS} if accepted and "max_tokens" in accepted else accepted
    async with session.get(f"{server.url}/v2/models/{quote(name)}", headers=server.headers) as answer:
        metadata = await answer.read()
    return await first_accepted(predictions_for(metadata, prefers_v2=declares_v2(resource)))


async def _newest_predictor(client: Client, resource: ServingObject) -> Pod | None:
    wanted = {pod_label(resource), ("component", "predictor")}
    pods = await client.list(POD, key_of(resource).namespace)
    serving = (pod for pod in pods if wanted <= labels_of(pod).items() and is_live(pod) and is_ready(pod))
    return max(serving, key=lambda pod: pod["metadata"]["creationTimestamp"], default=None)


def _server_in(pod: Pod) -> Endpoint:
    ports = pod["spec"]["containers"][0].get("ports") or [{"containerPort": _SERVER_PORT}]
    return Endpoint(f"http://{pod['status']['podIP']}:{ports[0]['containerPort']}")

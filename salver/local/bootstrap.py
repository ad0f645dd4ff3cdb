"""What `salver install` puts in a real cluster, adapted to this one."""

import asyncio
import contextlib
import hashlib
import json
import logging
from collections.abc import Awaitable, Callable
from functools import cache
from pathlib import Path

import aiohttp

from salver import manifests
from salver.install.bundle import kind_of
from salver.local.gateway.istio import GATEWAY_KEY, istio_crds
from salver.local.gateway.traefik import ROLLOUT_QUERIES
from serving.kube import kinds
from serving.kube.client import METADATA_ONLY, Client, path_of
from serving.kube.cluster import Cluster
from serving.kube.errors import Conflict, KubeError, NotFound
from serving.kube.objects import Manifest, annotations_of, key_of
from serving.kube.shapes import data_of
from serving.scale_to_zero.records import SleepPolicy

log = logging.getLogger(__name__)

NAMESPACE = GATEWAY_KEY.namespace

_DIGEST = "local.salver.dev/shipped"
_EARLIER_QUERIES = {
    "errorRateQuery": ("e100fc8df063b93c", "195a47377c5eef94"),
    "latencyQuery": ("59efaed448a9185f", "aa586af5d0054ab7"),
}
"""The digests of those that earlier releases stored, which see no 4xx and count no requests."""


async def until_answered(request: Callable[[], Awaitable[object]]) -> None:
    while True:
        with contextlib.suppress(KubeError, aiohttp.ClientError, OSError):
            await request()
            return
        await asyncio.sleep(0.03)


@cache
def marked_crds() -> list[Manifest]:
    return [_marked(crd) for crd in (*manifests.crds(), *istio_crds())]


async def install_api(client: Client, webhook_url: str, ca_bundle: str, gateway_port: int) -> None:
    """All that the manager needs before it starts."""
    await _ensure(client, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
    webhooks = manifests.webhooks()
    for webhook in (webhook for configuration in webhooks for webhook in configuration["webhooks"]):
        webhook["clientConfig"] = {
            "url": webhook_url + webhook["clientConfig"]["service"]["path"],
            "caBundle": ca_bundle,
        }
    await asyncio.gather(*(_ensure(client, obj) for obj in (*marked_crds(), *webhooks, _config_map(gateway_port))))
    await _renew_settings(client, gateway_port)


async def wait_until_served(client: Client) -> None:
    """The API server prepares each CRD at the first request for its kind."""
    await asyncio.gather(*(_list_one(client, crd["spec"]) for crd in marked_crds()))


async def install_gateway(client: Client) -> None:
    await _ensure(client, manifests.load("components/istio-gateway/gateway.yaml")[0])


async def install_runtimes(client: Client) -> None:
    """These pass through the manager's webhooks."""
    await asyncio.gather(*(_ensure(client, runtime) for runtime in manifests.runtimes()))


async def install_activators_when_wanted(cluster: Cluster, kubeconfig: Path) -> None:
    """They start only once a service wants to scale to zero, so that other users do not wait for them."""
    wanted = asyncio.Event()
    cluster.watch(kinds.SERVICE).subscribe(lambda _old, service: wanted.set() if SleepPolicy.of(service) else None)
    await wanted.wait()
    await until_answered(lambda: cluster.client.apply(kinds.DEPLOYMENT, _activators(kubeconfig)))


def _activators(kubeconfig: Path) -> Manifest:
    """The shipped Deployment, but told its address and credentials, which a process cannot find for itself."""
    deployment = next(filter(kinds.DEPLOYMENT.describes, manifests.load("base/activator.yaml")))
    pod = deployment["spec"]["template"]["spec"]
    del pod["serviceAccountName"]
    (container,) = pod["containers"]
    container["command"] = ["python", "-P", "-m", *container["command"]]
    container["args"] = ["--host=$(POD_IP)", f"--kubeconfig={kubeconfig}"]
    container["env"].append({"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}})
    return deployment


def _config_map(gateway_port: int) -> Manifest:
    config_map = manifests.config_map()
    changes = {
        "salver": {
            "routing": "istio",
            "istioGateway": str(GATEWAY_KEY),
            "gatewayPort": gateway_port,
            "scaleToZero": True,
            "rollout": ROLLOUT_QUERIES,
        },
        # Every client can reach a path on localhost, whereas only some resolve its subdomains.
        "ingress": {"ingressDomain": "localhost", "pathTemplate": "/serving/{{ .Namespace }}/{{ .Name }}"},
    }
    for key, fields in changes.items():
        config_map["data"][key] = json.dumps(json.loads(config_map["data"][key]) | fields, indent=2)
    return config_map


async def _renew_settings(client: Client, gateway_port: int) -> None:
    """Whoever added `prometheusUrl` has an edited ConfigMap, which `_ensure` leaves as it is."""
    key = key_of(manifests.config_map())
    stored = await client.get(kinds.CONFIG_MAP, key)
    before = data_of(stored).get("salver", "") if stored else ""
    if (renewed := with_gateway_port(with_current_queries(before) or before, gateway_port)) != before:
        await client.patch(kinds.CONFIG_MAP, key, {"data": {"salver": renewed}})


def with_gateway_port(salver_key: str, port: int) -> str:
    with contextlib.suppress(ValueError, AttributeError):  # The manager says what is wrong with it.
        if (settings := json.loads(salver_key)).get("gatewayPort") != port:
            return json.dumps(settings | {"gatewayPort": port}, indent=2)
    return salver_key


def with_current_queries(salver_key: str) -> str | None:
    """None if it has no query of an earlier release's. The user's own stay."""
    try:
        settings = json.loads(salver_key)
        rollout = settings["rollout"]
        earlier = [name for name, digests in _EARLIER_QUERIES.items() if _digest(rollout.get(name, "")) in digests]
    except (ValueError, LookupError, TypeError, AttributeError):
        return None  # The manager says what is wrong with it.
    kept = {name: value for name, value in rollout.items() if name not in earlier}
    return json.dumps(settings | {"rollout": ROLLOUT_QUERIES | kept}, indent=2) if earlier else None


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


async def _list_one(client: Client, spec: Manifest) -> None:
    path = f"/apis/{spec['group']}/{spec['versions'][0]['name']}/{spec['names']['plural']}"
    await until_answered(lambda: client.request("GET", path, params={"limit": "1"}))


def _marked(obj: Manifest) -> Manifest:
    """With a digest of itself."""
    if _DIGEST in annotations_of(obj):
        return obj
    annotations = {**annotations_of(obj), _DIGEST: _digest(json.dumps(obj))}
    return obj | {"metadata": obj["metadata"] | {"annotations": annotations}}


async def _ensure(client: Client, obj: Manifest) -> None:
    """Write only what is absent or what this version of Salver ships differently, so that a user's edits last."""
    kind, obj = kind_of(obj), _marked(obj)
    with contextlib.suppress(NotFound):
        stored = await client.request("GET", path_of(kind, *key_of(obj)), accept=METADATA_ONLY)
        if annotations_of(stored).get(_DIGEST) == annotations_of(obj)[_DIGEST]:
            return
    try:
        await client.apply(kind, obj, force=kind != kinds.CONFIG_MAP)
    except Conflict as error:
        log.warning("Keeping the edited %s %s: %s", kind.name, key_of(obj), error)

"""What `salver install` puts in a real cluster, adapted to this one."""

import asyncio
import hashlib
import json
import logging
from collections.abc import Awaitable, Callable

from salver import manifests
from salver.local.gateway.istio import GATEWAY_KEY, istio_crds, istio_gateway
from salver.local.gateway.traefik import ROLLOUT_QUERIES
from serving.api.runtime import CLUSTER_SERVING_RUNTIME
from serving.api.storage_container import CLUSTER_STORAGE_CONTAINER
from serving.integrations.istio import ISTIO_GATEWAY
from serving.kube import kinds
from serving.kube.client import METADATA_ONLY, Client, path_of
from serving.kube.errors import Conflict, KubeError, NotFound
from serving.kube.objects import AnyKind, Manifest, annotations_of, key_of

log = logging.getLogger(__name__)

NAMESPACE = GATEWAY_KEY.namespace

_DIGEST = "local.salver.dev/shipped"
_KINDS: tuple[AnyKind, ...] = (
    *(kinds.CUSTOM_RESOURCE_DEFINITION, kinds.NAMESPACE, kinds.CONFIG_MAP, ISTIO_GATEWAY),
    *(kinds.MUTATING_WEBHOOK_CONFIGURATION, kinds.VALIDATING_WEBHOOK_CONFIGURATION),
    *(CLUSTER_SERVING_RUNTIME, CLUSTER_STORAGE_CONTAINER),
)


async def until_answered(request: Callable[[], Awaitable[object]]) -> None:
    while True:
        try:
            await request()
            return
        except KubeError:
            await asyncio.sleep(0.05)


async def install_api(client: Client, webhook_url: str, ca_bundle: str) -> None:
    """All that the manager needs before it starts."""
    await _ensure(client, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
    webhooks = manifests.webhooks()
    for webhook in (webhook for configuration in webhooks for webhook in configuration["webhooks"]):
        webhook["clientConfig"] = {
            "url": webhook_url + webhook["clientConfig"]["service"]["path"],
            "caBundle": ca_bundle,
        }
    await asyncio.gather(
        *(_install_crd(client, crd) for crd in (*manifests.crds(), *istio_crds())),
        *(_ensure(client, obj) for obj in (*webhooks, _config_map())),
    )
    await _ensure(client, istio_gateway())


async def install_runtimes(client: Client) -> None:
    """These pass through the manager's webhooks."""
    await asyncio.gather(*(_ensure(client, runtime) for runtime in manifests.runtimes()))


def _config_map() -> Manifest:
    config_map = manifests.config_map()
    changes = {
        "salver": {
            "routing": "istio",
            "istioGateway": str(GATEWAY_KEY),
            "scaleToZero": True,
            "rollout": ROLLOUT_QUERIES,
        },
        # Every client can reach a path on localhost, whereas only some resolve its subdomains.
        "ingress": {"ingressDomain": "localhost", "pathTemplate": "/serving/{{ .Namespace }}/{{ .Name }}"},
    }
    for key, fields in changes.items():
        config_map["data"][key] = json.dumps(json.loads(config_map["data"][key]) | fields, indent=2)
    return config_map


async def _install_crd(client: Client, crd: Manifest) -> None:
    await _ensure(client, crd)
    spec = crd["spec"]
    path = f"/apis/{spec['group']}/{spec['versions'][0]['name']}/{spec['names']['plural']}"
    await until_answered(lambda: client.request("GET", path, params={"limit": "1"}))


async def _ensure(client: Client, obj: Manifest) -> None:
    """Write only what is absent or what this version of Salver ships differently, so that a user's edits last."""
    kind = next(kind for kind in _KINDS if kind.describes(obj))
    digest = hashlib.sha256(json.dumps(obj).encode()).hexdigest()[:16]
    if await _digest_of(client, kind, obj) == digest:
        return
    obj["metadata"]["annotations"] = {**annotations_of(obj), _DIGEST: digest}
    try:
        await client.apply(kind, obj, force=kind != kinds.CONFIG_MAP)
    except Conflict as error:
        log.warning("Keeping the edited %s %s: %s", kind.name, key_of(obj), error)


async def _digest_of(client: Client, kind: AnyKind, obj: Manifest) -> str | None:
    try:
        stored = await client.request("GET", path_of(kind, *key_of(obj)), accept=METADATA_ONLY)
    except NotFound:
        return None
    return annotations_of(stored).get(_DIGEST)

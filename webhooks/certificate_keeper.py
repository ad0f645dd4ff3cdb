"""Keeps the manager's own certificate in a Secret, and its authority in the webhook configurations.

Every replica runs one. The Secret's resourceVersion decides whose certificate wins.
"""

import asyncio
import base64
import logging
from contextlib import suppress
from datetime import UTC, datetime

from serving.kube.client import Client
from serving.kube.cluster import Cluster
from serving.kube.errors import Conflict, KubeError
from serving.kube.kinds import MUTATING_WEBHOOK_CONFIGURATION, SECRET, VALIDATING_WEBHOOK_CONFIGURATION
from serving.kube.objects import Key, Manifest, annotations_of, secret_entries
from serving.kube.outage import Backoff
from webhooks.certificates import renew
from webhooks.serving_certificate import ServingCertificate

log = logging.getLogger(__name__)

_CERT_MANAGER_ANNOTATION = "cert-manager.io/inject-ca-from"
# We may not watch Secrets. Reading ours this often also covers renewal, and the end of an overlap.
_CHECK_SECONDS = 60
# API servers learn of a new caBundle through watches of their own, and do not say when they have.
_PROPAGATION_SECONDS = 3


class CertificateKeeper:
    def __init__(
        self, cluster: Cluster, client: Client, serving: ServingCertificate, secret: Key, service: Key
    ) -> None:
        self._client = client
        self._serving = serving
        self._secret = secret
        self._service = service
        self._due = asyncio.Event()
        kinds = (MUTATING_WEBHOOK_CONFIGURATION, VALIDATING_WEBHOOK_CONFIGURATION)
        self._configurations = [cluster.watch(kind) for kind in kinds]
        for cache in self._configurations:
            cache.subscribe(self._on_configuration)

    async def run(self) -> None:
        for cache in self._configurations:
            await cache.wait_synced()
        outages = self._client.transport.outages
        outages.on_end(self._due.set)
        backoff = Backoff(outages)
        while True:
            self._due.clear()
            pause: float = _CHECK_SECONDS
            try:
                await self._reconcile()
            except Conflict:
                pause = 0.2  # Another replica was quicker.
            except KubeError as error:
                pause = backoff.next_delay()
                log.error("Cannot keep the webhook certificate; trying again in %.0fs: %s", pause, error)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._due.wait(), pause)

    async def _reconcile(self) -> None:
        # Read the configurations first. If a newer bundle than our Secret's gets into one, our update conflicts.
        configurations = [(cache, obj) for cache in self._configurations for obj in cache.list() if self._hooks(obj)]
        bundles = {hook["clientConfig"].get("caBundle", "") for _, obj in configurations for hook in self._hooks(obj)}
        data = await self._renew_secret(b"\n".join(map(base64.b64decode, sorted(bundles))))
        bundle = base64.b64encode(data["ca.crt"]).decode()
        for cache, obj in configurations:
            ours = self._hooks(obj)
            if any(hook["clientConfig"].get("caBundle") != bundle for hook in ours):
                hooks = [_with_ca_bundle(hook, bundle) if hook in ours else hook for hook in obj["webhooks"]]
                cache.written(await self._client.replace(cache.kind, obj | {"webhooks": hooks}))
                log.info("Put the authority into the %s %s", cache.kind.name, obj["metadata"]["name"])
        if data["tls.crt"] != self._serving.pem:
            if self._serving.pem:
                await asyncio.sleep(_PROPAGATION_SECONDS)
            self._serving.present(data["tls.crt"], data["tls.key"])
            log.info("Serving the certificate in the Secret %s", self._secret)

    async def _renew_secret(self, trusted: bytes) -> dict[str, bytes]:
        secret = await self._client.get(SECRET, self._secret)
        if secret is None:
            raise KubeError(f"the Secret {self._secret} does not exist; create it empty, or mount a certificate")
        stored = secret_entries(secret)
        host = f"{self._service.name}.{self._service.namespace}.svc"
        # Making and checking RSA keys takes long enough to be felt in admission.
        data = await asyncio.to_thread(renew, stored, host, datetime.now(UTC), trusted)
        if data != stored:
            encoded = {name: base64.b64encode(value).decode() for name, value in data.items()}
            await self._client.replace(SECRET, secret | {"data": encoded})
            changed = sorted(name for name in data if data[name] != stored.get(name))
            log.info("Renewed %s in the Secret %s", ", ".join(changed), self._secret)
        return data

    def _hooks(self, configuration: Manifest) -> list[Manifest]:
        """The webhooks whose bundle is ours to keep. Other controllers in the namespace have Services of their own."""
        if _CERT_MANAGER_ANNOTATION in annotations_of(configuration):
            return []
        return [
            hook
            for hook in configuration.get("webhooks") or ()
            if (service := hook["clientConfig"].get("service"))
            and Key(service["namespace"], service["name"]) == self._service
        ]

    def _on_configuration(self, _old: Manifest | None, new: Manifest | None) -> None:
        if new and self._hooks(new):
            self._due.set()


def _with_ca_bundle(hook: Manifest, bundle: str) -> Manifest:
    return hook | {"clientConfig": hook["clientConfig"] | {"caBundle": bundle}}

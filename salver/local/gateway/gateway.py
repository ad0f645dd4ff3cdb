"""Keeps Traefik in step with the cluster, and is the node's stand-in for cluster DNS and kube-proxy."""

import asyncio
import json
import logging
import socket
from collections.abc import Mapping
from pathlib import Path

import aiohttp

from salver.local.forwarding import forward
from salver.local.gateway.backends import CLUSTER_DOMAIN, Backends, ServingPod, service_named
from salver.local.gateway.routing import render_routing
from salver.local.gateway.traefik import Traefik
from salver.local.home import write_atomically
from salver.local.ports import LOOPBACK
from serving.integrations.virtual_services import VIRTUAL_SERVICE
from serving.kube.cluster import Cluster
from serving.kube.kinds import POD, SERVICE
from serving.kube.objects import Key, labels_of
from serving.kube.shapes import Pod

log = logging.getLogger(__name__)

# A controller changes a route and then its Services. Their watches are separate, so wait for both to report.
_DEBOUNCE_SECONDS = 0.02
_LOAD_SECONDS = 30


class Gateway:
    def __init__(self, cluster: Cluster, traefik: Traefik, routed: Path) -> None:
        """`routed` is rewritten after each load, with the generation of every VirtualService in force, by uid."""
        self._traefik = traefik
        self._routed = routed
        self._routes = cluster.watch(VIRTUAL_SERVICE)
        self._services = cluster.watch(SERVICE)
        self._pods = cluster.watch(POD)
        self._serving: dict[str, Mapping[int, int]] = {}
        self._aliases: dict[str, int] = {}
        self._listings: dict[Path, Key] = {}
        self._tasks = asyncio.TaskGroup()
        self._stale = asyncio.Event()
        self._next_load = asyncio.Event()
        self._routes.subscribe(lambda _old, _new: self._stale.set())
        self._services.subscribe(lambda _old, _new: self._stale.set())
        self._pods.subscribe(self._follow_labels)

    async def run(self) -> None:
        async with self._tasks, aiohttp.ClientSession() as session:
            while True:
                await self._stale.wait()
                await asyncio.sleep(_DEBOUNCE_SECONDS)
                self._stale.clear()
                loaded, self._next_load = self._next_load, asyncio.Event()
                try:
                    await asyncio.wait_for(self._load(session), _LOAD_SECONDS)
                except TimeoutError:
                    log.warning("Traefik has not loaded its routes after %d s; see its log", _LOAD_SECONDS)
                loaded.set()

    async def wait_loaded(self) -> None:
        """Return once Traefik acts on everything known now."""
        self._stale.set()
        await self._next_load.wait()

    async def set_serving(self, uid: str, ports: Mapping[int, int] | None) -> None:
        """Send requests to a pod or, with no ports, stop. Returns once that is so."""
        if self._serving.get(uid) == ports:
            return
        if ports is None:
            del self._serving[uid]
        else:
            self._serving[uid] = ports
        await self.wait_loaded()

    def resolve(self, host: str, port: int, namespace: str) -> str | None:
        """The address that stands for a Service's name and port, or None if the name is not a Service's."""
        key = service_named(host, namespace)
        # A caller may start before its Service exists, so a name that can mean nothing else is taken on trust.
        if key is None or not (".svc" in host or host.endswith(f".{namespace}") or self._services.get(key)):
            return None
        authority = f"{key.name}.{key.namespace}.svc.{CLUSTER_DOMAIN}" + (f":{port}" if port != 80 else "")
        if authority not in self._aliases:
            listener = socket.create_server((LOOPBACK, 0))
            self._aliases[authority] = listener.getsockname()[1]
            self._tasks.create_task(forward(listener, self._traefik.mesh_port))
            self._stale.set()
        return f"{LOOPBACK}:{self._aliases[authority]}"

    def list_endpoints(self, host: str, namespace: str, path: Path) -> None:
        """Keep the addresses of a headless Service's Ready pods in a file, for as long as its folder exists."""
        if key := service_named(host, namespace):
            self._listings[path] = key
            self._write_listings(self._backends())

    def _write_listings(self, backends: Backends) -> None:
        for path, key in list(self._listings.items()):
            try:
                write_atomically(path, "\n".join(url.partition("://")[2] for url in backends.urls(key, None)).encode())
            except OSError:
                del self._listings[path]

    def _backends(self) -> Backends:
        pods = [
            ServingPod(pod, ports) for pod in self._pods.list() if (ports := self._serving.get(pod["metadata"]["uid"]))
        ]
        return Backends(self._services.list(), pods)

    async def _load(self, session: aiohttp.ClientSession) -> None:
        routes, backends = self._routes.list(), self._backends()
        self._write_listings(backends)
        aliases = {port: authority for authority, port in self._aliases.items()}
        routing = render_routing(routes, backends, aliases, self._traefik.mesh_port)
        await self._traefik.load(routing, session)
        generations = {route["metadata"]["uid"]: route["metadata"]["generation"] for route in routes}
        write_atomically(self._routed, json.dumps(generations).encode())

    def _follow_labels(self, old: Pod | None, new: Pod | None) -> None:
        if old and new and labels_of(old) != labels_of(new):
            self._stale.set()

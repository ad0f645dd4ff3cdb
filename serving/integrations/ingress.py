"""Kubernetes Ingress: hosts and nothing more, on any cluster."""

from typing import TypedDict

from configmap.config import Config
from serving.api.inference_service import MODEL_FORMAT_ANNOTATION
from serving.integrations.base import Router
from serving.kube.objects import Kind, Manifest, Object, annotations_of, key_of
from serving.render.exposure import Backend, Exposure, is_private, route_metadata
from serving.render.hosts import external_host
from serving.render.service import HTTP_PORT
from serving.view import View


class _Path(TypedDict, total=False):
    path: str


class _Rule(TypedDict, total=False):
    host: str
    http: dict[str, list[_Path]]


class IngressRoute(Object):
    spec: dict[str, list[_Rule]]


INGRESS: Kind[IngressRoute] = Kind("networking.k8s.io/v1", "Ingress", "ingresses")


class Ingress(Router[IngressRoute]):
    name = "ingress"
    children = (INGRESS,)
    can_split = False

    def routes(self, exposure: Exposure, view: View) -> list[Manifest]:
        return [] if is_private(exposure.owner, view.config) else [render_ingress(exposure, view.config)]

    def hosts(self, route: IngressRoute, view: View) -> list[str]:
        return [
            rule.get("host", "*") + path.get("path", "").removesuffix("/")
            for rule in route["spec"].get("rules", ())
            for path in rule.get("http", {}).get("paths", ())
        ]


def render_ingress(exposure: Exposure, config: Config) -> Manifest:
    owner = exposure.owner
    name = key_of(owner).name
    # The order is KServe's, so that a takeover leaves each rule where it was.
    hosts = [(backend.service, backend) for backend in reversed(exposure.components)]
    hosts.insert(1 if len(hosts) == 3 else 0, (name, exposure.entry))
    metadata = route_metadata(owner, name, {}, config)
    if model_format := annotations_of(owner).get(MODEL_FORMAT_ANNOTATION):
        metadata.setdefault("annotations", {})[MODEL_FORMAT_ANNOTATION] = model_format
    spec: Manifest = {"rules": [_rule(external_host(host, owner, config), backend) for host, backend in hosts]}
    if config.ingress.ingress_class_name:
        spec["ingressClassName"] = config.ingress.ingress_class_name
    return INGRESS.manifest(metadata, spec=spec)


def _rule(host: str, backend: Backend) -> Manifest:
    service = {"name": backend.service, "port": {"number": HTTP_PORT}}
    return {"host": host, "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": {"service": service}}]}}

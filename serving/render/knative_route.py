"""The VirtualService that gives a service's Knative Services one name, by way of Knative's local gateway."""

from collections.abc import Sequence

from serving.kube.objects import Manifest, key_of, labels_of
from serving.render.exposure import identity_headers, route_metadata
from serving.render.hosts import local_host, path_prefix
from serving.render.istio_match import (
    MESH,
    Selection,
    all_under,
    explain_on,
    explain_under,
    host_match,
    local_match,
    virtual_service,
)
from serving.render.service import HTTP_PORT
from serving.view import ClusterInfo


def render_knative_route(
    owner: Manifest, entry: str, explainer: str | None, external_hosts: Sequence[str], cluster_info: ClusterInfo
) -> Manifest:
    """`entry` and `explainer` name Knative Services. A cluster-local service has no external hosts."""
    config, domain = cluster_info.config, cluster_info.cluster_domain
    ingress = config.ingress
    namespace, name = key_of(owner)
    inner, outer = [gateway for gateway in (ingress.local_gateway, MESH) if gateway], [ingress.ingress_gateway]

    def route(selection: Selection, component: str) -> Manifest:
        headers = {"Host": local_host(component, namespace, domain), **identity_headers(owner)}
        destination = {"host": ingress.knative_local_gateway_service, "port": {"number": HTTP_PORT}}
        return {
            **selection.route(),
            "headers": {"request": {"set": headers}},
            "route": [{"destination": destination, "weight": 100}],
        }

    hosts = [local_host(name, namespace, domain), *external_hosts]
    matches = [local_match(name, namespace, domain, inner), *(host_match(host, outer) for host in external_hosts)]
    routes = [route(explain_on(matches), explainer)] if explainer else []
    routes.append(route(Selection(matches), entry))

    if external_hosts and (path := path_prefix(owner, config)) is not None:
        hosts.insert(2, ingress.ingress_domain)
        shared = host_match(ingress.ingress_domain, outer)
        if explainer:
            routes.append(route(explain_under(path, shared), explainer))
        routes.append(route(all_under(path, shared), entry))

    metadata = route_metadata(owner, name, labels_of(owner), config)
    return virtual_service(metadata, hosts, inner + outer if external_hosts else inner, routes)

"""The host names and the path under which a service is reached."""

import re
from collections.abc import Iterable, Mapping

from configmap.config import Config
from configmap.fields import DNS_LABEL
from configmap.gotemplate import Template, TemplateError
from serving.api.status import ServingObject
from serving.kube.objects import AnyObject, annotations_of, key_of, labels_of
from serving.render.errors import SpecError

_DOMAIN = re.compile(rf"{DNS_LABEL}(\.{DNS_LABEL})+")
_DOMAIN_CHARACTERS = re.compile(r"[-.a-z0-9]+")


class HostTooLong(SpecError):
    """The template is sound, and only this name does not fit."""


def local_host(name: str, namespace: str, cluster_domain: str) -> str:
    return f"{name}.{namespace}.svc.{cluster_domain}"


def external_host(name: str, source: AnyObject, config: Config) -> str:
    """The domain template applied to `name`, with the namespace, labels and annotations of `source`."""
    values = {
        "Name": name,
        "Namespace": key_of(source).namespace,
        "IngressDomain": config.ingress.ingress_domain,
        "Labels": dict(labels_of(source)),
        "Annotations": dict(annotations_of(source)),
    }
    host = _render("domainTemplate", config.ingress.domain_template, values)
    if not _is_domain(host):
        is_long = len(host) > 253 or any(len(label) > 63 for label in host.split("."))
        raise (HostTooLong if is_long and _DOMAIN_CHARACTERS.fullmatch(host) else SpecError)(
            "InvalidHost",
            f"ingress.domainTemplate gives {host!r} for {name}, which is not a domain name (lower-case parts of at "
            "most 63 characters). Use a shorter name, or change the template in inferenceservice-config.",
        )
    return host


def gateway_url(scheme: str, address: str, config: Config) -> str:
    """`address` is a host, with or without a path. The gateway's port is that of the configured scheme."""
    host, slash, path = address.partition("/")
    port = config.salver.gateway_port if scheme == config.ingress.url_scheme else 0
    return f"{scheme}://{host}{f':{port}' if port else ''}{slash}{path}"


def address_in(url: str) -> str:
    """The reverse of `gateway_url`, whatever the port was then."""
    host, slash, path = url.partition("://")[2].partition("/")
    return host.partition(":")[0] + slash + path


def nominal_url(scheme: str, name: str, source: AnyObject, config: Config) -> str | None:
    """For a status, where no route of ours needs the host. So a template that gives none is no failure."""
    try:
        return gateway_url(scheme, external_host(name, source, config), config)
    except SpecError:
        return None


def additional_hosts(host: str, known_domains: Iterable[str], config: Config) -> list[str]:
    """`host` again under each additional domain, in place of the longest known domain that it ends with."""
    domain = max((domain for domain in known_domains if domain and host.endswith(domain)), key=len, default=None)
    if domain is None:
        return []
    hosts = dict.fromkeys(host.removesuffix(domain) + other for other in config.ingress.additional_ingress_domains)
    return [other for other in hosts if other != host and _is_domain(other)]


def path_prefix(owner: ServingObject, config: Config) -> str | None:
    """Where the path template puts `owner` on the shared host, if there is a template."""
    if not config.ingress.path_template:
        return None
    namespace, name = key_of(owner)
    path = _render("pathTemplate", config.ingress.path_template, {"Name": name, "Namespace": namespace})
    if not path.startswith("/") or path.startswith("//"):
        raise SpecError(
            "InvalidPath",
            f"ingress.pathTemplate gives {path!r}, not an absolute path. Change it in inferenceservice-config.",
        )
    return path


def _render(field: str, text: str, values: Mapping[str, object]) -> str:
    try:
        return Template(text).render(values)
    except TemplateError as error:
        raise SpecError("InvalidTemplate", f"ingress.{field} in inferenceservice-config: {error}") from error


def _is_domain(host: str) -> bool:
    return len(host) <= 253 and _DOMAIN.fullmatch(host) is not None

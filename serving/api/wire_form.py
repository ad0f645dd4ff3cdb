"""The spelling in which KServe stores a service's spec.

KServe's defaulter passes each object through its Go types, which writes quantities as canonical strings and fills in
required fields with their zero values. Manifests rely on both: the schema refuses `cpu: 0.5`, a container without a
name and a probe without a port, and it is checked only after defaulting.
"""

from collections.abc import Iterator
from typing import Any

from configmap.quantity import canonical_if_valid
from serving.api.predictor import LEGACY_BLOCKS
from serving.kube.objects import Manifest


class Malformed(Exception):
    """Something is not the object or list that the schema asks for. The API server goes on to say what."""


def write_wire_form(spec: Manifest) -> None:
    """Changes `spec` in place."""
    spec.setdefault("predictor", {})
    for canary in _items(spec, "canary"):
        canary.setdefault("trafficPercent", 0)
        _component(_object(canary.setdefault("predictor", {})))
    for component in _present(spec, "predictor", "transformer", "explainer"):
        _component(component)


def _component(component: Manifest) -> None:
    for pod in (component, *_present(component, "workerSpec")):
        _pod(pod)
    for block in _present(component, "model", "art", *LEGACY_BLOCKS):
        _container(block)
        for confidential in _present(block, "confidential"):
            confidential.setdefault("enabled", False)
    for model in _present(component, "model"):
        _object(model.setdefault("modelFormat", {})).setdefault("name", "")
    for art in _present(component, "art"):
        art.setdefault("type", "")
    for scaling in _present(component, "autoScaling"):
        for metric in _items(scaling, "metrics"):
            _metric(metric)


def _metric(metric: Manifest) -> None:
    for query_source in _present(metric, "external", "podmetric"):
        query_source.setdefault("metric", {})
    for source in _present(metric, "resource", "external", "podmetric"):
        target = _object(source.setdefault("target", {}))
        for field in ("value", "averageValue"):
            # KEDA reads these as plain numbers, so 0.5 must not become 500m.
            if type(target.get(field)) in (int, float):
                target[field] = str(target[field])


def _pod(pod: Manifest) -> None:
    for container in (*_items(pod, "containers"), *_items(pod, "initContainers")):
        _container(container)
    _resources(pod)
    for overhead in _present(pod, "overhead"):
        _quantities(overhead, *overhead)
    for volume in _items(pod, "volumes"):
        for empty_dir in _present(volume, "emptyDir"):
            _quantities(empty_dir, "sizeLimit")
        for ephemeral in _present(volume, "ephemeral"):
            for template in _present(ephemeral, "volumeClaimTemplate"):
                _resources(_object(template.get("spec", {})))


def _container(container: Manifest) -> None:
    container.setdefault("name", "")
    container.setdefault("resources", {})
    _resources(container)
    for probe in _present(container, "livenessProbe", "readinessProbe", "startupProbe"):
        for action in _present(probe, "httpGet", "tcpSocket", "grpc"):
            action.setdefault("port", 0)
    for variable in _items(container, "env"):
        for source in _present(variable, "valueFrom"):
            for selector in _present(source, "resourceFieldRef"):
                selector.setdefault("divisor", "0")
                _quantities(selector, "divisor")


def _resources(holder: Manifest) -> None:
    for resources in _present(holder, "resources"):
        for amounts in _present(resources, "requests", "limits"):
            _quantities(amounts, *amounts)


def _quantities(holder: Manifest, *fields: str) -> None:
    for field in fields:
        if type(holder.get(field)) in (str, int, float):
            holder[field] = canonical_if_valid(holder[field])


def _present(parent: Manifest, *fields: str) -> Iterator[Manifest]:
    return (_object(parent[field]) for field in fields if field in parent)


def _items(parent: Manifest, field: str) -> Iterator[Manifest]:
    items = parent.get(field, [])
    if not isinstance(items, list):
        raise Malformed(field)
    return map(_object, items)


def _object(value: Any) -> Manifest:
    if not isinstance(value, dict):
        raise Malformed(value)
    return value

"""CRDs that cost an API server little. It spends over ten CPU seconds on the real ones, nearly all on pod specs.

The local cluster has the real ones, so tests of the schemas themselves run there.
"""

import functools
import json

from salver import manifests
from salver.install.bundle import PART_OF
from serving.integrations.istio import AUTHORIZATION_POLICY
from serving.integrations.kueue import WORKLOADS
from serving.plan.registry import CHILD_KINDS
from tests.harness.kube import load_yaml
from tests.harness.shared import SHARED

_ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_WAYS_TO_DEFAULTS = {
    "predictor",
    "transformer",
    "explainer",
    "model",
    "containers",
    "container",
    "ports",
    "storageUris",
}
_BUILT_IN_GROUPS = ("", "apps", "autoscaling", "networking.k8s.io")
_REAL = (
    "autoscaler-provisioningrequest",
    "keda-scaledobject",
    "kueue-workload",
    "schedulerplugins-podgroup",
    "volcano-podgroup",
)


def light_crds():
    """Salver's CRDs. Each `status` is exact, while a `spec` takes any field and keeps only its common defaults."""
    return json.loads(_light_crds_as_json())


def integration_crds():
    """One for each optional kind that the manager writes or reads: schemaless, or from ../shared if in `_REAL`."""
    kinds = [kind for kind in (*CHILD_KINDS, WORKLOADS[0], AUTHORIZATION_POLICY) if kind.group not in _BUILT_IN_GROUPS]
    crds = {str(kind): schemaless_crd(kind) for kind in kinds}
    for path in (SHARED / f"crds/{name}.yaml" for name in _REAL if SHARED.is_dir()):
        crds |= {crd["metadata"]["name"]: _with_open_templates(crd) for crd in load_yaml(path.read_text())}
    return list(crds.values())


def schemaless_crd(kind):
    version = {"name": kind.api_version.partition("/")[2], "served": True, "storage": True}
    version |= {"schema": {"openAPIV3Schema": _ANYTHING}, "subresources": {"status": {}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": str(kind), "annotations": {"api-approved.kubernetes.io": "unapproved, a stand-in"}},
        "spec": {
            "group": kind.group,
            "names": {"kind": kind.name, "plural": kind.plural},
            "scope": "Namespaced",
            "versions": [version],
        },
    }


@functools.cache
def _light_crds_as_json():
    crds = manifests.load("crds")
    for crd in crds:
        crd["metadata"].setdefault("labels", {}).update(PART_OF)
        fields = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
        fields["spec"] = _opened(fields["spec"])
    return json.dumps(crds)


def _with_open_templates(crd):
    return json.loads(
        json.dumps(crd), object_hook=lambda obj: obj | {"template": _ANYTHING} if "template" in obj else obj
    )


def _opened(schema):
    if "items" in schema:
        return schema | {"items": _opened(schema["items"])}
    if "properties" not in schema:
        return schema
    kept = {*_WAYS_TO_DEFAULTS, *schema.get("required", ())}
    fields = {name: _opened(each) for name, each in schema["properties"].items() if name in kept or "default" in each}
    # The API server drops an empty `properties`, and Helm would then see a conflict with what is stored.
    return schema | _ANYTHING | {"properties": fields} if fields else _ANYTHING

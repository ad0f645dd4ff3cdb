"""A container's environment variables, and Kubernetes' `$(VAR)` expansion."""

import os
import re
from collections.abc import Mapping

from salver.local.node.errors import CannotStart
from salver.local.node.sources import Lookup, contents_of, field_value
from serving.kube.kinds import CONFIG_MAP, SECRET
from serving.kube.objects import Manifest, key_of
from serving.kube.shapes import Pod

_REFERENCE = re.compile(r"\$(?:\$|\(([^)]*)\))")


def expand(text: str, variables: Mapping[str, str]) -> str:
    """An unknown name stays as it is, and `$$` is one `$`."""
    return _REFERENCE.sub(lambda found: "$" if found[1] is None else variables.get(found[1], found[0]), text)


def variables_of(container: Manifest, pod: Pod, lookup: Lookup) -> dict[str, str]:
    namespace = key_of(pod).namespace
    variables: dict[str, str] = {}
    for source in container.get("envFrom", ()):
        kind, field = (SECRET, "secretRef") if "secretRef" in source else (CONFIG_MAP, "configMapRef")
        for key, contents in contents_of(kind, source[field], namespace, lookup).items():
            variables[source.get("prefix", "") + key] = os.fsdecode(contents)
    for variable in container.get("env", ()):
        if "valueFrom" not in variable:
            variables[variable["name"]] = expand(variable.get("value", ""), variables)
        elif (value := _value_from(variable["valueFrom"], container, pod, lookup)) is not None:
            variables[variable["name"]] = value
    return variables


def _value_from(source: Manifest, container: Manifest, pod: Pod, lookup: Lookup) -> str | None:
    if "fieldRef" in source or "resourceFieldRef" in source:
        return field_value(source, pod, container)
    kind, field = (SECRET, "secretKeyRef") if "secretKeyRef" in source else (CONFIG_MAP, "configMapKeyRef")
    reference, namespace = source[field], key_of(pod).namespace
    contents = contents_of(kind, reference, namespace, lookup).get(reference["key"])
    if contents is None and not reference.get("optional"):
        raise CannotStart(f"couldn't find key {reference['key']} in {kind.name} {namespace}/{reference['name']}")
    return None if contents is None else os.fsdecode(contents)

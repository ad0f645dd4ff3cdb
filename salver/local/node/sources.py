"""The values that a pod takes from ConfigMaps, Secrets and its own fields, for variables and volumes alike."""

import base64
import math
import re
from collections.abc import Callable

from configmap.quantity import parse_quantity
from salver.local.node.errors import CannotStart
from serving.api.containers import resources_of
from serving.kube.kinds import SECRET
from serving.kube.objects import AnyKind, AnyObject, Key, Manifest

Lookup = Callable[[AnyKind, Key], Manifest | None]

_SUBSCRIPT = re.compile(r"metadata\.(labels|annotations)\['(.*)'\]")


def contents_of(kind: AnyKind, reference: Manifest, namespace: str, lookup: Lookup) -> dict[str, bytes]:
    """The entries of the ConfigMap or Secret that `reference` names. An optional one that is absent has none."""
    name = reference.get("name") or reference.get("secretName", "")
    if (found := lookup(kind, Key(namespace, name))) is None:
        if reference.get("optional"):
            return {}
        raise CannotStart(f'{kind.name.lower()} "{name}" not found')
    plain, encoded = ({}, found.get("data")) if kind == SECRET else (found.get("data") or {}, found.get("binaryData"))
    decoded = {key: base64.b64decode(value or "") for key, value in (encoded or {}).items()}
    return {key: value.encode() for key, value in plain.items()} | decoded


def field_value(selector: Manifest, pod: AnyObject, container: Manifest | None = None) -> str:
    """What the `fieldRef` or `resourceFieldRef` in `selector` stands for."""
    if resource := selector.get("resourceFieldRef"):
        named = (each for each in pod["spec"]["containers"] if each["name"] == resource.get("containerName"))
        bound, _, name = resource["resource"].partition(".")
        amount = resources_of(next(named, container or {}), bound).get(name, "0")
        return str(math.ceil(parse_quantity(amount) / (parse_quantity(resource.get("divisor", "1")) or 1)))

    path = selector["fieldRef"]["fieldPath"]
    if subscript := _SUBSCRIPT.fullmatch(path):
        return str(pod["metadata"].get(subscript[1], {}).get(subscript[2], ""))
    section, name = path.split(".")
    value = pod.get(section, {}).get(name.replace("IPs", "IP"), "")
    if isinstance(value, dict):
        return "\n".join(f'{key}="{each}"' for key, each in sorted(value.items()))
    return str(value)

"""Whether a live object still says what was asked for, allowing for what the API server does to every object.

It adds defaults, drops empty values and respells quantities. Other programs add labels, sidecars and variables.
None of that is drift.
"""

from typing import Any

from configmap.quantity import quantity_or_none
from serving.kube.objects import AnyObject, Manifest

DIGEST_ANNOTATION = "salver.dev/applied"
"""A digest of the child as last asked for. Comparing with the live object cannot show that a field was removed."""

# Lists in which an apply leaves other people's items alone. A custom resource's lists are replaced whole.
_SHARED_METADATA_LISTS = frozenset({"finalizers", "ownerReferences"})
_SHARED_LISTS = _SHARED_METADATA_LISTS | {
    "containers",
    "env",
    "hostAliases",
    "imagePullSecrets",
    "initContainers",
    "ports",
    "resourceClaims",
    "schedulingGates",
    "topologySpreadConstraints",
    "volumeDevices",
    "volumeMounts",
    "volumes",
}
# Maps that an apply replaces whole, so a further key is an edit.
_WHOLE_MAPS = frozenset({"matchLabels", "nodeSelector", "selector"})
# Maps of the user's own strings, where even an empty one is kept.
_STRING_MAPS = frozenset({"annotations", "data", "labels"})
_QUANTITY_MAPS = frozenset({"limits", "overhead", "requests", "target"})
_QUANTITIES = frozenset({"divisor", "sizeLimit"})
# The API server keeps a `false` in these, and without it they are true.
_TRUE_UNLESS_SET = frozenset(
    {"allowPrivilegeEscalation", "automountServiceAccountToken", "enableServiceLinks", "hostUsers"}
)
# A zero in these is dropped as empty and then filled with a default.
_DEFAULTED_NUMBERS = frozenset(
    {"failureThreshold", "periodSeconds", "successThreshold", "targetPort", "timeoutSeconds"}
)


def satisfies(live: AnyObject, desired: Manifest) -> bool:
    built_in = desired["apiVersion"] in ("v1", "apps/v1")
    return _covers(live, desired, "", "", _SHARED_LISTS if built_in else _SHARED_METADATA_LISTS)


def _covers(live: Any, desired: Any, name: str, parent: str, shared: frozenset[str]) -> bool:
    if live == desired or desired is None:
        return True
    if isinstance(desired, dict):
        live = {} if live is None else live
        if not isinstance(live, dict) or (name in _WHOLE_MAPS and desired and live.keys() - desired.keys()):
            return False
        return all(_covers(live.get(key), value, key, name, shared) for key, value in desired.items())
    if isinstance(desired, list):
        return _covers_list([] if live is None else live, desired, name, shared)
    if parent in _STRING_MAPS or name in _TRUE_UNLESS_SET:
        return False
    if not desired and (live is None or desired == "" or name in _DEFAULTED_NUMBERS):
        return True
    return (parent in _QUANTITY_MAPS or name in _QUANTITIES) and _same_quantity(live, desired)


def _covers_list(live: Any, desired: list[Any], name: str, shared: frozenset[str]) -> bool:
    if not isinstance(live, list):
        return False
    if name in shared:
        remaining = iter(live)  # Shared between the items, so their order counts.
        return all(any(_covers(found, item, "", name, shared) for found in remaining) for item in desired)
    return len(live) == len(desired) and all(
        _covers(found, item, "", name, shared) for found, item in zip(live, desired, strict=True)
    )


def _same_quantity(live: object, desired: object) -> bool:
    stored, asked = quantity_or_none(str(live)), quantity_or_none(str(desired))
    if stored is None or asked is None:
        return False
    return 0 <= (stored - asked) * 1000 < 1  # The API server rounds a resource up to a thousandth.

"""Fields that KServe wrote to a pod template, and that Salver would not.

Comparing what is wanted with a live object shows what would be added or changed, but not what would be removed: an
extra field may be a default or somebody else's. `managedFields` says which ones adoption would take away.
"""

import json
from collections.abc import Iterator
from typing import Any

from salver.kinds import OWNERSHIP
from serving.kube.client import FIELD_MANAGER
from serving.kube.handover import hand_over
from serving.kube.objects import Manifest

# A create is credited with the defaults of the API server and of Knative, which would fill them in again.
_DEFAULTED = {
    *("dnsPolicy", "restartPolicy", "schedulerName", "serviceAccount", "terminationGracePeriodSeconds"),
    *("imagePullPolicy", "protocol", "terminationMessagePath", "terminationMessagePolicy"),
    *("failureThreshold", "path", "periodSeconds", "scheme", "successThreshold", "timeoutSeconds"),
    *("apiVersion", "defaultMode", "divisor", "expirationSeconds", "pullPolicy"),
    *("containerConcurrency", "enableServiceLinks"),
}


def removed_from_template(live: Manifest, child: Manifest) -> list[str]:
    """Their paths."""
    entries = hand_over(live, child, FIELD_MANAGER, OWNERSHIP.is_predecessor)
    owned = entries[0]["fieldsV1"].get("f:spec", {}).get("f:template", {}) if entries else {}
    return list(_removed(owned, live["spec"]["template"], child["spec"]["template"], "spec.template"))


def _removed(owned: Manifest, live: Any, wanted: Any, path: str) -> Iterator[str]:
    for member, below in owned.items():
        form, _, name = member.partition(":")
        if form == "f" and name not in _DEFAULTED and (found := live.get(name)):
            kept, where = wanted.get(name), f"{path}.{name}"
        elif form == "k" and (found := _item(live, key := json.loads(name))):
            kept, where = _item(wanted, key), f"{path}[{next(iter(key.values()))}]"
        else:
            continue
        if kept is None:
            yield where
        else:
            yield from _removed(below, found, kept, where)


def _item(items: list[Manifest], key: Manifest) -> Manifest | None:
    identity = {field: value for field, value in key.items() if field not in _DEFAULTED}
    return next((item for item in items if all(item.get(field) == value for field, value in identity.items())), None)

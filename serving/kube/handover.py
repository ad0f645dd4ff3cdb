"""Rewriting `managedFields`, so that the next server-side apply removes what it should and nothing else.

An apply removes only the fields that the same manager has applied before. Those that came from a create or an update,
ours or a predecessor's, must first be moved into our `Apply` entry. And `spec.replicas` must be moved out of it when
we stop setting it, or the apply would reset it to 1 under the autoscaler.
"""

from collections.abc import Callable

from serving.kube.objects import AnyObject, Manifest, controller_of


def hand_over(
    live: AnyObject, desired: Manifest, manager: str, is_predecessor: Callable[[str], bool]
) -> list[Manifest] | None:
    """The `managedFields` that `live` needs before `manager` applies `desired`, or None if it has them."""
    entries: list[Manifest] = live["metadata"].get("managedFields") or []
    controller = controller_of(live)

    def is_ours(entry: Manifest) -> bool:
        if entry.get("subresource"):
            return False
        if entry.get("manager") == manager:
            return True
        if entry["operation"] != "Update":
            return False
        fields = entry.get("fieldsV1") or {}
        # A Go controller's entry is named after its binary. Whatever the name, it is the one that set the owner.
        owners = fields.get("f:metadata", {}).get("f:ownerReferences", {})
        if controller and f'k:{{"uid":"{controller["uid"]}"}}' in owners:
            return True
        # One that has only annotated the object is taken for another program with the same name.
        return is_predecessor(entry.get("manager", "")) and bool(fields.keys() - {"f:metadata"})

    ours = [entry for entry in entries if is_ours(entry)]
    if not ours:
        return None
    fields: Manifest = {}
    for entry in ours:
        fields = _union(fields, entry.get("fieldsV1") or {})
    if "f:spec" in fields and desired.get("spec", {}).get("replicas") is None:
        fields["f:spec"] = {name: value for name, value in fields["f:spec"].items() if name != "f:replicas"}
        if not fields["f:spec"]:
            del fields["f:spec"]

    applied = ours[0] | {"manager": manager, "operation": "Apply", "fieldsV1": fields}
    if ours == [applied]:
        return None
    return [applied, *(entry for entry in entries if not is_ours(entry))]


def _union(left: Manifest, right: Manifest) -> Manifest:
    """Of two field sets. A member with no children is written `{}`; one with children lists itself as `.`."""
    merged = dict(left)
    for name, theirs in right.items():
        mine = merged.get(name, theirs)
        merged[name] = mine if mine == theirs else _union(mine or {".": {}}, theirs or {".": {}})
    return merged

"""How the children of a service or graph would change, and whether pods would restart."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from operator import getitem
from typing import Any, Literal

from salver.kinds import parent_kind_of
from salver.preview.children import has_pods, plan_parent
from serving.api.status import ServingObject
from serving.kube.drift import satisfies
from serving.kube.objects import AnyKind, Key, Manifest, annotations_of, key_of
from serving.plan.plan import Plan
from serving.plan.resource_kind import ParentKind
from serving.render.deployment import TEMPLATE_HASH, template_hash
from serving.view import View


@dataclass(frozen=True)
class Change:
    before: Manifest | None
    after: Manifest | None
    paths: tuple[str, ...] = ()
    """The fields that differ, in an update."""
    restarts: bool = False
    """A workload's pods are replaced."""
    against_live: bool = False
    """`before` is the live object, with all that the API server and others have added to it."""
    edited: tuple[str, ...] = ()
    """On the local cluster: the files, ConfigMaps and Secrets that have changed since its pods started."""

    @property
    def action(self) -> Literal["create", "update", "delete"]:
        return "create" if self.before is None else "delete" if self.after is None else "update"

    @property
    def object(self) -> Manifest:
        return self.after or self.before or {}

    @property
    def key(self) -> Key:
        return key_of(self.object)


@dataclass
class ChildChanges:
    changes: list[Change] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    """Why some children cannot be rendered. Those that are live would be left running."""


def compare_with_live(plan: Plan, parent: ServingObject, view: View) -> list[Change]:
    """What the controller would do now to the children of a stored service or graph."""
    kind = parent_kind_of(parent)
    changes = (_from_live(view.get(kind.kind_of(child), key_of(child)), child) for child in plan.children)
    return [*filter(None, changes), *(Change(dict(child), None) for child in kind.unwanted(plan, parent, view))]


def compare_versions(old: ServingObject | None, old_view: View, new: ServingObject, new_view: View) -> ChildChanges:
    """What an edit would do. Both sides are rendered, so no default or guessed setting shows as a change."""
    kind = parent_kind_of(new)
    before = _by_name(kind, plan_parent(old, old_view).children) if old else {}
    plan = plan_parent(new, new_view)
    children = (child for each in kind.children for child in old_view.children(each, old)) if old else ()
    live = _by_name(kind, children)
    after = _by_name(kind, plan.children)
    changes = [
        between(before[name], child) if name in before else _from_live(live.get(name), child)
        for name, child in after.items()
    ]
    # A live child that neither side renders is not this edit's doing, unless the old side has only been keeping it.
    gone = before | ({} if before else live)
    changes += [Change(child, None) for name, child in gone.items() if name not in after and name not in plan.kept]
    return ChildChanges(list(filter(None, changes)), plan.failures)


def between(before: Manifest, after: Manifest) -> Change | None:
    restarts = has_pods(after) and before["spec"]["template"] != after["spec"]["template"]
    before, after = _without_revision(before), _without_revision(after)
    paths = tuple(_differences(before, after, ""))
    return Change(before, after, paths, restarts) if paths else None


def _by_name(kind: ParentKind[Any], children: Iterable[Manifest]) -> dict[tuple[AnyKind, str], Manifest]:
    return {(kind.kind_of(child), key_of(child).name): child for child in children}


def _without_revision(obj: Manifest) -> Manifest:
    if TEMPLATE_HASH not in annotations_of(obj):
        return obj
    annotations = {key: value for key, value in annotations_of(obj).items() if key != TEMPLATE_HASH}
    return obj | {"metadata": obj["metadata"] | {"annotations": annotations}}


def _differences(before: Any, after: Any, path: str) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(after, dict):
        for name in before | after:
            yield from _differences(before.get(name), after.get(name), _joined(path, name))
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for index, pair in enumerate(zip(before, after, strict=True)):
            yield from _differences(*pair, f"{path}[{index}]")
    elif before != after:
        yield path


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}".removeprefix(".") if name.isalnum() else f"{path}[{name}]"


def _from_live(live: Manifest | None, child: Manifest) -> Change | None:
    if live is None:
        return Change(None, child)
    paths = list(_unmet(live, _without_revision(child), ()))
    restarts = has_pods(child) and any(path.startswith("spec.template") for path in paths)
    if not restarts and has_pods(child) and template_hash(live) not in (None, template_hash(child)):
        # Comparing with a live object cannot show a removal, but the revision does.
        paths, restarts = [*paths, "spec.template"], True
    return Change(live, child, tuple(paths), restarts, against_live=True) if paths else None


def _unmet(live: Manifest, child: Manifest, steps: tuple[str, ...]) -> Iterator[str]:
    """The deepest fields below `steps` in which the live object does not say what the child does."""
    part = reduce(getitem, steps, child)
    only_part = reduce(lambda inner, step: {step: inner}, reversed(steps), part)
    if not satisfies(live, {"apiVersion": child["apiVersion"]} | only_part):
        names = part if isinstance(part, dict) else ()
        deeper = [path for name in names for path in _unmet(live, child, (*steps, name))]
        yield from deeper or [reduce(_joined, steps, "")]

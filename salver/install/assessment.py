"""What Salver's controllers would do to each service and graph of a live cluster."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from configmap.modes import DeploymentMode, parse_mode
from salver.install.removed_fields import removed_from_template
from salver.preview.changes import Change, compare_with_live
from salver.preview.children import PARENT_KINDS, has_pods, plan_parent, render_parent
from salver.preview.snapshot import LiveView, Snapshot
from serving.kube.fetching import run_fetching
from serving.kube.objects import Manifest, is_terminating, key_of, labels_of
from serving.plan.registry import CHILD_KINDS, kind_of
from serving.render.exposure import CLUSTER_LOCAL
from serving.render.istio_match import MESH
from serving.render.knative_service import KNATIVE_VISIBILITY
from serving.view import View


@dataclass(frozen=True)
class Impact:
    parent: Manifest
    changes: list[Change] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    modes: tuple[DeploymentMode, DeploymentMode] | None = None
    """Before and after, if they differ."""
    newly_public: list[str] = field(default_factory=list)

    @property
    def disrupted(self) -> list[Change]:
        """The workloads whose pods would be replaced or stopped."""
        return [each for each in self.changes if each.restarts or (each.action == "delete" and has_pods(each.object))]

    @property
    def needs_review(self) -> bool:
        return bool(self.disrupted or self.failures or self.modes or self.newly_public)


async def assess(snapshot: Snapshot) -> list[Impact]:
    impacts = []
    for parent in await parents_in(snapshot):
        view = LiveView(snapshot, key_of(parent).namespace)
        impacts.append(await run_fetching(partial(impact_on, parent, view)))
    return impacts


async def parents_in(snapshot: Snapshot) -> list[Manifest]:
    found = [parent for kind in PARENT_KINDS for parent in await snapshot.list(kind, "")]
    return [parent for parent in found if not is_terminating(parent)]


def impact_on(parent: Manifest, view: View) -> Impact:
    plan = plan_parent(parent, view)
    live = [child for kind in CHILD_KINDS for child in view.children(kind, parent)]
    changes = {(kind_of(change.object), change.key): change for change in compare_with_live(parent, view).changes}
    for child in filter(has_pods, plan.children):
        name = (kind_of(child), key_of(child))
        if (found := view.get(*name)) and (removed := removed_from_template(found, child)):
            change = changes.get(name) or Change(found, child, against_live=True)
            changes[name] = replace(change, paths=tuple(dict.fromkeys((*change.paths, *removed))), restarts=True)

    # KServe has not always recorded the mode, so the workloads are the better witness.
    before = _mode_of(live) or parse_mode((parent.get("status") or {}).get("deploymentMode"))
    after = _mode_of(plan.children) or before
    public = set(_public_addresses(live, view))
    return Impact(
        parent,
        list(changes.values()),
        render_parent(parent, view).failures,
        (before, after) if before and after and before != after else None,
        sorted(set(_public_addresses(plan.children, view)) - public),
    )


def _mode_of(children: Iterable[Manifest]) -> DeploymentMode | None:
    kinds = {child["kind"] for child in children if has_pods(child)}
    return DeploymentMode.KNATIVE if "Service" in kinds else DeploymentMode.STANDARD if kinds else None


def _public_addresses(children: Iterable[Manifest], view: View) -> Iterator[str]:
    """A host counts again on another kind of route, since another gateway may be open to other callers."""
    for child in children:
        kind, spec = child["kind"], child.get("spec") or {}
        hosts = []
        if kind == "Ingress":
            hosts = [
                rule.get("host", "*") + path.get("path", "").removesuffix("/")
                for rule in spec.get("rules") or ()
                for path in rule.get("http", {}).get("paths", ())
            ]
        elif kind == "HTTPRoute":
            hosts = spec.get("hostnames") or ["*"]
        elif kind == "VirtualService" and set(spec.get("gateways") or ()) - {MESH, view.config.ingress.local_gateway}:
            hosts = [host for host in spec["hosts"] if not host.endswith(f".svc.{view.cluster_info.cluster_domain}")]
        elif kind == "Service" and has_pods(child) and labels_of(child).get(KNATIVE_VISIBILITY) != CLUSTER_LOCAL:
            kind, hosts = "Knative Service", [key_of(child).name]
        yield from (f"{host} ({kind})" for host in hosts)

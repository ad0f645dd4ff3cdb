"""What an integration is given, and its hooks: on workloads, on pods, and for a router, on routes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic

from serving.api.conditions import Condition
from serving.api.status import ServingObject
from serving.kube.objects import AnyKind, Manifest, T, key_of
from serving.kube.shapes import Deployment, TrimmedPod
from serving.render.exposure import Exposure, is_private
from serving.render.hosts import gateway_url, nominal_url
from serving.render.injection.inputs import Inputs
from serving.render.workload import Workload
from serving.view import View


@dataclass
class Unit:
    """One Standard-mode component, canary or graph router: rendered, observed, and open to amendment.

    The rendered manifests are fresh, so edit them in place. `owner`, `live` and `pods` come from a cache.
    """

    owner: ServingObject
    role: str
    """`predictor`, `transformer`, `explainer` or `router`."""
    workload: Workload
    service: Manifest
    deployment: Manifest
    workers: Manifest | None
    autoscaler: Manifest | None
    live: list[Deployment]
    """The Deployments as they are now, the head first."""
    pods: list[TrimmedPod]
    readiness: Condition
    """What the Deployments and their pods report. Waiting that is no failure is Unknown."""
    admit: Callable[[Manifest], Manifest]
    """Gives a pod template as the pod webhook will leave its pods."""
    canary: bool = False
    rolling_out: bool = False
    """A canary runs beside it."""
    extras: list[Manifest] = field(default_factory=list)
    """Further children, which are applied in this order before the Deployments."""
    hold: bool = False
    """Leave the Deployments as they are: neither create, update nor delete them."""
    keep: set[tuple[AnyKind, str]] = field(default_factory=set)
    """Live children to leave as they are, by kind and name."""
    displaced: set[tuple[AnyKind, str]] = field(default_factory=set)
    """Live children that stand in the way of their successors, and so are deleted first."""
    conditions: list[Condition] = field(default_factory=list)
    """Further conditions for the owner. Where several units give one type, the worst counts."""
    requeue_after: float | None = None

    @property
    def deployments(self) -> list[Manifest]:
        return [self.deployment, self.workers] if self.workers else [self.deployment]

    def children(self) -> list[Manifest]:
        # KEDA refuses an autoscaler whose Deployment does not exist.
        autoscaler = [self.autoscaler] if self.autoscaler and (self.live or not self.hold) else []
        return [self.service, *self.extras, *(() if self.hold else self.deployments), *autoscaler]

    def requeue(self, seconds: float) -> None:
        """Plan again after this long, even if nothing changes."""
        self.requeue_after = min(seconds, self.requeue_after or seconds)


class Integration:
    children: tuple[AnyKind, ...] = ()
    """The kinds that it writes. They are watched from the start, so that leftovers can be pruned."""

    def amend(self, unit: Unit, view: View) -> None:
        """Pure. Raises `SpecError` to fail the component."""

    def amend_pod(self, pod: Manifest, inputs: Inputs) -> None:
        """Edit a model's pod at admission, once it has its sidecars. Pure, and safe to repeat."""


class Router(Integration, ABC, Generic[T]):
    """Carries requests from outside to Standard-mode Services."""

    name: str
    can_split: bool = True
    routes_the_mesh: bool = False
    """Whether it also carries requests from inside the cluster."""
    hosts_only: bool = False
    """It serves neither additional domains nor a path on the shared host."""

    @abstractmethod
    def routes(self, exposure: Exposure, view: View) -> list[Manifest]: ...

    @abstractmethod
    def hosts(self, route: T) -> list[str]:
        """Those that a route names. It may be somebody else's, of which only the metadata is known."""

    def public_hosts(self, route: T, view: View) -> list[str]:
        """Those at which a route answers callers outside the cluster."""
        return self.hosts(route)

    def obstacle(self, exposure: Exposure, routes: Sequence[T], view: View) -> Condition | None:
        """Why these live routes carry nothing yet, as `IngressReady`."""
        return None

    def url(self, exposure: Exposure, view: View) -> str | None:
        """None if it is reached only from inside the cluster."""
        scheme, addresses = view.config.ingress.url_scheme, exposure.addresses
        if is_private(exposure.owner, view.config):
            # As on KServe, this is a name for a route of the user's own to answer to.
            return nominal_url(scheme, key_of(exposure.owner).name, exposure.owner, view.config)
        address = addresses.hosts[0] if addresses.hosts else addresses.path
        return gateway_url(scheme, str(address), view.config) if address else None


def missing_api(type_: str, kind: AnyKind, needed_for: str) -> Condition:
    return Condition(
        type_,
        "False",
        "MissingCRD",
        f"{needed_for} needs {kind}, which this cluster does not serve or Salver may not list. "
        "Install that CRD and its controller; Salver notices without a restart.",
    )

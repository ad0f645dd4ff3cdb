"""The scale-to-zero controller. Its keys are Services, each with the Deployment of the same name."""

import time
from collections.abc import Sequence
from functools import cached_property

from serving.context import Context
from serving.diagnosis.deployments import is_rolled_out, is_serving
from serving.diagnosis.pods import has_ended, is_live
from serving.integrations.access import LoadPolicy
from serving.kube.children import whole
from serving.kube.client import Client
from serving.kube.controller import Controller
from serving.kube.errors import Forbidden
from serving.kube.kinds import SERVICE
from serving.kube.objects import (
    AnyObject,
    Key,
    Manifest,
    Object,
    annotations_of,
    controller_of,
    is_ready,
    key_of,
    true_condition,
)
from serving.kube.shapes import Deployment, Lease, Service
from serving.scale_to_zero.actions import Action, next_action
from serving.scale_to_zero.endpoints import ACTIVATED, is_activated, render_endpoint_slice, slice_key
from serving.scale_to_zero.leases import Leases
from serving.scale_to_zero.records import BUSY, Activation, SleepPolicy, State, Target, claims_of
from serving.scale_to_zero.replicas import EVENT_SOURCE, Replicas
from serving.scale_to_zero.watches import Watches
from serving.view import INDEXES

# Its own name keeps the planner's applies from removing the annotations that are written here.
_FIELD_MANAGER = "salver-scale-to-zero"

# How long the activators go on serving a Service that has left them, for proxies that have not heard yet.
_HANDOVER_SECONDS = 5
_UNLISTED_RETRY_SECONDS = 1


def setup(context: Context) -> Controller:
    return _Scaler(context).controller


class _Scaler:
    def __init__(self, context: Context) -> None:
        self.controller = Controller("scale-to-zero", self._reconcile)
        self._context, self._cluster = context, context.cluster
        self._client = Client(context.cluster.client.transport, _FIELD_MANAGER)
        self._services = context.cluster.children(SERVICE)
        self._replicas = Replicas(context.cluster, self._client)
        self._leases = Leases(context)
        self._tracked: set[Key] = set()
        # A restart forgets these, which only puts off a sleep or a clean-up.
        self._steady_since: dict[Key, float] = {}
        self._left_at: dict[Key, float] = {}

        self._services.on_change(self._on_service)
        self._replicas.deployments.on_change(self._on_deployment)
        self._leases.cache.on_change(self._on_lease)
        context.readings.subscribe(self._on_reading)

    def _on_service(self, service: Object) -> None:
        if annotations_of(service).keys() & {SleepPolicy.annotation, Activation.annotation}:
            self._track(key_of(service))

    def _on_deployment(self, deployment: Object) -> None:
        if key_of(deployment) in self._tracked:
            self.controller.enqueue(key_of(deployment))

    def _on_lease(self, lease: Lease) -> None:
        if target := Target.of(lease):
            self._track(target.key)

    def _on_reading(self, owner: AnyObject) -> None:
        self._services.add_index("owners", INDEXES["owners"])
        for service in self._services.lookup("owners", owner["metadata"]["uid"]):
            self._on_service(service)

    def _on_namespace(self, namespace: str | None) -> None:
        for key in self._tracked:
            if namespace in (None, key.namespace):
                self.controller.enqueue(key)

    def _track(self, key: Key) -> None:
        if self._cluster.watches(key.namespace):
            self._tracked.add(key)
            self.controller.enqueue(key)

    @cached_property
    def _watches(self) -> Watches:
        return Watches(self._context, self._leases.cache, self._on_namespace)

    async def _reconcile(self, key: Key) -> float | None:
        if not await self._watches.have_answered():
            return _UNLISTED_RETRY_SECONDS
        service, deployment = whole(self._services.get(key)), whole(self._replicas.deployments.get(key))
        if not (service and deployment and (owner := controller_of(service)) and owner == controller_of(deployment)):
            # What has been orphaned is meant to go on serving, and nothing would wake it.
            is_orphaned = not all(controller_of(each) for each in (service, deployment) if each)
            if deployment and is_orphaned and self._is_asleep(key, service):
                await self._replicas.from_zero(deployment)
            await self._clean_up(key, service, None)
            return None
        try:
            return await self._follow_policy(service, deployment)
        except Forbidden as error:
            if not self._client.transport.outages.is_down:
                await self._publish(service, Activation(state="Refused", message=f"the manager is refused: {error}"))
                await self._replicas.from_zero(whole(self._replicas.deployments.get(key)) or deployment)
            raise

    async def _follow_policy(self, service: Service, deployment: Deployment) -> float | None:
        key = key_of(service)
        policy = SleepPolicy.of(service) if self._context.config.current.salver.scale_to_zero else None
        lease = self._leases.get(key)
        if (policy or lease or Activation.of(service)) and (obstacle := self._watches.obstacle(service, deployment)):
            if policy or self._is_asleep(key, service):
                await self._replicas.from_zero(deployment)
            await self._clean_up(key, service, Activation(state="Refused", message=obstacle) if policy else None)
            return None
        if policy:
            self._left_at.pop(key, None)
            lease = await self._leases.register(service, deployment["spec"]["selector"]["matchLabels"]["app"], policy)
            return await self._scale(service, deployment, lease, policy)
        return await self._deactivate(service, deployment, lease)

    def _is_asleep(self, key: Key, service: Service | None) -> bool:
        """The Lease knows best, but it may be out of sight."""
        if target := Target.of(self._leases.get(key)):
            return bool(target.asleep_at)
        return bool((activation := Activation.of(service)) and activation.state == "Asleep")

    async def _deactivate(self, service: Service, deployment: Deployment, lease: Lease | None) -> float | None:
        """A Service no longer wants to sleep: wake it, let the planner point it back at its pods, and clean up."""
        key, target = key_of(service), Target.of(lease)
        if lease and target:
            if target.asleep_at or is_activated(service):
                return await self._scale(service, deployment, lease, None)
            wait = self._left_at.setdefault(key, time.monotonic()) + _HANDOVER_SECONDS - time.monotonic()
            if wait > 0:
                return wait
        await self._clean_up(key, service, None)
        return None

    async def _scale(
        self, service: Service, deployment: Deployment, lease: Lease, policy: SleepPolicy | None
    ) -> float | None:
        key, now = key_of(service), time.monotonic()
        # A pod that is being deleted still answers the requests that it has.
        activators = {key_of(pod).name: pod for pod in self._watches.activators.list() if not has_ended(pod)}
        if gone := claims_of(lease).keys() - activators.keys():
            # Its last request may have been a moment ago.
            self._steady_since.pop(key, None)
            lease = await self._leases.drop_claims(lease, gone)
        claims, target = claims_of(lease), Target.of(lease)
        assert target
        listening = [pod for name, pod in activators.items() if name in claims and is_live(pod) and is_ready(pod)]
        addresses = sorted(pod["status"]["podIP"] for pod in listening)

        may_sleep = bool(policy and not policy.stay_awake and addresses and is_activated(service))
        if not (may_sleep and is_rolled_out(deployment) and is_serving(deployment)):
            self._steady_since.pop(key, None)
        until_idle = self._steady_since.get(key, now) + target.idle_seconds - now
        needed = not may_sleep or BUSY in claims.values()
        action = next_action(deployment, target.asleep_at, needed=needed, idle=until_idle <= 0)
        if action is Action.WAKE and not (policy or target.asleep_at):
            action = Action.NONE  # Whoever has it at zero now, it is not us.

        if action is Action.MARK_ASLEEP:
            await self._leases.mark_asleep(lease, target, deployment["metadata"]["generation"])
            return 0
        if action is Action.WAKE:
            await self._replicas.from_zero(deployment)
            if deployment["spec"].get("replicas") == 0:
                cause = "A request waits for a pod." if BUSY in claims.values() else "It has changed, or may not sleep."
                self._record(service, "ScaledUp", f"from 0 to 1. {cause}")
            await self._leases.mark_awake(lease, target)
            return 0
        # Report before the pods go, so that the planner never sees them gone with no reason.
        activation = await self._report(service, deployment, target, addresses)
        if action is Action.SCALE_DOWN:
            await self._replicas.to_zero(deployment)
            cause = f"It has had no request for {target.idle_seconds:g} s."
            self._record(service, "ScaledDown", f"from {deployment['spec']['replicas']} to 0. {cause}")
        elif activation.state == "Waking":
            return max(activation.since + target.wake_seconds - time.time(), 0) + 1
        elif may_sleep and is_rolled_out(deployment) and is_serving(deployment):
            self._steady_since.setdefault(key, now)
            return until_idle if until_idle > 0 else None
        return None

    def _record(self, service: Service, reason: str, change: str) -> None:
        """Only beside the Events of Salver's own autoscaler, whose account would be untrue without these."""
        namespace, name = key_of(service)
        if (owner := controller_of(service)) and (policy := LoadPolicy.of(service)) and policy.goal:
            metadata = {"namespace": namespace, "name": owner["name"], "uid": owner["uid"]}
            subject = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "metadata": metadata}
            self._cluster.events.record(subject, "Normal", reason, f"Scaled {name} {change}", component=EVENT_SOURCE)

    async def _report(
        self, service: Service, deployment: Deployment, target: Target, addresses: Sequence[str]
    ) -> Activation:
        if addresses:
            endpoints = render_endpoint_slice(service, target.ports, addresses)
            await self._cluster.apply(self._watches.slices, endpoints, owner=service)
            state, since = _state(deployment, target, Activation.of(service))
            activation = Activation(state=state, since=since, addresses=tuple(addresses), ports=target.ports)
        else:
            await self._delete_slice(key_of(service))
            where = f"kubectl -n {self._context.namespace} get deployment salver-activator"
            activation = Activation(state="NoActivator", message=f"no activator is ready for it; see `{where}`")
        await self._publish(service, activation)
        return activation

    async def _clean_up(self, key: Key, service: Service | None, activation: Activation | None) -> None:
        await self._leases.delete(key)
        await self._delete_slice(key)
        if service:
            await self._publish(service, activation)
        self._steady_since.pop(key, None)
        self._left_at.pop(key, None)
        if not SleepPolicy.of(self._services.get(key)):
            self._tracked.discard(key)

    async def _delete_slice(self, key: Key) -> None:
        if endpoints := self._watches.slices.get(slice_key(key)):
            await self._cluster.delete(self._watches.slices, endpoints)

    async def _publish(self, service: Service, activation: Activation | None) -> None:
        text = activation.as_annotation()[Activation.annotation] if activation else None
        # The planner would restore the selector too, but not while the resource has an error that stops its plan.
        unreachable = is_activated(service) and not (activation and activation.addresses)
        if unreachable or annotations_of(service).get(Activation.annotation) != text:
            body: Manifest = {"metadata": {"annotations": {Activation.annotation: text}}}
            body |= {"spec": {"selector": {ACTIVATED: None}}} if unreachable else {}
            self._services.written(await self._client.patch(SERVICE, key_of(service), body))


def _state(deployment: Deployment, target: Target, before: Activation | None) -> tuple[State, int]:
    """A service counts as waking, and so as Ready, for as long as a request would wait for it."""
    if target.asleep_at:
        return "Asleep", 0
    available = is_serving(deployment) and true_condition(deployment, "Available")
    if before and before.is_asleep_or_waking and not available:
        since = before.since or int(time.time())
        if time.time() <= since + target.wake_seconds:
            return "Waking", since
    return "Awake", 0

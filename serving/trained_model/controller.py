"""The TrainedModel controller. Its key is an InferenceService, and one pass settles all of that service's models.

So memory is shared out in one place with no races, and a burst of models costs a few writes of the ConfigMap.
"""

import asyncio
import time
from collections.abc import Awaitable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from configmap.modes import DeploymentMode
from serving.api.inference_service import INFERENCE_SERVICE, InferenceService
from serving.api.labels import SERVICE_LABEL
from serving.api.model_loading import MODEL_LOADING, loads_on_demand
from serving.api.status import ServingObject, Status
from serving.context import Context
from serving.controllers.cached_view import watch_pods
from serving.diagnosis.pods import is_live
from serving.kube.controller import Controller
from serving.kube.errors import ApiError, Conflict, KubeError, NotFound, NotOwned
from serving.kube.kinds import CONFIG_MAP
from serving.kube.objects import (
    Key,
    annotations_of,
    controller_of,
    is_ready,
    is_terminating,
    key_of,
    labels_of,
)
from serving.kube.shapes import ConfigMap, TrimmedPod
from serving.render.injection.inputs import INTERNAL
from serving.render.model_config_name import model_config_name, service_name_of
from serving.trained_model.agents import Agents
from serving.trained_model.allocation import Policy, allocate, memory_limit
from serving.trained_model.api import FINALIZER, TRAINED_MODEL, parent_name
from serving.trained_model.config_writer import ConfigWriter
from serving.trained_model.loaded import UNDER_WAY
from serving.trained_model.model_config import MODEL_CONFIG_LABEL, digest_of_configs, stored_list, update_model_configs
from serving.trained_model.protocols import Protocols
from serving.trained_model.status import Parent, without_parent

_COMPONENT = "v1beta1Controllers"
_CONFIG_ANNOTATION = f"{INTERNAL}configVolumeName"
_BY_PARENT = "model-parent"
_ORPHAN_FINALIZER = "orphan"  # What `--cascade=orphan` adds.

# The least time between two writes of one ConfigMap, and the longest that a pass spends on its models before it looks
# for new ones. Together they bound how long a change waits during a burst.
_PACE_SECONDS = 1.0
_REST_SECONDS_A_MODEL = 50e-6
_PARALLEL_WRITES = 8
# `kubectl apply` may create a model a moment before its service.
_ORPHAN_GRACE_SECONDS = 1.0


def setup(context: Context) -> Controller:
    return _Reconciler(context).controller


@dataclass
class _Pace:
    next_pass: float = 0
    next_write: float = 0
    _service_version: str = ""
    _settled: dict[str, int] = field(default_factory=dict)

    def settled_under(self, service: ServingObject) -> dict[str, int]:
        """For each model whose status was found right, the hash of all else that the status follows from."""
        if self._service_version != service["metadata"]["resourceVersion"]:
            self._service_version, self._settled = service["metadata"]["resourceVersion"], {}
        return self._settled


class _Reconciler:
    def __init__(self, context: Context) -> None:
        self.controller = Controller("trainedmodel", self._reconcile)
        self._context = context
        self._cluster = cluster = context.cluster
        self._services = cluster.watch(INFERENCE_SERVICE)
        self._models = cluster.watch(TRAINED_MODEL)
        self._configs = ConfigWriter(cluster)
        self._pods = watch_pods(cluster, SERVICE_LABEL)
        self._agents = Agents(cluster.client, self.controller.enqueue)
        self._paces: dict[Key, _Pace] = {}
        self._protocols = Protocols(cluster, self._on_runtime)
        self._missing_since: dict[Key, float] = {}

        self._models.add_index(_BY_PARENT, lambda model: [str(_parent_of(model))])
        self._pods.add_index(_BY_PARENT, lambda pod: map(str, _served_by(pod)))
        self._services.subscribe(self._on_service)
        self._models.on_availability(lambda: self._enqueue(self._services.keys()))
        self._models.on_change(lambda model: self.controller.enqueue(_parent_of(model)))
        self._configs.cache.on_change(lambda config: self.controller.enqueue(_owner_of(config)))
        self._pods.on_change(lambda pod: self._enqueue(_served_by(pod)))

    def _enqueue(self, keys: Iterable[Key]) -> None:
        for key in keys:
            self.controller.enqueue(key)

    def _on_service(self, old: ServingObject | None, new: ServingObject | None) -> None:
        key = key_of(new or old or {})
        same_spec = old and new and old["metadata"].get("generation") == new["metadata"].get("generation")
        if not same_spec or self._models.lookup(_BY_PARENT, str(key)):
            self.controller.enqueue(key)

    def _on_runtime(self) -> None:
        self._enqueue(key for key in self._paces if self._models.lookup(_BY_PARENT, str(key)))

    async def _reconcile(self, key: Key) -> float | None:
        service, models = self._services.get(key), self._models.lookup(_BY_PARENT, str(key))
        if service is None or is_terminating(service):
            return await self._remove_orphans(key, models, service)
        self._missing_since.pop(key, None)
        self._agents.follow(key, self._pods.lookup(_BY_PARENT, str(key)))

        # A pass takes time for each model, and each of its own writes asks for another.
        pace = self._paces.setdefault(key, _Pace())
        if (rest := pace.next_pass - time.monotonic()) > 0:
            return rest
        try:
            return await self._settle(service, models, pace)
        finally:
            pace.next_pass = time.monotonic() + _REST_SECONDS_A_MODEL * len(models)

    async def _settle(self, service: ServingObject, models: list[ServingObject], pace: _Pace) -> float | None:
        key, parsed = key_of(service), InferenceService.parse(service)
        configs, needs_config = self._configs.cached(key), self._needs_config(parsed)
        if not (configs[0] or needs_config or models):
            return None
        # One that KServe made lacks our label, and so is not in the cache.
        names_in_use = () if configs[0] else self._names_in(key.namespace)
        first = Key(key.namespace, model_config_name(key.name))
        configs[0] = configs[0] or await self._cluster.client.get(CONFIG_MAP, first)
        if configs[0] and not self._models.available:
            return None  # The cache is empty because models cannot be read, which is no reason to unload them.
        protocol = await self._protocols.of(parsed)
        stored = stored_list(service, configs, names_in_use)
        present = [model for model in models if not is_terminating(model)]
        policy = self._policy(service, parsed, admitting=needs_config and is_ready(service))
        allocation = allocate(policy, present, stored, self._agents.replicas(key) or ())

        before, refusal = digest_of_configs(configs), None
        if (configs[0] or needs_config) and (wanted := update_model_configs(configs, service, allocation)) != configs:
            if (rest := pace.next_write - time.monotonic()) > 0:
                return rest
            existed = configs[0] is not None
            try:
                await self._configs.write(service, configs, wanted)
            except Conflict:
                raise
            except (ApiError, NotOwned) as error:
                refusal = error
            pace.next_write = time.monotonic() + _PACE_SECONDS * existed
            stored = stored_list(service, configs)

        digest = digest_of_configs(configs)
        delay = await self._agents.refresh_mounts(key, digest, just_written=digest != before)
        parent = Parent(parsed, allocation, stored.entries, str(refusal or ""), protocol)
        finished = await self._update_models(parent, models, pace.settled_under(service))
        if refusal:
            raise refusal
        return delay if finished else 0

    def _policy(self, service: ServingObject, parsed: InferenceService, *, admitting: bool) -> Policy:
        on_demand = loads_on_demand(service)
        pods = filter(is_live, self._pods.lookup(_BY_PARENT, str(parsed.key)))
        shares_memory = not on_demand or any(MODEL_LOADING not in labels_of(pod) for pod in pods)
        return Policy(memory_limit(parsed.spec.predictor), admitting, on_demand, shares_memory)

    def _needs_config(self, service: InferenceService) -> bool:
        if not service.spec.predictor.is_multi_model:
            return False
        return service.mode(self._context.config.current.deploy.default_deployment_mode) != DeploymentMode.MODEL_MESH

    def _names_in(self, namespace: str) -> set[str]:
        return {model["metadata"]["name"] for model in self._models.list(namespace)}

    async def _update_models(self, parent: Parent, models: list[ServingObject], settled: dict[str, int]) -> bool:
        """Metadata goes first, but leaves time for verdicts. Meanwhile most models load, which saves a write."""
        seconds = _PACE_SECONDS + _REST_SECONDS_A_MODEL * len(models)
        is_claimed = await _write_until(time.monotonic() + seconds, self._metadata_writes(parent, models))
        statuses = self._status_writes(parent, models, settled, in_burst=not is_claimed)
        return await _write_until(time.monotonic() + seconds, statuses) and is_claimed

    def _metadata_writes(self, parent: Parent, models: list[ServingObject]) -> Iterator[Awaitable[object]]:
        for model in models:
            if is_terminating(model):
                if _has_finalizer(model) and model["metadata"]["name"] not in parent.stored:
                    yield self._release(model)
                continue
            labels = parent.labels(model)
            if not _has_finalizer(model) or any(labels_of(model).get(name) != labels[name] for name in labels):
                yield self._claim(model, labels)

    def _status_writes(
        self, parent: Parent, models: list[ServingObject], settled: dict[str, int], *, in_burst: bool
    ) -> Iterator[Awaitable[object]]:
        # Until every pod has been asked, the stored statuses are the best there is.
        if (replicas := self._agents.replicas(parent.service.key)) is None:
            return
        now = datetime.now(UTC)
        if len(settled) > 2 * len(models):
            settled.clear()
        for planned in models:
            model = self._models.get(key_of(planned))
            if model is None or is_terminating(model) or model["spec"] != planned["spec"]:
                continue
            name, verdicts = model["metadata"]["name"], parent.verdicts(model, replicas)
            inputs = hash((model["metadata"]["resourceVersion"], name in parent.stored, parent.protocol, verdicts))
            is_unsettled = verdicts[-1].reason in UNDER_WAY or not _has_finalizer(model)
            is_premature = in_burst and is_unsettled and not model.get("status")
            if settled.get(name) == inputs or is_premature:
                continue
            if (status := parent.status(model, replicas, now)) != model.get("status"):
                yield self._write_status(model, status)
            else:
                settled[name] = inputs

    async def _claim(self, model: ServingObject, labels: dict[str, str | None]) -> None:
        finalizers = list(dict.fromkeys([*(model["metadata"].get("finalizers") or ()), FINALIZER]))
        metadata = {"labels": labels, "finalizers": finalizers, "resourceVersion": model["metadata"]["resourceVersion"]}
        self._models.written(await self._cluster.client.patch(TRAINED_MODEL, key_of(model), {"metadata": metadata}))

    async def _release(self, model: ServingObject) -> None:
        await self._cluster.set_finalizer(self._models, model, FINALIZER, present=False)

    async def _write_status(self, model: ServingObject, status: Status) -> None:
        try:
            await self._cluster.write_status(self._models, model, status)
        except KubeError as error:
            if not isinstance(error, Conflict):
                self._warn(model, "UpdateFailed", f"Cannot update the status: {error}")
            raise

    async def _remove_orphans(
        self, key: Key, models: list[ServingObject], service: ServingObject | None
    ) -> float | None:
        """Delete the models of a service that is gone or going, unless it leaves its pods and its ConfigMap behind."""
        self._agents.follow(key, ())
        self._paces.pop(key, None)
        deadline = time.monotonic() + _PACE_SECONDS
        going = (self._release(model) for model in models if is_terminating(model) and _has_finalizer(model))
        if not await _write_until(deadline, going):
            return 0
        if not (orphans := [model for model in models if not is_terminating(model)]):
            self._missing_since.pop(key, None)
            return None
        if await self._has_left_children(key, service):
            now = datetime.now(UTC)
            writes = (self._write_status(model, without_parent(model, key.name, now)) for model in orphans)
            return None if await _write_until(deadline, writes) else 0
        if service is None:
            missing_for = time.monotonic() - self._missing_since.setdefault(key, time.monotonic())
            if missing_for < _ORPHAN_GRACE_SECONDS:
                return _ORPHAN_GRACE_SECONDS - missing_for
            if await self._cluster.client.get(INFERENCE_SERVICE, key):
                return None  # The cache is behind, and will bring the key back.
        return None if await _write_until(deadline, (self._delete(model, key) for model in orphans)) else 0

    async def _has_left_children(self, key: Key, service: ServingObject | None) -> bool:
        if service and _ORPHAN_FINALIZER in (service["metadata"].get("finalizers") or ()):
            return True
        # Not from the cache, which may not have heard yet that the ConfigMap has lost its owner.
        config = await self._cluster.client.get(CONFIG_MAP, Key(key.namespace, model_config_name(key.name)))
        return config is not None and MODEL_CONFIG_LABEL in labels_of(config) and controller_of(config) is None

    async def _delete(self, model: ServingObject, parent: Key) -> None:
        current = self._models.get(key_of(model))
        if current is None or _parent_of(current) != parent:
            return  # It has moved since this pass began.
        await self._cluster.delete(self._models, current)
        if not _has_finalizer(current):
            self._warn(model, "ParentNotFound", f'Deleted, because there is no InferenceService "{parent.name}"')

    def _warn(self, model: ServingObject, reason: str, message: str) -> None:
        self._cluster.events.record(model, "Warning", reason, message, component=_COMPONENT)


async def _write_until(deadline: float, writes: Iterator[Awaitable[object]]) -> bool:
    """Make writes, a few at once, and return whether all were made in time. One that fails holds up no other."""
    errors: list[KubeError] = []

    async def work() -> bool:
        for write in writes:
            try:
                # Either means that the model has changed, and that change brings another pass.
                with suppress(Conflict, NotFound):
                    await write
            except KubeError as error:
                errors.append(error)
            if time.monotonic() > deadline:
                return False
        return True

    finished = await asyncio.gather(*(work() for _ in range(_PARALLEL_WRITES)))
    if errors:
        raise errors[0]
    return all(finished)


def _parent_of(model: ServingObject) -> Key:
    return Key(model["metadata"]["namespace"], parent_name(model))


def _owner_of(config: ConfigMap) -> Key:
    return Key(config["metadata"]["namespace"], service_name_of(config["metadata"]["name"]))


def _served_by(pod: TrimmedPod) -> list[Key]:
    name = annotations_of(pod).get(_CONFIG_ANNOTATION)
    return [Key(pod["metadata"]["namespace"], service_name_of(name))] if name else []


def _has_finalizer(model: ServingObject) -> bool:
    return FINALIZER in (model["metadata"].get("finalizers") or ())

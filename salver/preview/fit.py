"""Whether what is asked for fits its limit: a merged container's requests, and TrainedModels in their parent."""

from collections.abc import Iterator
from functools import cache

from configmap.config import Config
from configmap.modes import DeploymentMode
from configmap.quantity import format_quantity, quantity_or_none
from salver.preview.offline import OfflineCluster
from serving.api.base import WithPodSpec
from serving.api.containers import SERVER_CONTAINER, resources_of
from serving.api.inference_service import INFERENCE_SERVICE, Explainer, InferenceService
from serving.api.model_loading import MODEL_LOADING, ON_DEMAND, loads_on_demand
from serving.api.predictor import Predictor
from serving.api.problems import Problem, unworkable
from serving.api.storage_container import ClusterStorageContainer
from serving.api.validation.amounts import check_bytes, check_resources, is_device, requests_over_limits
from serving.api.validation.containers import indexed
from serving.kube.objects import Key, Manifest, key_of
from serving.plan.rendered import Rendered
from serving.render.merge import merge_container
from serving.render.workload import Workload
from serving.trained_model.allocation import memory_limit
from serving.trained_model.api import TRAINED_MODEL, TrainedModel
from serving.trained_model.model_list import bytes_in

_MEMORY = "spec.model.memory"


def check_pod_resources(service: InferenceService, rendered: Rendered) -> Iterator[Problem]:
    """Kubernetes would refuse the Deployment, though neither the service nor its runtime is wrong by itself."""
    runtime = f"the runtime {rendered.binding.runtime.name}" if rendered.binding else "its runtime"
    for type_, workload in rendered.workloads.items():
        yield from _check_workload(workload, service.components[type_], f"spec.{type_}", runtime)
    head, workers = rendered.workloads.get("predictor"), service.spec.predictor.worker_spec
    if head and head.workers and workers:
        yield from _check_workload(head.workers, workers, "spec.predictor.workerSpec", runtime)
    for index, (canary, workload) in enumerate(rendered.canaries):
        path = f"spec.canary[{index}].predictor"
        yield from _check_workload(workload, canary.predictor, path, "the stable predictor or its runtime")


def check_storage_container(storage: ClusterStorageContainer, config: Config) -> Iterator[Problem]:
    own = storage.spec.container
    merged = merge_container({"resources": config.storage_initializer.resources}, own)
    return _check_merged(merged, own, "spec.container", "storageInitializer in inferenceservice-config")


def check_model_memory(model: TrainedModel) -> Iterator[Problem]:
    """A small model may really take some Ki."""
    if model.spec and not str(memory := model.spec.model.memory).endswith(("Ki", "k", "Mi", "M")):
        yield from check_bytes(memory, _MEMORY)


def overflowing_models(cluster: OfflineCluster) -> dict[Key, Problem]:
    """The TrainedModels that their parent would have no memory for, if they were applied in the order given."""

    @cache
    def limit_of(parent: Key) -> int | None:
        service = InferenceService.parse(cluster.named(INFERENCE_SERVICE, parent.namespace)[parent.name])
        is_ours = service.mode(cluster.config.deploy.default_deployment_mode) != DeploymentMode.MODEL_MESH
        return memory_limit(service.spec.predictor) if is_ours and service.spec.predictor.is_multi_model else None

    problems: dict[Key, Problem] = {}
    taken: dict[Key, int] = {}
    for model in filter(TRAINED_MODEL.describes, cluster.all_objects()):
        if (parent := cluster.parent_of(model)) is None or (limit := limit_of(key := key_of(parent))) is None:
            continue
        memory, before = model["spec"]["model"]["memory"], 0 if loads_on_demand(parent) else taken.get(key, 0)
        if before + bytes_in(memory) > limit:
            problems[key_of(model)] = _overflow(memory, before, limit, key.name)
        else:
            taken[key] = before + bytes_in(memory)
    return problems


def _overflow(memory: str | int, before: int, limit: int, parent: str) -> Problem:
    if not limit:
        cause = f"{parent} sets no memory limit of its own, so it has room for no model"
        return unworkable(_MEMORY, cause, "give its predictor's model resources.limits.memory")
    its_limit = f"{parent}'s memory limit of {format_quantity(limit, binary=True)}"
    if bytes_in(memory) > limit:
        return unworkable(_MEMORY, f"{memory} is more than {its_limit}", "raise that limit")
    cause = (
        f"{memory} does not fit, since the models before it take {format_quantity(before, binary=True)} of {its_limit}"
    )
    return unworkable(_MEMORY, cause, f"raise that limit, or give {parent} the annotation {MODEL_LOADING}: {ON_DEMAND}")


def _check_workload(workload: Workload, written: WithPodSpec, path: str, base: str) -> Iterator[Problem]:
    own = {each.get("name"): (each, place) for each, place in indexed(written.containers, f"{path}.containers")}
    if isinstance(written, Predictor) and written.model:
        own[SERVER_CONTAINER] = written.model.container, f"{path}.model"
    elif isinstance(written, Explainer) and written.art:
        own[SERVER_CONTAINER] = written.art.container, f"{path}.art"
    for container in workload.pod_spec["containers"]:
        if source := own.get(container.get("name")):
            yield from _check_merged(container, *source, base)


def _check_merged(merged: Manifest, own: Manifest, path: str, base: str) -> Iterator[Problem]:
    """`own` was laid over a container of `base`. Admission has reported what is wrong with `own` by itself."""
    reported = {problem.path.rpartition("[")[2][:-1] for problem in check_resources(own, path) if problem.unworkable}
    requests, limits = (resources_of(own, side).keys() - reported for side in ("requests", "limits"))
    for name, request, limit in requests_over_limits(merged):
        if name in requests:
            cause = f"{request} is above the limit of {limit} that {base} sets"
            yield unworkable(f"{path}.resources.requests[{name}]", cause, f"set limits.{name} too")
        elif name in limits:
            cause = f"{limit} is below the request of {request} that {base} sets"
            yield unworkable(f"{path}.resources.limits[{name}]", cause, f"set requests.{name} too")
    for name in sorted(filter(is_device, requests)):
        request, limit = resources_of(merged, "requests").get(name, ""), resources_of(merged, "limits").get(name, "")
        if not limit or (quantity_or_none(request) or 0) < (quantity_or_none(limit) or 0):
            cause = "Kubernetes takes a request for a device only with an equal limit"
            yield unworkable(f"{path}.resources.requests[{name}]", cause, f"set limits.{name} to {request}")

"""Rules for one predictor, transformer or explainer."""

import posixpath
from collections.abc import Iterator

from serving.api.base import WithPodSpec
from serving.api.component import STORAGE_URI_VARIABLE, Component
from serving.api.containers import SERVER_CONTAINER, TRANSFORMER_CONTAINER, env_value
from serving.api.gpu import has_nvidia_limit
from serving.api.inference_service import Explainer
from serving.api.predictor import Predictor, Server
from serving.api.problems import Problem
from serving.api.validation.amounts import check_resources
from serving.api.validation.containers import check_container, indexed, refuse_variable
from serving.api.validation.ranges import check_range
from serving.api.validation.storage import check_confidential, check_storage_spec, check_storage_uris
from serving.api.validation.uris import check_uri


def check_component(component: Component, path: str) -> Iterator[Problem]:
    if isinstance(component, Predictor):
        yield from _check_predictor(component, path)
    elif isinstance(component, Explainer):
        yield from _check_explainer(component, path)
    elif not component.containers:
        yield Problem(path, "has no container", "add one under containers, or remove the transformer")
    yield from _check_pod(component, path)
    yield from check_storage_uris(component, path)
    yield from _check_counts(component, path)
    yield from _check_ranges(component, path)
    yield from _check_logger(component, path)


def _check_pod(pod: WithPodSpec, path: str) -> Iterator[Problem]:
    for field in ("containers", "initContainers"):
        for container, container_path in indexed(pod.pod_spec.get(field), f"{path}.{field}"):
            yield from check_container(container, container_path)
            for variable, variable_path in indexed(container.get("env"), f"{container_path}.env"):
                if variable.get("name") == STORAGE_URI_VARIABLE:
                    yield from check_uri(variable.get("value"), f"{variable_path}.value")
    yield from check_resources(pod.pod_spec, path)


def _check_predictor(predictor: Predictor, path: str) -> Iterator[Problem]:
    blocks = predictor.blocks
    servers = [container for container in predictor.containers if container.get("name") == SERVER_CONTAINER]
    implementations = [*blocks, *(f"a container named {SERVER_CONTAINER}" for _ in servers)]
    if len(implementations) > 1:
        fix = "keep one; container fields for the runtime's server go directly under model"
        yield Problem(path, f"has more than one server: {' and '.join(implementations)}", fix)
    elif not implementations and predictor.containers:
        yield Problem(f"{path}.containers", "none of them is the server", f"name the server {SERVER_CONTAINER}")
    elif not implementations:
        yield Problem(path, "has nothing to serve", "add model, or a server of your own under containers")

    for name, block in blocks.items():
        yield from _check_block(name, block, f"{path}.{name}")
    if not blocks and predictor.containers and env_value(predictor.containers[0], "PROTOCOL") not in (None, "v1", "v2"):
        yield from refuse_variable(
            predictor.containers[0], f"{path}.containers[0]", "PROTOCOL", "names no protocol", "use v1 or v2"
        )
    for container, container_path in indexed(predictor.containers, f"{path}.containers"):
        if container.get("name") == TRANSFORMER_CONTAINER:
            cause = f"may not be set on {TRANSFORMER_CONTAINER}, which shares the predictor's model"
            yield from refuse_variable(container, container_path, STORAGE_URI_VARIABLE, cause, "remove it")
    if predictor.worker_spec:
        yield from _check_pod(predictor.worker_spec, f"{path}.workerSpec")


def _check_block(name: str, block: Server, path: str) -> Iterator[Problem]:
    if block.container.get("name"):
        fix = "remove it; the model is served under the InferenceService's name"
        yield Problem(f"{path}.name", "would rename the runtime's container", fix)
    yield from check_container(block.container, path)
    yield from check_confidential(block, path)
    if block.storage is None:
        yield from check_uri(block.storage_uri, f"{path}.storageUri")

    # Legacy blocks get this far only in ModelMesh mode.
    if name in ("tensorflow", "pytorch") and (version := block.runtime_version) is not None:
        if "-gpu" in version and not has_nvidia_limit(block.container):
            fix = "add a limit on nvidia.com/gpu, or drop -gpu"
            yield Problem(f"{path}.runtimeVersion", f'"{version}" is for a GPU, but there is none', fix)
        elif "-gpu" not in version and has_nvidia_limit(block.container):
            yield Problem(f"{path}.runtimeVersion", f'"{version}" cannot use the GPU', "use a version with -gpu")
    if name == "onnx" and posixpath.splitext(block.storage_uri or "")[1] not in ("", ".onnx"):
        yield Problem(f"{path}.storageUri", "is not an ONNX file", "name a .onnx file or a folder")
    if name in ("tensorflow", "pytorch", "onnx", "pmml", "huggingface"):
        yield from check_storage_spec(block.storage, block.storage_uri, path)


def _check_explainer(explainer: Explainer, path: str) -> Iterator[Problem]:
    if explainer.art and explainer.containers:
        yield Problem(path, "has both art and containers", "keep one")
    elif not explainer.art and not explainer.containers:
        yield Problem(path, "has no server", "add art or containers, or remove the explainer")
    if art := explainer.art:
        yield from check_container(art.container, f"{path}.art")
        yield from check_storage_spec(art.storage, art.storage_uri or None, f"{path}.art")
        if art.storage is None:
            yield from check_uri(art.storage_uri, f"{path}.art.storageUri")


def _check_counts(component: Component, path: str) -> Iterator[Problem]:
    counts = {
        "containerConcurrency": component.container_concurrency,
        "minReplicas": component.min_replicas,
        "maxReplicas": component.max_replicas,
    }
    for field, count in counts.items():
        if count is not None and count < 0:
            yield Problem(f"{path}.{field}", f"{count} is negative", "use 0 or more")
    if 0 < component.max_replicas < (component.min_replicas or 0):
        cause = f"{component.max_replicas} is below minReplicas, which is {component.min_replicas}"
        yield Problem(f"{path}.maxReplicas", cause, "raise it, or lower minReplicas")


def _check_ranges(component: Component, path: str) -> Iterator[Problem]:
    yield from check_range(path, {"canaryTrafficPercent": component.canary_traffic_percent}, 0, 100)
    yield from check_range(path, {"timeout": component.timeout}, 0)
    if batcher := component.batcher:
        limits = {"maxBatchSize": batcher.max_batch_size, "maxLatency": batcher.max_latency}
        yield from check_range(f"{path}.batcher", limits, 1)
    if logger := component.logger:
        yield from check_range(f"{path}.logger", {"batchSize": logger.batch_size}, 0)


def _check_logger(component: Component, path: str) -> Iterator[Problem]:
    if (logger := component.logger) is None:
        return
    if logger.mode is None:
        yield Problem(f"{path}.logger.mode", "is required", "use all, request or response")
    if storage := logger.storage:
        for field, value in {"path": storage.path, "parameters": storage.parameters, "key": storage.key}.items():
            if value is None:
                yield Problem(f"{path}.logger.storage.{field}", "is required", "give path, parameters and key")

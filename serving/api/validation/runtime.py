"""Validating a ServingRuntime or a ClusterServingRuntime."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from configmap.config import Config
from configmap.gotemplate import Template, TemplateError
from configmap.gotemplate_budget import Budget
from serving.api.containers import SERVER_CONTAINER, TRANSFORMER_CONTAINER, WORKER_CONTAINER, container_named
from serving.api.gpu import GPU_TYPES_ANNOTATION
from serving.api.problems import Problem, annotation_path, introduced
from serving.api.runtime import RuntimeWorkerSpec, ServingRuntime, ServingRuntimeSpec, SupportedFormat
from serving.api.validation.containers import (
    check_container,
    check_gpu_annotation,
    check_parallel_sizes,
    check_parallel_variables,
    check_resource_names,
    indexed,
)


def validate_runtime(
    runtime: ServingRuntime, peers: Sequence[ServingRuntime], config: Config, old: ServingRuntime | None = None
) -> list[Problem]:
    """`peers` are the stored runtimes of the same kind and namespace."""
    if runtime.metadata.deletion_timestamp:
        return []
    problems = list(_check(runtime, peers, config))
    if old is None:
        return problems
    # KServe stores a disabled runtime unchecked. Its faults count from the update that enables it.
    is_enabled_now = old.spec.disabled and not runtime.spec.disabled
    problems = introduced(problems, () if is_enabled_now else _check(old, peers, config))
    if old.spec.worker_spec and not runtime.spec.worker_spec:
        cause = "cannot be removed, since multi-node services may be using it"
        problems.append(Problem("spec.workerSpec", cause, "keep it, and create a second runtime without workers"))
    return problems


def ranked_formats(runtime: ServingRuntime) -> list[tuple[SupportedFormat, str]]:
    """The entries that compete by priority, each with the path of its priority."""
    entries = () if runtime.spec.disabled else runtime.spec.supported_model_formats
    return [
        (entry, f"spec.supportedModelFormats[{index}].priority")
        for index, entry in enumerate(entries)
        if entry.auto_select and entry.priority is not None
    ]


def _check(runtime: ServingRuntime, peers: Iterable[ServingRuntime], config: Config) -> Iterator[Problem]:
    spec = runtime.spec
    yield from _check_own_priorities(runtime)
    for peer in peers:
        yield from _check_clash(runtime, peer)
    if spec.worker_spec:
        yield from _check_workers(spec, spec.worker_spec, config)
    budget = Budget()
    for container, path in indexed(spec.containers, "spec.containers"):
        yield from check_container(container, path)
        if container.get("name") in (SERVER_CONTAINER, TRANSFORMER_CONTAINER):
            yield from _check_templates(container, path, budget)
    if not spec.multi_model and container_named(spec.containers, SERVER_CONTAINER) is None:
        cause = "none of them is the server, so no InferenceService can use this runtime"
        yield Problem("spec.containers", cause, f"name the server {SERVER_CONTAINER}", warning=True)


def _check_own_priorities(runtime: ServingRuntime) -> Iterator[Problem]:
    priorities: dict[str, int | None] = {}
    for entry, path in ranked_formats(runtime):
        if (first := priorities.setdefault(entry.name, entry.priority)) != entry.priority:
            cause = f"{entry.name} has priority {entry.priority} here and {first} in another entry"
            yield Problem(path, cause, "give every version of a format the same priority")


def _check_clash(runtime: ServingRuntime, peer: ServingRuntime) -> Iterator[Problem]:
    shares_protocol = not set(runtime.spec.protocol_versions).isdisjoint(peer.spec.protocol_versions)
    if peer.name == runtime.name or peer.spec.multi_model != runtime.spec.multi_model or not shares_protocol:
        return
    taken = {(entry.name.lower(), entry.version, entry.priority) for entry, _ in ranked_formats(peer)}
    for entry, path in ranked_formats(runtime):
        if (entry.name.lower(), entry.version, entry.priority) in taken:
            cause = f"the runtime {peer.name} also has priority {entry.priority} for {entry.name}"
            yield Problem(path, cause, "choose another priority, or set autoSelect to false")


def _check_workers(spec: ServingRuntimeSpec, workers: RuntimeWorkerSpec, config: Config) -> Iterator[Problem]:
    configured = config.multi_node.custom_gpu_resource_type_list
    if len(workers.containers) != 1:
        cause = f"a worker has one container, not {len(workers.containers)}"
        yield Problem("spec.workerSpec.containers", cause, f"give {WORKER_CONTAINER} alone")
    yield from check_parallel_sizes(workers.pipeline_parallel_size, workers.tensor_parallel_size, "spec.workerSpec")
    yield from check_gpu_annotation(spec.annotations, annotation_path(GPU_TYPES_ANNOTATION, "spec"))
    for container, path in indexed(spec.containers, "spec.containers"):
        if container.get("name") == SERVER_CONTAINER:
            yield from check_parallel_variables(container, path)
            yield from check_resource_names(container, path, spec.annotations, configured)
    for container, path in indexed(workers.containers, "spec.workerSpec.containers"):
        yield from check_container(container, path)
        if container.get("name") == WORKER_CONTAINER:
            yield from check_resource_names(container, path, spec.annotations, configured)


def _check_templates(value: Any, path: str, budget: Budget) -> Iterator[Problem]:
    """Only a warning: a service may override the string, and KServe admits such a runtime."""
    if isinstance(value, dict):
        for field, member in value.items():
            yield from _check_templates(member, f"{path}.{field}", budget)
    elif isinstance(value, list):
        for item, item_path in indexed(value, path):
            yield from _check_templates(item, item_path, budget)
    elif isinstance(value, str) and "{{" in value:
        try:
            Template(value, budget)
        except TemplateError as error:
            yield Problem(path, str(error), "services that use this runtime will fail until it is mended", warning=True)

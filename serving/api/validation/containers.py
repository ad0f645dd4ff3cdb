"""Rules for a container that hold in a service and in a runtime alike."""

from collections.abc import Iterable, Iterator, Mapping

from serving.api.containers import resources_of
from serving.api.gpu import GPU_TYPES_ANNOTATION, annotated_gpu_types, gpu_types
from serving.api.problems import Problem
from serving.api.validation.amounts import check_resources
from serving.api.validation.ranges import check_range
from serving.kube.objects import Manifest

_STANDARD_RESOURCES = ("cpu", "memory", "storage", "ephemeral-storage", "vpc.amazonaws.com/efa")
_STANDARD_PREFIXES = ("hugepages-", "rdma/", "nvidia.com/mig-")
_PARALLEL_SIZES = {"PIPELINE_PARALLEL_SIZE": "pipelineParallelSize", "TENSOR_PARALLEL_SIZE": "tensorParallelSize"}


def indexed(containers: Iterable[Manifest] | None, path: str) -> Iterator[tuple[Manifest, str]]:
    """Each item of a list, with its path."""
    return ((container, f"{path}[{index}]") for index, container in enumerate(containers or ()))


def refuse_variable(container: Manifest, path: str, name: str, cause: str, fix: str) -> Iterator[Problem]:
    for variable, variable_path in indexed(container.get("env"), f"{path}.env"):
        if variable.get("name") == name:
            yield Problem(variable_path, f"{name} {cause}", fix)


def check_container(container: Manifest, path: str) -> Iterator[Problem]:
    cause = "may not be set, since it could make the server run code from a model's files"
    yield from refuse_variable(container, path, "PYTHONPATH", cause, "remove it, and put the modules in the image")
    yield from check_resources(container, path)
    for port, port_path in indexed(container.get("ports"), f"{path}.ports"):
        yield from check_range(port_path, {"containerPort": port.get("containerPort")}, 1, 65535)
    for name in ("startupProbe", "readinessProbe", "livenessProbe"):
        yield from check_range(f"{path}.{name}", container.get(name) or {}, 0)


def check_parallel_variables(container: Manifest, path: str) -> Iterator[Problem]:
    for name, field in _PARALLEL_SIZES.items():
        yield from refuse_variable(container, path, name, "is set by the controller", f"use workerSpec.{field} instead")


def check_parallel_sizes(pipeline: int | None, tensor: int | None, path: str) -> Iterator[Problem]:
    for field, size in zip(_PARALLEL_SIZES.values(), (pipeline, tensor), strict=True):
        if size is not None and size < 1:
            yield Problem(f"{path}.{field}", f"{size} is below 1", "use 1 or more, or leave it out")


def check_gpu_annotation(annotations: Mapping[str, str], path: str) -> Iterator[Problem]:
    if annotated_gpu_types(annotations) is None:
        yield Problem(path, "is not a JSON array of resource names", "write it like '[\"example.com/gpu\"]'")


def check_resource_names(
    container: Manifest, path: str, annotations: Mapping[str, str], configured: Iterable[str]
) -> Iterator[Problem]:
    """The number of nodes is worked out from GPU requests, so a GPU that is not known as one would be miscounted."""
    known = (*_STANDARD_RESOURCES, *gpu_types(annotations, configured))
    for side in ("requests", "limits"):
        for name in resources_of(container, side):
            if name not in known and not name.startswith(_STANDARD_PREFIXES):
                yield Problem(
                    f"{path}.resources.{side}[{name}]",
                    f"{name} is not a known GPU type",
                    f"list it in the annotation {GPU_TYPES_ANNOTATION}",
                )

"""Which of a container's resources are GPUs."""

import json
from collections.abc import Iterable, Mapping

from serving.api.containers import resources_of
from serving.kube.objects import Manifest

GPU_TYPES_ANNOTATION = "serving.kserve.io/gpu-resource-types"
NVIDIA_GPU = "nvidia.com/gpu"
_BUILT_IN = (NVIDIA_GPU, "amd.com/gpu", "intel.com/gpu", "habana.ai/gaudi")


def gpu_types(annotations: Mapping[str, str], configured: Iterable[str] = ()) -> tuple[str, ...]:
    """The resource names that count as GPUs, in order of preference. A malformed annotation adds none."""
    return tuple(dict.fromkeys((*_BUILT_IN, *configured, *(annotated_gpu_types(annotations) or ()))))


def annotated_gpu_types(annotations: Mapping[str, str]) -> list[str] | None:
    """The names in the annotation, or None if it is set to anything but a JSON array of names."""
    text = annotations.get(GPU_TYPES_ANNOTATION)
    if not text:
        return []
    try:
        names = json.loads(text)
    except (ValueError, RecursionError):
        return None
    if isinstance(names, list) and names and all(isinstance(name, str) and name for name in names):
        return names
    return None


def has_nvidia_limit(container: Manifest) -> bool:
    """Whether the container needs a CUDA image: it has a limit on a whole NVIDIA GPU or on a slice of one."""
    return any(name == NVIDIA_GPU or name.startswith("nvidia.com/mig") for name in resources_of(container, "limits"))

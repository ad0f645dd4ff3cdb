"""Where the annotations for keys, limits and scaling on load can have their effect."""

from collections.abc import Collection, Iterator, Mapping
from typing import Protocol

from configmap.modes import DeploymentMode
from serving.api.access import AUTH_SECRET, AUTOSCALER, METRICS, RATE_LIMIT, access_mode, scales_on_requests
from serving.api.inference_service import AUTOSCALER_CLASS_ANNOTATION, MODE_ANNOTATION, InferenceService
from serving.api.problems import Problem, annotation_path

_OF_THE_WHOLE = (AUTH_SECRET, RATE_LIMIT, METRICS)


class Scaled(Protocol):
    """A component, or a graph's spec."""

    @property
    def scale_metric(self) -> str | None: ...
    @property
    def scale_target(self) -> int | None: ...
    @property
    def min_replicas(self) -> int | None: ...
    @property
    def max_replicas(self) -> int | None: ...


def check_access(service: InferenceService, mode: DeploymentMode) -> Iterator[Problem]:
    for key in _OF_THE_WHOLE if mode == DeploymentMode.MODEL_MESH else ():
        if key in service.annotations:
            yield Problem(annotation_path(key), "ModelMesh runs the predictor, without Salver's agent", "remove it")
    if service.annotations.get(METRICS) == "false" and access_mode(service.to_json()):
        cause = "has no effect, since keys, limits, balancing, scaling on requests and loading on demand imply metrics"
        yield Problem(annotation_path(METRICS), cause, "remove it", warning=True)
    yield from check_on_the_whole(service, _OF_THE_WHOLE)
    for type_, component in service.components.items():
        annotations, path = {**service.annotations, **component.annotations}, f"spec.{type_}"
        parent = path if AUTOSCALER in component.annotations else "metadata"
        yield from check_load_scaling(annotations, parent, mode, component, path)


def check_on_the_whole(service: InferenceService, keys: Collection[str]) -> Iterator[Problem]:
    for path, component in service.parts.items():
        for key in filter(component.annotations.__contains__, keys):
            fix = "move it to metadata.annotations"
            yield Problem(annotation_path(key, path), "applies to a whole service, and has no effect here", fix)


def check_standard_mode(key: str, mode: DeploymentMode) -> Iterator[Problem]:
    if mode != DeploymentMode.STANDARD:
        cause = f"works only in Standard mode, and not in {mode} mode"
        yield Problem(annotation_path(key), cause, f"set the annotation {MODE_ANNOTATION} to Standard")


def check_load_scaling(
    annotations: Mapping[str, str], parent: str, mode: DeploymentMode | None, scaled: Scaled, path: str
) -> Iterator[Problem]:
    if not scales_on_requests(annotations, scaled.scale_metric):
        return
    where = annotation_path(AUTOSCALER, parent)
    if mode not in (None, DeploymentMode.STANDARD):
        yield Problem(where, f"works only in Standard mode, and {mode} scales {path} itself", "remove it")
    elif (other := annotations.get(AUTOSCALER_CLASS_ANNOTATION, "hpa")) != "hpa":
        yield Problem(where, f"the autoscaler class {other[:40]} sets the replicas of {path}", "remove one of the two")
    elif scaled.scale_target is not None and scaled.scale_target < 1:
        yield Problem(
            f"{path}.scaleTarget", f"{scaled.scale_target} is below 1", "give the load that one pod should have"
        )
    elif (scaled.max_replicas or 0) <= max(scaled.min_replicas or 0, 1):
        yield Problem(
            f"{path}.maxReplicas", "leaves no room to scale up", "set it above 1 and above minReplicas", warning=True
        )

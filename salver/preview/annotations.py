"""Annotations that have no effect: on the wrong kind, in the wrong place or mode, or without what they depend on.

Admission has judged their values, and has named the `salver.dev/` keys that a service, graph or model does not take.
"""

from collections.abc import Iterator, Mapping, Sequence

from configmap.config import Config
from configmap.modes import DeploymentMode
from graph.api import InferenceGraph
from serving.api.access import AUTH_SECRET, AUTOSCALER, LOAD_METRICS
from serving.api.base import Resource
from serving.api.capacity import (
    GANG_QUEUE,
    GANG_SCHEDULER,
    NO_GANG,
    PROVISIONING_CLASS,
    PROVISIONING_TIMEOUT,
    SAFE_TO_EVICT,
)
from serving.api.component import Component
from serving.api.inference_service import (
    AUTOSCALER_CLASS_ANNOTATION,
    MODE_ANNOTATION,
    STOP_ANNOTATION,
    InferenceService,
)
from serving.api.language_models import PROTOCOL
from serving.api.model_loading import MIN_COPIES, MODEL_LOADING, ON_DEMAND, loads_on_demand
from serving.api.own_annotations import OWN_PREFIX, SAMPLE_REQUEST
from serving.api.payload_logging import LoggingSettings
from serving.api.predictor import Predictor
from serving.api.problems import Problem, annotation_path
from serving.api.rollout import ROLLOUT_STEPS, RolloutSettings
from serving.api.runtime import FALLBACK_ANNOTATION, ServingRuntime
from serving.integrations.knative_routes import KNATIVE_VISIBILITY
from serving.integrations.kueue import QUEUE_LABEL
from serving.kube.objects import Manifest, key_of
from serving.plan.rendered import Rendered
from serving.render.exposure import CLUSTER_LOCAL, VISIBILITY
from serving.scale_to_zero.annotations import SleepSettings
from serving.trained_model.api import TrainedModel

_Lack = tuple[str, str]
"""The end of a sentence that starts with "has no effect", and the fix."""

_KSERVE_PREFIX = "serving.kserve.io/"
_KNATIVE_SCALING = "autoscaling.knative.dev/"
_S3_SETTINGS = f"{_KSERVE_PREFIX}s3-"
_KSERVE_KEYS = (MODE_ANNOTATION, AUTOSCALER_CLASS_ANNOTATION, STOP_ANNOTATION)
_VISIBILITIES = (VISIBILITY, KNATIVE_VISIBILITY)
_LABELS = (*_VISIBILITIES, QUEUE_LABEL)
_NOW_FIELDS = {f"{_KSERVE_PREFIX}metrics": "scaleMetric", f"{_KSERVE_PREFIX}targetUtilizationPercentage": "scaleTarget"}

_ROLLOUT = tuple(RolloutSettings.parsers())
_SLEEP = tuple(SleepSettings.parsers())
_GANG = (GANG_SCHEDULER, GANG_QUEUE)
_PROVISIONING = (PROVISIONING_CLASS, PROVISIONING_TIMEOUT)
_STANDARD_ONLY = (*_ROLLOUT, *_SLEEP, *_GANG, *_PROVISIONING, AUTOSCALER_CLASS_ANNOTATION)
_WHOLE_SERVICE_ONLY = (*_ROLLOUT, SAMPLE_REQUEST, MODE_ANNOTATION)
_PREDICTOR_ONLY = (*_GANG, *_PROVISIONING, PROTOCOL)
_INHERITED_FROM_RUNTIME = (AUTOSCALER, *_SLEEP, *_GANG, *_PROVISIONING)


def check_service(service: InferenceService, rendered: Rendered, config: Config) -> Iterator[Problem]:
    mode = service.mode(config.deploy.default_deployment_mode)
    runtime = rendered.binding.runtime.spec.annotations if rendered.binding else {}
    in_force = {**runtime, **service.annotations, **service.spec.predictor.annotations}

    def lack(key: str, components: Sequence[Component]) -> _Lack | None:
        return _in_mode(key, mode) or _in_components(key, components) or _without_another(key, in_force, config)

    yield from _check_placing(service, service, "metadata")
    for key in service.annotations:
        yield from _no_effect(key, lack(key, list(service.components.values())))

    for path, component in service.parts.items():
        yield from _check_placing(service, component, path)
        for key in component.annotations:
            if key in _WHOLE_SERVICE_ONLY:
                yield from _no_effect(key, ("on a component", "move it to metadata.annotations"), path)
            elif key in _PREDICTOR_ONLY and not isinstance(component, Predictor):
                yield from _no_effect(key, ("here", "move it to the predictor"), path)
            elif not path.startswith("spec.canary"):  # A canary also has whatever it leaves to the stable predictor.
                yield from _no_effect(key, lack(key, [component]), path)


def check_graph(graph: InferenceGraph, config: Config) -> Iterator[Problem]:
    yield from _check_placing(graph, graph, "metadata")
    for key in graph.annotations:
        if key in (*_GANG, *_PROVISIONING, SAFE_TO_EVICT):
            yield from _no_effect(key, ("on a graph", "move it to the InferenceService of a step"))
        elif key in _SLEEP and graph.spec.min_replicas != 0:
            yield from _no_effect(key, ("while the router never sleeps", "set minReplicas to 0"))
        else:
            yield from _no_effect(key, _in_mode(key, graph.mode(config.deploy.default_deployment_mode)))


def check_model(model: TrainedModel, parent: Manifest | None) -> Iterator[Problem]:
    yield from _check_placing(model, model, "metadata")
    yield from _check_service_keys(model, "on a TrainedModel")
    if MIN_COPIES in model.annotations and parent and not loads_on_demand(parent):
        fix = f"give {key_of(parent).name} the annotation {MODEL_LOADING}: {ON_DEMAND}"
        yield from _no_effect(MIN_COPIES, ("while every pod loads every model", fix))


def check_runtime(runtime: ServingRuntime) -> Iterator[Problem]:
    yield from _check_placing(runtime, runtime, "metadata")
    yield from _check_service_keys(runtime, "in a runtime's metadata")
    for path, annotations in (("metadata", runtime.annotations), ("spec", runtime.spec.annotations)):
        for key in (key for key in annotations if key.startswith(OWN_PREFIX)):
            if key not in (FALLBACK_ANNOTATION, *_INHERITED_FROM_RUNTIME):
                yield from _no_effect(key, ("on a runtime", "move it to the resource that it is for"), path)
            elif path != (right := "metadata" if key == FALLBACK_ANNOTATION else "spec"):
                yield from _no_effect(key, ("here", f"move it to {right}.annotations"), path)


def _no_effect(key: str, lack: _Lack | None, parent: str = "metadata") -> Iterator[Problem]:
    if lack:
        yield Problem(annotation_path(key, parent), f"has no effect {lack[0]}", lack[1], warning=True)


def _check_service_keys(resource: Resource, where: str) -> Iterator[Problem]:
    for key in resource.annotations:
        if key in _KSERVE_KEYS or key.startswith(_KNATIVE_SCALING):
            yield from _no_effect(key, (where, "move it to the InferenceService"))


def _check_placing(resource: Resource, part: Resource | Component, parent: str) -> Iterator[Problem]:
    """Labels and annotations that were taken for each other, and keys that no resource of Salver's reads.

    It is an error if a resource that is meant to be closed would be open.
    """
    for key in part.labels:
        if key.startswith((OWN_PREFIX, _KNATIVE_SCALING)) or key in _KSERVE_KEYS:
            is_open = key == AUTH_SECRET and key not in resource.annotations
            cause, fix = "has no effect as a label", "move it to annotations"
            yield Problem(f"{parent}.labels[{key}]", cause, fix, warning=True, unworkable=is_open)
    by_lower = {key.lower(): key for key in _KSERVE_KEYS}
    is_public = resource.labels.get(VISIBILITY) != CLUSTER_LOCAL
    for key, value in part.annotations.items():
        if key in _LABELS and key not in part.labels:
            is_open = key in _VISIBILITIES and value == CLUSTER_LOCAL and is_public and key not in resource.labels
            cause, fix = "has no effect as an annotation", "move it to metadata.labels"
            yield Problem(annotation_path(key, parent), cause, fix, warning=True, unworkable=is_open)
        elif key.startswith(_S3_SETTINGS):
            yield from _no_effect(key, ("here", "move it to the Secret that holds the S3 keys"), parent)
        elif field := _NOW_FIELDS.get(key):
            yield from _no_effect(key, ("any more", f"use the field {field}"), parent)
        elif (meant := by_lower.get(key.lower().replace("-", "").replace("_", ""), key)) != key:
            yield from _no_effect(key, ("as it is spelt", f"did you mean {meant}?"), parent)


def _in_mode(key: str, mode: DeploymentMode) -> _Lack | None:
    if key in _STANDARD_ONLY and mode == DeploymentMode.KNATIVE:
        return "in Knative mode", f"remove it, or set {MODE_ANNOTATION} to Standard"
    if key.startswith(_KNATIVE_SCALING) and mode == DeploymentMode.STANDARD:
        return "in Standard mode", "use minReplicas, maxReplicas, scaleMetric and scaleTarget"
    return None


def _in_components(key: str, components: Sequence[Component]) -> _Lack | None:
    if key in _SLEEP and all(each.min_replicas != 0 for each in components):
        return "while nothing scales to zero", "set minReplicas to 0"
    if key in LoggingSettings.parsers() and not any(each.logger for each in components):
        return "without a logger", "add one, or remove it"
    if key in _GANG and not any(isinstance(each, Predictor) and each.worker_spec for each in components):
        return "on a predictor without workerSpec", "remove it"
    if key == AUTOSCALER and all(each.scale_metric not in LOAD_METRICS for each in components):
        return "while scaleMetric is cpu or memory", "use concurrency or rps"
    return None


def _without_another(key: str, annotations: Mapping[str, str], config: Config) -> _Lack | None:
    if key.startswith(f"{OWN_PREFIX}rollout-") and key in _ROLLOUT and ROLLOUT_STEPS not in annotations:
        return f"without {ROLLOUT_STEPS}", 'add that, with a value such as "10,50"'
    if key == PROVISIONING_TIMEOUT and PROVISIONING_CLASS not in annotations:
        return f"without {PROVISIONING_CLASS}", "add that, or remove it"
    if key == GANG_QUEUE and (annotations.get(GANG_SCHEDULER) or config.salver.gang_scheduler) in ("", NO_GANG):
        return f"without {GANG_SCHEDULER}", "add that, or remove it"
    return None

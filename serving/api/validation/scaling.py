"""Rules for a component's scaling fields, which depend on the autoscaler that will read them."""

from collections.abc import Iterator, Mapping

from configmap.modes import DeploymentMode
from configmap.quantity import quantity_or_none
from serving.api.access import AUTOSCALER, scales_on_requests
from serving.api.autoscaling import Metric, MetricTarget, ResourceSource
from serving.api.component import Component
from serving.api.inference_service import AUTOSCALER_CLASS_ANNOTATION
from serving.api.problems import Problem
from serving.api.validation.ranges import check_range

_KNATIVE_CLASS = "autoscaling.knative.dev/class"
_KNATIVE_HPA = "hpa.autoscaling.knative.dev"
_SOURCE_FIELDS = {"Resource": "resource", "External": "external", "PodMetric": "podmetric"}


def check_scaling(
    component: Component, path: str, mode: DeploymentMode, annotations: Mapping[str, str]
) -> Iterator[Problem]:
    if mode != DeploymentMode.STANDARD:
        check = _check_hpa if annotations.get(_KNATIVE_CLASS) == _KNATIVE_HPA else _check_knative
        yield from check(component, path)
        return
    if scales_on_requests({**annotations, **component.annotations}, component.scale_metric):
        if component.auto_scaling:
            fix = "use scaleMetric and scaleTarget"
            yield Problem(f"{path}.autoScaling", f"{AUTOSCALER} does not read it", fix, warning=True)
        return
    match annotations.get(AUTOSCALER_CLASS_ANNOTATION):
        case "hpa":
            yield from _check_hpa(component, path)
        case "keda":
            yield from _check_keda(component, path)
        case None:
            # This service gets an HPA too, but KServe admits it unchecked.
            too_low = list(check_range(path, {"scaleTarget": component.scale_target}, 1))
            yield from too_low or (problem.as_warning() for problem in _check_hpa(component, path))


def _metrics(component: Component, path: str) -> Iterator[tuple[Metric, str]]:
    metrics = component.auto_scaling.metrics if component.auto_scaling else ()
    return ((metric, f"{path}.autoScaling.metrics[{index}]") for index, metric in enumerate(metrics))


def _check_hpa(component: Component, path: str) -> Iterator[Problem]:
    if component.scale_metric not in (None, "cpu", "memory"):
        cause = f"a HorizontalPodAutoscaler cannot scale on {component.scale_metric}"
        yield Problem(
            f"{path}.scaleMetric", cause, f"use cpu or memory, or set the annotation {AUTOSCALER} to requests"
        )
    if component.scale_target is not None:
        yield from _check_percentage(component.scale_target, f"{path}.scaleTarget")
    for metric, metric_path in _metrics(component, path):
        if metric.type != "Resource":
            fix = f"use type Resource, or set the annotation {AUTOSCALER_CLASS_ANNOTATION} to keda"
            yield Problem(
                f"{metric_path}.type", f"a HorizontalPodAutoscaler cannot scale on {metric.type} metrics", fix
            )
        elif metric.resource is None:
            yield _missing_source(metric, metric_path)


def _check_knative(component: Component, path: str) -> Iterator[Problem]:
    if component.deployment_strategy is not None:
        yield Problem(f"{path}.deploymentStrategy", "works only in Standard mode", "remove it, or use Standard mode")
    if component.scale_metric not in (None, "concurrency", "rps"):
        cause = f"Knative's autoscaler cannot scale on {component.scale_metric}"
        fix = f"use concurrency or rps, or set the annotation {_KNATIVE_CLASS} to {_KNATIVE_HPA}"
        yield Problem(f"{path}.scaleMetric", cause, fix)
    if component.scale_metric == "rps" and component.scale_target is not None and component.scale_target < 1:
        yield Problem(f"{path}.scaleTarget", f"{component.scale_target} is below 1", "use 1 request a second or more")
    else:
        yield from check_range(path, {"scaleTarget": component.scale_target}, 1)


def _check_keda(component: Component, path: str) -> Iterator[Problem]:
    if component.scale_metric is not None:
        yield Problem(f"{path}.scaleMetric", "KEDA does not read it", "use autoScaling.metrics instead")
    if not any(_metrics(component, path)):
        cause = "KEDA needs a metric, so the pods are scaled on their use of CPU"
        yield Problem(f"{path}.autoScaling.metrics", cause, "add one to choose", warning=True)
    for metric, metric_path in _metrics(component, path):
        source = {"Resource": metric.resource, "External": metric.external, "PodMetric": metric.pod_metric}[metric.type]
        source_path = f"{metric_path}.{_SOURCE_FIELDS[metric.type]}"
        if source is None:
            yield _missing_source(metric, metric_path)
            continue
        if isinstance(source, ResourceSource):
            yield from _check_resource(source, f"{source_path}.target")
        else:
            if metric.type == "External" and source.metric.backend is None:
                cause = "KEDA cannot ask a server without knowing its kind"
                yield Problem(f"{source_path}.metric.backend", cause, "use prometheus or graphite", warning=True)
            if not source.metric.query:
                yield Problem(f"{source_path}.metric.query", "is required", "give a query that yields one number")
            if source.target.value is None and source.target.type != "Value":
                yield Problem(
                    f"{source_path}.target.value", "is required", "give the threshold here, whatever the type"
                )
        yield from _check_target(source.target, f"{source_path}.target")


def _check_resource(source: ResourceSource, path: str) -> Iterator[Problem]:
    allowed = ("Utilization",) if source.name == "cpu" else ("Utilization", "AverageValue")
    target, amount = source.target, source.target.average_value
    if target.type not in allowed:
        yield Problem(
            f"{path}.type", f"{source.name} cannot have {target.type or 'no type'}", f"use {' or '.join(allowed)}"
        )
    elif target.type == "AverageValue" and amount is not None and (quantity_or_none(amount) or 0) < 2**20:
        yield Problem(f"{path}.averageValue", f"{amount} is not 1Mi or more", "add a unit, as in 512Mi")


def _check_target(target: MetricTarget, path: str) -> Iterator[Problem]:
    figures = {
        "Utilization": ("averageUtilization", target.average_utilization),
        "AverageValue": ("averageValue", target.average_value),
        "Value": ("value", target.value),
    }
    if target.type is None:
        return
    field, figure = figures[target.type]
    if figure is None:
        yield Problem(f"{path}.{field}", f"is required with type {target.type}", "add it, or change the type")
    elif target.type == "Utilization":
        yield from _check_percentage(int(figure), f"{path}.{field}")


def _check_percentage(value: int, path: str) -> Iterator[Problem]:
    if not 1 <= value <= 100:
        yield Problem(path, f"{value} is not a percentage of the pod's request", "use 1 to 100")


def _missing_source(metric: Metric, path: str) -> Problem:
    return Problem(
        f"{path}.{_SOURCE_FIELDS[metric.type]}", f"is required with type {metric.type}", "add it, or change the type"
    )

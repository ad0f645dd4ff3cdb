"""The HorizontalPodAutoscaler of a workload."""

import copy

from serving.api.autoscaling import MetricTarget
from serving.kube.kinds import HORIZONTAL_POD_AUTOSCALER
from serving.kube.objects import Manifest
from serving.render.workload import Scaling, Workload

DEFAULT_UTILIZATION = 80


def render_autoscaler(workload: Workload) -> Manifest:
    scaling = workload.scaling
    floor = max(scaling.floor, 1)
    spec = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": workload.name},
        "minReplicas": floor,
        "maxReplicas": max(scaling.max_replicas or 0, floor),
        # Any part of `behavior` makes the API server spell out the defaults for the rest, as they are on KServe.
        "behavior": copy.deepcopy(scaling.behavior) or {"scaleUp": {"stabilizationWindowSeconds": 0}},
    }
    if metrics := [{"type": "Resource", "resource": resource} for resource in _resources(scaling)]:
        spec["metrics"] = metrics
    return HORIZONTAL_POD_AUTOSCALER.manifest(workload.metadata(), spec=spec)


def _resources(scaling: Scaling) -> list[Manifest]:
    if scaling.auto_scaling is not None:
        return [_resource(each.resource.name, each.resource.target) for each in scaling.metrics if each.resource]
    name = scaling.metric or "cpu"
    if name == "cpu" or (name == "memory" and scaling.target is not None):
        return [_resource(name, MetricTarget(average_utilization=scaling.target))]
    return []


def _resource(name: str, target: MetricTarget) -> Manifest:
    if name == "memory" and target.type == "AverageValue":
        return {"name": name, "target": {"type": "AverageValue", "averageValue": str(target.average_value or 0)}}
    utilization = target.average_utilization or DEFAULT_UTILIZATION
    return {"name": name, "target": {"type": "Utilization", "averageUtilization": utilization}}

"""KEDA: a ScaledObject in place of the HorizontalPodAutoscaler, for the autoscaler class `keda`."""

from configmap.config import Config
from serving.api.autoscaling import ExternalSource, Metric, PodSource, ResourceSource
from serving.integrations.base import Integration, Unit
from serving.kube.objects import Kind, Manifest
from serving.render.autoscaler import DEFAULT_UTILIZATION
from serving.render.workload import Workload
from serving.view import View

SCALED_OBJECT: Kind[Manifest] = Kind("keda.sh/v1alpha1", "ScaledObject", "scaledobjects")

KEDA_PAUSE = "autoscaling.keda.sh/paused-replicas"


class Keda(Integration):
    children = (SCALED_OBJECT,)

    def amend(self, unit: Unit, view: View) -> None:
        if unit.workload.autoscaler_class == "keda":
            unit.autoscaler = render_scaled_object(unit.workload, view.config)


def render_scaled_object(workload: Workload, config: Config) -> Manifest:
    scaling = workload.scaling
    spec: Manifest = {
        "scaleTargetRef": {"name": workload.name},
        "minReplicaCount": scaling.floor,
        "maxReplicaCount": max(scaling.max_replicas or 0, scaling.floor),
        "triggers": [trigger for metric in scaling.metrics if (trigger := _trigger(metric, workload, config))],
    }
    behavior = {}
    for direction in ("scaleUp", "scaleDown"):
        fallback = config.autoscaler.stabilization_windows.get(direction)
        seconds = (scaling.behavior.get(direction) or {}).get("stabilizationWindowSeconds", fallback)
        if seconds is not None:
            behavior[direction] = {"stabilizationWindowSeconds": seconds}
    if behavior:
        spec["advanced"] = {"horizontalPodAutoscalerConfig": {"behavior": behavior}}
    return SCALED_OBJECT.manifest(workload.metadata(), spec=spec)


def _trigger(metric: Metric, workload: Workload, config: Config) -> Manifest | None:
    if metric.type == "Resource" and metric.resource:
        return _resource_trigger(metric.resource)
    if metric.type == "External" and metric.external:
        return _external_trigger(metric.external)
    if metric.type == "PodMetric" and metric.pod_metric:
        return _pod_trigger(metric.pod_metric, workload, config)
    return None


def _resource_trigger(source: ResourceSource) -> Manifest:
    target = source.target
    utilization = target.average_utilization or (DEFAULT_UTILIZATION if source.name == "cpu" else 0)
    value = {"AverageValue": target.average_value, "Value": target.value}.get(target.type or "", utilization)
    return _without_empty({"type": source.name, "metricType": target.type, "metadata": {"value": str(value or 0)}})


def _external_trigger(source: ExternalSource) -> Manifest:
    metric, authentication = source.metric, source.authentication_ref
    metadata = {
        "serverAddress": metric.server_address,
        "query": metric.query,
        "threshold": str(source.target.value or 0),
    }
    optional = {
        "namespace": metric.namespace if metric.backend == "prometheus" else None,
        "authModes": authentication.auth_modes if authentication else None,
    }
    reference = authentication and _without_empty({"name": authentication.authentication_ref.name})
    return {
        "type": metric.backend or "",
        "metadata": metadata | _without_empty(optional),
        **_without_empty({"authenticationRef": reference}),
    }


def _pod_trigger(source: PodSource, workload: Workload, config: Config) -> Manifest:
    """Asks KEDA's OpenTelemetry scaler, which the pods' collectors feed."""
    metric = source.metric
    metadata = {
        "metricQuery": f'sum({metric.query}{{namespace="{workload.namespace}", deployment="{workload.name}"}})',
        "targetValue": str(source.target.value or 0),
        "scalerAddress": metric.server_address or config.opentelemetry_collector.metric_scaler_endpoint,
    }
    return {
        "type": "external",
        "metadata": metadata | _without_empty({"operationOverTime": metric.operation_over_time}),
    }


def _without_empty(fields: Manifest) -> Manifest:
    return {name: value for name, value in fields.items() if value}

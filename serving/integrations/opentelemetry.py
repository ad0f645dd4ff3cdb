"""The OpenTelemetry operator: a sidecar collector that sends a pod's own metrics to KEDA's scaler."""

from collections.abc import Sequence

from configmap.config import Config
from serving.integrations.base import Integration, Unit
from serving.kube.objects import Kind, Manifest
from serving.render.workload import DEFAULT_PORT, Workload, metadata
from serving.view import View

COLLECTOR: Kind[Manifest] = Kind("opentelemetry.io/v1beta1", "OpenTelemetryCollector", "opentelemetrycollectors")

_LABELS = {"namespace": "k8s.namespace.name", "deployment": "k8s.deployment.name", "pod": "k8s.pod.name"}


class OpenTelemetry(Integration):
    children = (COLLECTOR,)

    def amend(self, unit: Unit, view: View) -> None:
        queries = [metric.pod_metric.metric for metric in unit.workload.scaling.metrics if metric.pod_metric]
        names = [name for query in queries if query.backend == "opentelemetry" for name in query.metric_names]
        if names:
            unit.extras.append(render_collector(unit.workload, names, view.config))


def render_collector(workload: Workload, metric_names: Sequence[str], config: Config) -> Manifest:
    settings = config.opentelemetry_collector
    port = workload.annotations.get("prometheus.kserve.io/port", DEFAULT_PORT)
    scrape = {
        "job_name": "otel-collector",
        "scrape_interval": settings.scrape_interval,
        "static_configs": [{"targets": [f"localhost:{port}"]}],
    }
    statements = [f'set(attributes["{label}"], resource.attributes["{source}"])' for label, source in _LABELS.items()]
    processors = {
        "resourcedetection/env": {"detectors": ["env"], "timeout": "2s", "override": False},
        "transform": {"metric_statements": [{"context": "datapoint", "statements": statements}]},
        "filter/metrics": {"metrics": {"include": {"match_type": "strict", "metric_names": list(metric_names)}}},
    }
    exporter = {"endpoint": settings.metric_receiver_endpoint, "compression": "none", "tls": {"insecure": True}}
    pipeline = {"receivers": ["prometheus"], "processors": list(processors), "exporters": ["otlp"]}
    spec = {
        "mode": "sidecar",
        # The CRD fills in these blocks' defaults only where they exist, as they do in KServe's collectors.
        "ingress": {"route": {}},
        "observability": {"metrics": {}},
        "targetAllocator": {"observability": {"metrics": {}}, "prometheusCR": {}, "resources": {}},
        "resources": settings.resource.resources,
        "config": {
            "receivers": {"prometheus": {"config": {"scrape_configs": [scrape]}}},
            "processors": processors,
            "exporters": {"otlp": exporter},
            "service": {"pipelines": {"metrics": pipeline}},
        },
    }
    return COLLECTOR.manifest(metadata(workload.name, workload.namespace, {}, workload.annotations), spec=spec)

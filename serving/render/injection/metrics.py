"""The annotations that tell Prometheus what to scrape."""

from configmap.pods import MetricsAggregatorConfig
from serving.kube.objects import Manifest
from serving.render.injection.edits import section

AGGREGATE_METRICS = "serving.kserve.io/enable-metric-aggregation"
AGGREGATE_PORT = 9088
_QUEUE_PROXY_PORT = 9091


def inject_metrics(pod: Manifest, config: MetricsAggregatorConfig) -> None:
    annotations = section(pod["metadata"], "annotations")
    aggregate = annotations.setdefault(AGGREGATE_METRICS, config.enable_metric_aggregation)
    scrape = annotations.setdefault("serving.kserve.io/enable-prometheus-scraping", config.enable_prometheus_scraping)
    if scrape == "true":
        annotations["prometheus.io/port"] = str(AGGREGATE_PORT if aggregate == "true" else _QUEUE_PROXY_PORT)
        annotations["prometheus.io/path"] = "/metrics"

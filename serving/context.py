"""What the manager hands to each controller and webhook."""

from dataclasses import dataclass

from serving.api.labels import GRAPH_LABEL, SERVICE_LABEL
from serving.kube.children import Ownership
from serving.kube.cluster import Cluster
from serving.live_config import LiveConfig


def _is_kserve(field_manager: str) -> bool:
    """Its image runs `/manager`. Other builds name the binary after the project."""
    return field_manager == "manager" or "kserve" in field_manager


SERVING_OWNERSHIP = Ownership(
    group="serving.kserve.io",
    labels=(SERVICE_LABEL, GRAPH_LABEL),
    is_predecessor=_is_kserve,
)


@dataclass(frozen=True)
class Context:
    cluster: Cluster
    config: LiveConfig
    namespace: str
    """The manager's own, which holds the ConfigMap."""
    cluster_domain: str = "cluster.local"
    knative_namespace: str = "knative-serving"
    """The home of Knative's `config-domain`."""
    knative_autoscaler_namespace: str = "knative-serving"
    """The home of Knative's `config-autoscaler`."""

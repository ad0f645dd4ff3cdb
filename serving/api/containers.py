"""The container names that mean something to Salver, and questions about a container in plain JSON."""

from collections.abc import Iterable

from serving.kube.objects import Manifest

SERVER_CONTAINER = "kserve-container"
TRANSFORMER_CONTAINER = "transformer-container"
WORKER_CONTAINER = "worker-container"
INITIALIZER_CONTAINER = "storage-initializer"
AGENT_CONTAINER = "agent"
QUEUE_PROXY_CONTAINER = "queue-proxy"
ISTIO_PROXY_CONTAINER = "istio-proxy"


def container_named(containers: Iterable[Manifest], name: str) -> Manifest | None:
    return next((container for container in containers if container.get("name") == name), None)


def env_value(container: Manifest | None, name: str) -> str | None:
    """The variable's literal value, which is empty if it has none. None if the container lacks the variable."""
    for variable in (container or {}).get("env") or ():
        if variable.get("name") == name:
            return str(variable.get("value") or "")
    return None


def resources_of(container: Manifest, side: str) -> Manifest:
    """Its `requests` or its `limits`, to read."""
    return (container.get("resources") or {}).get(side) or {}

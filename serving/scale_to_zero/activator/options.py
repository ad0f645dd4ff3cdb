"""The activator's flags."""

from dataclasses import dataclass

from serving.flags import HOST_DEFAULT, LIST, PORT, POSITIVE, TEXT, bind_host, flag


@dataclass(frozen=True)
class Options:
    """Hold requests for services that are scaled to zero.

    It runs as a pod in the manager's namespace, with POD_NAME and POD_NAMESPACE set to its own.

    Example:
      POD_NAME=salver-activator-0 POD_NAMESPACE=kserve salver activator --queue-size 100
    """

    host: str = flag(TEXT, "", f"The address to listen on. {HOST_DEFAULT}")
    port: int = flag(PORT, "8081", "The port for /healthz, /readyz and /metrics.")
    kubeconfig: str = flag(TEXT, "", "A kubeconfig file. By default KUBECONFIG, then the pod's own credentials.")
    namespaces: tuple[str, ...] = flag(LIST, "", "The namespaces whose services it serves. Empty means all.")
    queue_size: int = flag(POSITIVE, "500", "How many requests may wait for one service.")
    total_queue_size: int = flag(POSITIVE, "1000", "How many requests may wait for all services together.")

    def __post_init__(self) -> None:
        object.__setattr__(self, "host", bind_host(self.host))

"""The Service through which a workload takes requests."""

from serving.api.containers import TRANSFORMER_CONTAINER, container_named
from serving.kube.kinds import SERVICE
from serving.kube.objects import Manifest
from serving.render.workload import DEFAULT_PORT, Workload

HTTP_PORT = 80
AGENT_PORT = 9081
H2C = "kubernetes.io/h2c"


def render_service(workload: Workload, *, headless: bool = False) -> Manifest:
    spec: Manifest = {"selector": {"app": workload.app}, "ports": service_ports(workload)}
    if headless:
        spec["clusterIP"] = "None"
    return SERVICE.manifest(workload.metadata(), spec=spec)


def service_ports(workload: Workload) -> list[Manifest]:
    """The first port of the container that takes requests is served as 80, and its others as themselves."""
    containers = workload.pod_spec["containers"]
    entry = container_named(containers, TRANSFORMER_CONTAINER) or containers[0]
    ports = []
    for declared in entry.get("ports") or [{"name": workload.name, "containerPort": DEFAULT_PORT}]:
        number, name = declared.get("containerPort"), declared.get("name") or ""
        port = {"port": number, "targetPort": number, "protocol": declared.get("protocol") or "TCP"}
        if name:
            port["name"] = name
        # A default port is named after the Service, whose name says nothing of its protocol.
        if entry.get("ports") and ("grpc" in name or "h2c" in name):
            port["appProtocol"] = H2C
        ports.append(port)
    ports[0]["port"] = HTTP_PORT
    if workload.behind_agent:
        ports[0]["targetPort"] = AGENT_PORT
    return ports

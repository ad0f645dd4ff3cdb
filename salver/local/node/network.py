"""A pod's address and ports."""

import contextlib
import hashlib

from salver.local.node.errors import CannotPull
from salver.local.node.images import image_of
from salver.local.node.probes import PROBES, probed_port
from salver.local.node.remap import listening_ports
from serving.kube.shapes import Pod

# The kserve SDK's HTTP and gRPC ports, which pods use without declaring them.
_SDK_PORTS = {8080, 8081}


def address_of(pod: Pod) -> str:
    """From the uid, so that clusters on one machine need not agree on who has which."""
    digest = hashlib.sha256(pod["metadata"]["uid"].encode()).digest()
    return "127." + ".".join(str(1 + byte % 254) for byte in digest[:3])


def ports_of(pod: Pod) -> set[int]:
    """Every port that one of the pod's processes may listen on."""
    ports = set(_SDK_PORTS)
    for container in (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]):
        ports |= {port["containerPort"] for port in container.get("ports", ())}
        ports |= {probed_port(container.get(probe, {}), pod) or 0 for probe in PROBES}
        env = {variable["name"]: variable.get("value", "") for variable in container.get("env", ())}
        with contextlib.suppress(CannotPull):
            image = image_of(container)
            words = [*(container.get("command") or image.entry_point), *container.get("args", ())]
            ports |= listening_ports(words, {**image.env, **env})
    return {port for port in ports if 0 < port < 65536}

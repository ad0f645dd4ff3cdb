"""What the `restricted` Pod Security level asks of the containers that are Salver's and not the user's.

It is done at admission, so that turning it on changes no pod template and restarts nothing.
"""

from serving.api.containers import (
    AGENT_CONTAINER,
    INITIALIZER_CONTAINER,
    ISTIO_PROXY_CONTAINER,
    QUEUE_PROXY_CONTAINER,
    SERVER_CONTAINER,
    container_named,
)
from serving.kube.objects import Manifest
from serving.render.injection.edits import items, section
from serving.render.injection.oci import is_modelcar

_DEFAULT_UID = 1000


def harden_model_pod(spec: Manifest) -> None:
    _confine_system_calls(spec)
    for container in (*items(spec, "initContainers"), *items(spec, "containers")):
        if is_modelcar(container):
            # Images of models seldom name a user, and the server can read the files only of its own.
            section(container, "securityContext").setdefault("runAsUser", _server_uid(spec))
            _harden(container)
        elif container.get("name") in (INITIALIZER_CONTAINER, AGENT_CONTAINER):
            _harden(container)


def harden_router_pod(spec: Manifest) -> None:
    _confine_system_calls(spec)
    for container in items(spec, "containers"):
        if container.get("name") not in (QUEUE_PROXY_CONTAINER, ISTIO_PROXY_CONTAINER):
            _harden(container)


def _confine_system_calls(spec: Manifest) -> None:
    """For the whole pod, since a profile is all that the stock runtimes lack."""
    section(spec, "securityContext").setdefault("seccompProfile", {"type": "RuntimeDefault"})


def _harden(container: Manifest) -> None:
    """What someone has set stays, and Pod Security refuses it by name if it must."""
    context = section(container, "securityContext")
    if not context.get("privileged"):  # The API server refuses the two together.
        context.setdefault("allowPrivilegeEscalation", False)
    if context.get("runAsUser") != 0:
        context.setdefault("runAsNonRoot", True)
    section(context, "capabilities")["drop"] = ["ALL"]


def _server_uid(spec: Manifest) -> int:
    server = container_named(items(spec, "containers"), SERVER_CONTAINER) or {}
    uids = ((owner.get("securityContext") or {}).get("runAsUser") for owner in (server, spec))
    return next(filter(None, uids), _DEFAULT_UID)

"""A graph's way into protected services. Naming one gives no access: its Secret needs an entry for the graph."""

from contextlib import suppress

from graph.api import InferenceGraph
from graph.router.headers import Propagation
from graph.steps import STEPS_READY
from graph.targets import Targets
from serving.access.keys import GRAPH_PREFIX
from serving.api.access import AUTH_SECRET, secret_name
from serving.api.conditions import Condition
from serving.api.status import ServingObject
from serving.kube.objects import Manifest, annotations_of, key_of
from serving.plan.access import stored_grants
from serving.render.injection.edits import mount
from serving.view import View

KEY_NOT_GRANTED = "KeyNotGranted"

_FOLDER = "/var/run/salver/step-keys"


def mount_grants(pod_spec: Manifest, graph: str, targets: Targets) -> None:
    """Only the graph's own entry of each Secret, and optional, so that a grant comes and goes without a restart."""
    sources = [
        {"secret": {"name": secret, "items": [{"key": GRAPH_PREFIX + graph, "path": name}], "optional": True}}
        for name, (_, secret) in sorted(_protected(targets).items())
    ]
    if sources:
        router = pod_spec["containers"][0]
        mount(
            pod_spec, router, {"name": "salver-step-keys", "projected": {"sources": sources}}, _FOLDER, read_only=True
        )
        router["args"].append(f"--step-keys-dir={_FOLDER}")


def missing_grant(graph: InferenceGraph, targets: Targets, view: View) -> Condition | None:
    services = (service for service, _ in _protected(targets).values())
    ungranted = next((service for service in services if graph.name not in stored_grants(service)), None)
    if ungranted is None or _passes_keys_on(graph, view):
        return None
    name = key_of(ungranted).name
    message = (
        f"InferenceService {name} needs a key, and has granted none to this graph. "
        f"Run: salver keys create isvc/{name} --graph {graph.name} -n {graph.namespace}"
    )
    return Condition(STEPS_READY, "False", KEY_NOT_GRANTED, message)


def _passes_keys_on(graph: InferenceGraph, view: View) -> bool:
    """Then its callers bring their own, and it needs no grant."""
    if AUTH_SECRET in graph.annotations:
        return False
    header = (b"authorization", b"")
    return header in Propagation(",".join(view.config.router.propagated_headers or ())).select([header])[0]


def _protected(targets: Targets) -> dict[str, tuple[ServingObject, str]]:
    """By `serviceName`, the service that asks for a key, and its Secret. One that names no Secret is not Ready."""
    found = {}
    for name, target in targets.items():
        if target and target.service and AUTH_SECRET in (annotations := annotations_of(target.service)):
            with suppress(ValueError):
                found[name] = target.service, secret_name(annotations[AUTH_SECRET])
    return found

"""What the page lists: each resource, reduced to what is shown."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from configmap.quantity import quantity_or_none
from graph.api import InferenceGraph
from salver.console.revisions import rollout_warning, runs_its_spec, traffic_split
from salver.local.home import Settings
from salver.local.model_files import path_behind
from serving.api.access import access_mode
from serving.api.conditions import Condition
from serving.api.inference_service import InferenceService, is_stopped
from serving.api.model_loading import loads_on_demand
from serving.api.status import ServingObject
from serving.diagnosis.pods import DOWNLOADING
from serving.integrations.access import NOT_ENFORCED_YET
from serving.kube.objects import Key, Manifest, annotations_of, key_of, labels_of
from serving.redaction import redact
from serving.trained_model.allocation import memory_limit
from serving.trained_model.api import ALLOCATED_LABEL
from serving.trained_model.loaded import LOADED

# Ready is False while these last, and yet nothing is wrong.
_IN_PROGRESS = (
    DOWNLOADING,
    "Starting",
    "Loading",
    "Checking",
    "MinimumReplicasUnavailable",
    "SchedulingGated",
    NOT_ENFORCED_YET,
)
_COPIES = re.compile(r"loaded on (\d+) of \d+ replicas")


def overview(
    services: Iterable[ServingObject],
    models: Iterable[ServingObject],
    graphs: Iterable[ServingObject],
    *,
    local: Settings | None = None,
) -> list[Manifest]:
    """Graphs first, then each service followed by its models, then any model whose parent is gone.

    `local` is given on the local cluster.
    """
    by_parent: dict[Key, list[Manifest]] = defaultdict(list)
    for model in (_model(each, local) for each in sorted(models, key=key_of)):
        by_parent[Key(model["namespace"], model["parent"])].append(model)
    entries = [_graph(graph) for graph in sorted(graphs, key=key_of)]
    for service in sorted(services, key=key_of):
        own = by_parent.pop(key_of(service), [])
        entries += [_service(service, own), *own]
    return entries + [model for orphans in by_parent.values() for model in orphans]


def _entry(resource: ServingObject, **own: object) -> Manifest:
    metadata, status = resource["metadata"], resource.get("status") or {}
    return {
        "kind": resource["kind"],
        "namespace": metadata["namespace"],
        "name": metadata["name"],
        "version": metadata["resourceVersion"],
        "state": _state(resource),
        "reason": Condition.of(resource, "Ready").reason,
        "url": status.get("url", ""),
        "mode": status.get("deploymentMode", ""),
        "needsKey": access_mode(resource) == "keys",
        **own,
    }


def _state(resource: ServingObject) -> str:
    ready = Condition.of(resource, "Ready")
    if is_stopped(annotations_of(resource)):
        return "stopped"
    if ready.is_true:
        return "ok"
    return "waiting" if ready.status == "Unknown" or ready.reason in _IN_PROGRESS else "broken"


def _service(manifest: ServingObject, models: Sequence[Manifest]) -> Manifest:
    service = InferenceService.parse(manifest)
    predictor = service.spec.predictor
    limit = None if loads_on_demand(manifest) else memory_limit(predictor)
    memory = {"limit": limit, "used": sum(each["memory"] for each in models if each["placed"])}
    return _entry(
        manifest,
        format=predictor.model.model_format.name if predictor.model else "custom",
        source=redact(predictor.storage_uri or "", {}),
        components=list(service.components),
        traffic=traffic_split(service),
        runsItsSpec=runs_its_spec(service),
        warning=rollout_warning(manifest, service) if _state(manifest) == "ok" else None,
        onDemand=loads_on_demand(manifest),
        memory=memory if predictor.is_multi_model else None,
    )


def _model(manifest: ServingObject, local: Settings | None) -> Manifest:
    spec = manifest.get("spec") or {}
    source = spec.get("model") or {}
    memory = max(int(quantity_or_none(source.get("memory", 0)) or 0), 0)
    uri = source.get("storageUri", "")
    path = local and path_behind(uri, local)
    return _entry(
        manifest,
        parent=spec.get("inferenceService", ""),
        format=source.get("framework", ""),
        source=f"file://{path}" if path else redact(uri, {}),
        memory=memory,
        placed=ALLOCATED_LABEL in labels_of(manifest),
        loaded=_loaded(Condition.of(manifest, LOADED)),
    )


def _loaded(condition: Condition) -> Manifest:
    """An agent that loads every model shows its list to no proxy, so the manager's word on it is used.

    The condition is True if each Ready pod that answered has the model. Its message goes on if some pod did not.
    """
    counted = _COPIES.match(condition.message)
    return {
        "isTrue": condition.is_true,
        "copies": int(counted[1]) if counted else None,
        "allAnswered": bool(_COPIES.fullmatch(condition.message)),
        "message": condition.message,
    }


def _graph(manifest: ServingObject) -> Manifest:
    nodes = {
        name: {
            "routerType": node.router_type,
            "steps": [step.to_json() | {"serviceUrl": redact(step.service_url, {})} for step in node.steps],
        }
        for name, node in InferenceGraph.parse(manifest).spec.nodes.items()
    }
    return _entry(manifest, nodes=nodes)

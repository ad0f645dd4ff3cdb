"""Keys and counts for a service or graph as a whole: what its status says, and closing whatever checks no keys."""

from collections.abc import Sequence

from serving.access.layout import BALANCED, ENTRANCES, KEYS, REPORT_PORT, keys_label
from serving.api.access import AUTH_SECRET, access_mode
from serving.api.conditions import Condition
from serving.api.model_loading import MODEL_LOADING, loads_on_demand
from serving.api.status import ServingObject
from serving.integrations.access import KEYS_ENFORCED, NO_POD
from serving.integrations.knative import KNATIVE_SERVICE
from serving.kube.kinds import SERVICE
from serving.kube.objects import AnyObject, Manifest, annotations_of, condition_of, key_of, labels_of
from serving.kube.shapes import Service
from serving.plan.plan import Plan
from serving.readings import Reading
from serving.render.multi_node import ROLE_LABEL
from serving.scale_to_zero.records import Activation
from serving.view import View
from serving.wording import some_of

COUNTS_READ = "CountsRead"
WORKING_SET_FITS = "WorkingSetFits"
GRANTED_GRAPHS = "salver.dev/granted-graphs"
"""In `status.annotations`, where a graph's plan finds it."""


def access_conditions(owner: ServingObject, view: View) -> list[Condition]:
    """Until a new leader has looked, the stored ones stand."""
    if not (mode := access_mode(owner)):
        return []
    has_keys, on_demand = mode == "keys", loads_on_demand(owner)
    types = (COUNTS_READ, *[KEYS_ENFORCED] * has_keys, *[WORKING_SET_FITS] * on_demand)
    if (reading := view.reading(owner)) is None:
        return [Condition.of(owner, type_) if condition_of(owner, type_) else _pending(type_) for type_ in types]
    keys = [_keys(annotations_of(owner)[AUTH_SECRET], reading)] if has_keys else []
    return [_counts(reading), *keys, *([_working_set(reading)] if on_demand else ())]


def report_grants(owner: ServingObject, view: View) -> dict[str, str]:
    """For `status.annotations`."""
    if access_mode(owner) != "keys":
        return {}
    names = reading.graphs if (reading := view.reading(owner)) else stored_grants(owner)
    return {GRANTED_GRAPHS: ",".join(names)} if names else {}


def stored_grants(service: AnyObject) -> Sequence[str]:
    names: str = ((service.get("status") or {}).get("annotations") or {}).get(GRANTED_GRAPHS, "")
    return names.split(",") if names else ()


def close_unchecked(owner: ServingObject, view: View, plan: Plan) -> None:
    """This comes before any other write, and works with any spec and any ConfigMap."""
    if access_mode(owner) != "keys":
        return
    wanted = (keys_label(annotations_of(owner)[AUTH_SECRET])[KEYS], NO_POD[KEYS])
    planned = {key_of(child).name: child for child in plan.children if SERVICE.describes(child)}
    for service in view.children(SERVICE, owner):
        selector = service["spec"].get("selector")
        is_for_callers = labels_of(service).keys().isdisjoint((ROLE_LABEL, MODEL_LOADING, BALANCED))
        if selector and selector.get(KEYS) not in wanted and is_for_callers:
            plan.urgent.append(planned.get(key_of(service).name) or _closed(service))

    # Knative serves a revision until the next is Ready, and can be made to serve it again.
    for name in (key_of(each).name for each in view.children(KNATIVE_SERVICE, owner) if not checks_keys(each, owner)):
        plan.displaced.add((KNATIVE_SERVICE, name))
        for children in (plan.children, plan.urgent):
            children[:] = [
                each for each in children if not KNATIVE_SERVICE.describes(each) or key_of(each).name != name
            ]


def checks_keys(workload: AnyObject, owner: ServingObject) -> bool:
    return annotations_of(workload["spec"]["template"]).get(AUTH_SECRET) == annotations_of(owner)[AUTH_SECRET]


def _closed(service: Service) -> Manifest:
    spec, (namespace, name) = service["spec"], key_of(service)
    annotations = {key: value for key, value in annotations_of(service).items() if key != Activation.annotation}
    metadata = {"name": name, "namespace": namespace, "labels": labels_of(service), "annotations": annotations}
    closed = {
        "selector": spec["selector"] | NO_POD,
        "ports": [port | {"targetPort": ENTRANCES["keys"][0]} for port in spec["ports"]],
    }
    return SERVICE.manifest(metadata, spec=closed | ({"clusterIP": "None"} if spec.get("clusterIP") == "None" else {}))


def _pending(type_: str) -> Condition:
    return Condition(type_, "Unknown", "Pending", "The manager has yet to read the keys and the pods' counts.")


def _keys(secret: str, reading: Reading) -> Condition:
    if reading.secret != secret:
        return _pending(KEYS_ENFORCED)
    if reading.key_fault:
        return Condition(KEYS_ENFORCED, "False", *reading.key_fault)
    return Condition(KEYS_ENFORCED, "True", "Enforced", f"A request needs a key from Secret {secret}.")


def _working_set(reading: Reading) -> Condition:
    if not reading.lacks_room:
        return Condition(WORKING_SET_FITS, "True", "Fits")
    message = (
        "The models in use do not fit in the pods' memory, so requests for others got 503 in the last minute. "
        "Add replicas, or raise the predictor's resources.limits.memory."
    )
    return Condition(WORKING_SET_FITS, "False", "NoRoom", message)


def _counts(reading: Reading) -> Condition:
    if reading.token_fault:
        return Condition(COUNTS_READ, "False", *reading.token_fault)
    if not reading.unread:
        return Condition(COUNTS_READ, "True", "Read")
    message = (
        f"The counts of pod {some_of(reading.unread, 3)} cannot be read on port {REPORT_PORT}, so "
        "nothing is scaled down or promoted. If a NetworkPolicy or a mesh guards that port, admit Salver's manager."
    )
    return Condition(COUNTS_READ, "False", "AgentUnreachable", message)

"""The status of a resource one of whose children the cluster will not take."""

from datetime import datetime

from serving.api.conditions import Condition, stamp_conditions
from serving.api.inference_service import INFERENCE_SERVICE
from serving.kube.errors import KubeError, NotOwned
from serving.kube.objects import Manifest, key_of, labels_of
from serving.plan.registry import ROUTE_KINDS
from serving.render.component_metadata import COMPONENT_LABEL


def with_refusal(
    parent: Manifest, planned: Manifest | None, child: Manifest, error: KubeError, now: datetime
) -> Manifest:
    stored = parent.get("status") or {}
    status = dict(planned or stored)
    reason, message = "NameConflict", str(error)
    if not isinstance(error, NotOwned):
        reason, message = "ReconcileFailed", f"Cannot write {child['kind']} {key_of(child).name}: {error}"

    is_route = any(kind.describes(child) for kind in ROUTE_KINDS)
    part = "Ingress" if is_route else _part(parent, child)
    conditions = {each["type"]: Condition.from_json(each) for each in status.get("conditions") or ()}
    if blamed := conditions.get(f"{part}Ready"):
        conditions[blamed.type] = Condition(blamed.type, "False", reason, message, blamed.severity)
    conditions["Ready"] = Condition("Ready", "False", reason, message)
    status["conditions"] = stamp_conditions(conditions.values(), stored.get("conditions"), now)
    status["observedGeneration"] = parent["metadata"]["generation"]
    if "modelStatus" in status:
        status["modelStatus"] = status["modelStatus"] | {"transitionStatus": "InvalidSpec"}
    return status


def _part(parent: Manifest, child: Manifest) -> str:
    if not INFERENCE_SERVICE.describes(parent):
        return "Router"
    return labels_of(child).get(COMPONENT_LABEL, "predictor").capitalize()

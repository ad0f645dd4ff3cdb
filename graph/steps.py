"""The services and models that a graph's steps name: whether they are Ready, and the URLs to call."""

from graph.argument import Callee, Callees
from graph.endpoints import model_path, service_path
from graph.targets import Target, Targets
from serving.api.conditions import Condition
from serving.api.inference_service import INFERENCE_SERVICE, InferenceService
from serving.trained_model.api import TRAINED_MODEL, parent_name
from serving.view import View
from serving.wording import some_of

STEPS_READY = "StepsReady"


def step_callees(targets: Targets, view: View, *, runtime_decides: bool = False) -> Callees | None:
    """None until every target has an address."""
    callees = {}
    for name, target in targets.items():
        if not (target and target.service and target.address):
            return None
        service = view.parse(InferenceService, target.service)
        if target.model:
            path = model_path(name, service, view)
        else:
            path = service_path(service, view, runtime_decides=runtime_decides)
        callees[name] = Callee(target.address + path)
    return callees


def steps_condition(targets: Targets) -> Condition:
    if missing := [name for name, target in targets.items() if target is None]:
        return _not_found(f"{some_of(missing)} to be created in this namespace, as an InferenceService or TrainedModel")
    found = {name: target for name, target in targets.items() if target}
    for name, target in found.items():
        if target.model and not target.service:
            parent = f"InferenceService {parent_name(target.model)}, the parent of TrainedModel {name},"
            return _not_found(f"{parent} to be created in this namespace")
    if unready := {name: target for name, target in found.items() if target.readiness != "True"}:
        has_failed = any(target.readiness == "False" for target in unready.values())
        return Condition(STEPS_READY, "False" if has_failed else "Unknown", "ServiceNotReady", _waiting_for(unready))
    return Condition(STEPS_READY, "True")


def _not_found(awaited: str) -> Condition:
    return Condition(STEPS_READY, "False", "ServiceNotFound", f"Waiting for {awaited}.")


def _waiting_for(unready: dict[str, Target]) -> str:
    services = [name for name, target in unready.items() if not target.model]
    models = [name for name, target in unready.items() if target.model]
    awaited = " and ".join(
        f"{kind.name}{'s' if len(names) > 1 else ''} {some_of(names)}"
        for kind, names in ((INFERENCE_SERVICE, services), (TRAINED_MODEL, models))
        if names
    )
    first = services[0] if services else f"tm/{models[0]}"
    return f"Waiting for {awaited} to be Ready. `salver why {first}` gives the cause."

"""What a service or a graph becomes: its children, and their pods after admission."""

from collections.abc import Iterator
from dataclasses import dataclass

from configmap.decoding import ConfigError
from salver.kinds import parent_kind_of
from serving.api.inference_service import INFERENCE_SERVICE, InferenceService
from serving.api.status import ServingObject
from serving.kube.kinds import POD
from serving.kube.objects import AnyObject, Manifest, key_of
from serving.kube.shapes import ConfigMap
from serving.plan.plan import Plan
from serving.plan.pod import mutate_pod
from serving.render.errors import SpecError
from serving.render.injection.inputs import Inputs
from serving.trained_model.api import TRAINED_MODEL
from serving.trained_model.model_config import render_model_configs
from serving.view import View

# A probe's fields in the order in which the API server writes them, with their defaults.
_PROBE: Manifest = {
    "exec": None,
    "httpGet": {"path": "/", "port": 0, "host": None, "scheme": "HTTP", "httpHeaders": None},
    "tcpSocket": {"port": 0, "host": None},
    "grpc": None,
    "initialDelaySeconds": None,
    "timeoutSeconds": 1,
    "periodSeconds": 10,
    "successThreshold": 1,
    "failureThreshold": 3,
}


@dataclass
class Rendering:
    objects: list[AnyObject]
    failures: list[str]


def plan_parent(parent: ServingObject, view: View) -> Plan:
    """The children as they will be once everything is ready."""
    return parent_kind_of(parent).plan(parent, view, assume_ready=True)


def render_parent(parent: ServingObject, view: View) -> Rendering:
    plan = plan_parent(parent, view)
    rendering = Rendering([*plan.shared, *_model_config(parent, view), *plan.children], plan.failures)
    for workload in filter(has_pods, plan.children):
        try:
            rendering.objects.append(mutate_pod(_pod_of(workload), Inputs.of(parent, view)))
        except (SpecError, ConfigError) as error:
            rendering.failures.append(f"the pods of {key_of(workload).name} would be refused: {error}")
    return rendering


def has_pods(child: AnyObject) -> bool:
    """Whether it is a Deployment or a Knative Service."""
    return "template" in child.get("spec", ()) and child["kind"] in ("Deployment", "Service")


def _pod_of(workload: Manifest) -> Manifest:
    """Without the sidecar that Knative adds."""
    template, (namespace, name) = workload["spec"]["template"], key_of(workload)
    knative_only = ("containerConcurrency", "timeoutSeconds", "responseStartTimeoutSeconds")
    spec = {field: value for field, value in template["spec"].items() if field not in knative_only}
    spec["containers"] = list(map(_with_probe_defaults, spec.get("containers", ())))
    return POD.manifest(template.get("metadata", {}) | {"name": name, "namespace": namespace}, spec=spec)


def _with_probe_defaults(container: Manifest) -> Manifest:
    """The webhook copies the readiness probe into the agent's environment, after the API server has filled it in."""
    if not (probe := container.get("readinessProbe")):
        return container
    return container | {"readinessProbe": _filled(probe, _PROBE)}


def _filled(given: Manifest, shape: Manifest) -> Manifest:
    filled = {}
    for name in shape | given:
        if isinstance(default := shape.get(name), dict):
            filled[name] = _filled(given[name], default) if name in given else None
        else:
            filled[name] = given.get(name) or default
    return {name: value for name, value in filled.items() if value is not None}


def _model_config(parent: ServingObject, view: View) -> Iterator[ConfigMap]:
    namespace, name = key_of(parent)
    if INFERENCE_SERVICE.describes(parent) and InferenceService.parse(parent).spec.predictor.is_multi_model:
        models = view.in_namespace(TRAINED_MODEL, namespace)
        yield from render_model_configs(parent, [each for each in models if each["spec"]["inferenceService"] == name])

"""A service's workloads, rendered in order until one fails."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from configmap.decoding import ConfigError
from configmap.modes import DeploymentMode
from serving.api.component import ComponentType
from serving.api.inference_service import Canary, InferenceService
from serving.api.status import ServingObject
from serving.integrations.knative import KNATIVE
from serving.kube.drift import satisfies
from serving.kube.objects import Manifest, Metadata
from serving.plan.registry import kind_of
from serving.render.ca_bundle import render_ca_bundle
from serving.render.canaries import canary_predictor, stable_predictor, with_storage_uris
from serving.render.components import Components, bind_predictor
from serving.render.corrections import Corrections
from serving.render.deployment import render_deployment, template_hash
from serving.render.errors import SpecError
from serving.render.injection.inputs import INTERNAL
from serving.render.server_types import Binding
from serving.render.service import HTTP_PORT, service_ports
from serving.render.workload import Workload
from serving.view import View

_MODEL_MESH_PROTOCOLS = {"grpc": "grpc-v2", "http": "v2", "https": "v2"}


@dataclass(frozen=True)
class Failure:
    component: ComponentType
    error: SpecError
    canary: Canary | None = None


@dataclass
class Rendered:
    owner: ServingObject
    """The service, with the labels that its model server adds."""
    binding: Binding | None = None
    workloads: dict[ComponentType, Workload] = field(default_factory=dict)
    canaries: list[tuple[Canary, Workload]] = field(default_factory=list)
    shared: list[Manifest] = field(default_factory=list)
    failure: Failure | None = None
    """Nothing after the part that failed was rendered."""


def render_workloads(owner: ServingObject, service: InferenceService, mode: DeploymentMode, view: View) -> Rendered:
    renderer = _Renderer(Rendered(owner), service, mode, view)
    type_: ComponentType = "predictor"
    canary = None
    try:
        renderer.predictor()
        for canary in service.spec.canary if mode == DeploymentMode.STANDARD else ():
            renderer.canary(canary)
        canary = None
        for type_ in list(service.components)[1:]:
            renderer.transformer_or_explainer(type_)
    except SpecError as error:
        renderer.rendered.failure = Failure(type_, error, canary)
    except ConfigError as error:
        renderer.rendered.failure = Failure(type_, SpecError("InvalidConfiguration", str(error)), canary)
    return renderer.rendered


@dataclass
class _Renderer:
    rendered: Rendered
    service: InferenceService
    mode: DeploymentMode
    view: View

    def predictor(self) -> None:
        service, rendered = self.service, self.rendered
        if bundle := render_ca_bundle(service.namespace, self.view):
            rendered.shared.append(bundle)
        if self.mode == DeploymentMode.MODEL_MESH:
            return
        predictor = stable_predictor(service)
        binding = rendered.binding = bind_predictor(service, predictor, self.view)
        if binding and binding.labels:
            metadata: Metadata = {**rendered.owner["metadata"], "labels": {**service.labels, **binding.labels}}
            rendered.owner = {**rendered.owner, "metadata": metadata}
        rendered.workloads["predictor"] = self._render(lambda components: components.predictor(predictor, binding))

    def canary(self, canary: Canary) -> None:
        earlier = (self.service.spec.predictor, *(each.predictor for each, _ in self.rendered.canaries))
        if canary.predictor.name in ("", *(each.name for each in earlier)):
            raise SpecError("InvalidPredictorSpec", "Give it a predictor.name that no other predictor here has.")
        predictor = canary_predictor(self.service, canary, self.rendered.binding)
        binding = bind_predictor(self.service, predictor, self.view)

        def render(components: Components) -> Workload:
            components = replace(components, labels={**components.labels, **(binding.labels if binding else {})})
            return components.predictor(with_storage_uris(predictor, components.corrections), binding)

        self.rendered.canaries.append((canary, replace(self._render(render), workers=None)))

    def transformer_or_explainer(self, type_: ComponentType) -> None:
        def render(components: Components) -> Workload:
            workload = components.transformer_or_explainer(type_, self._upstream(type_, components.corrections))
            if self.mode != DeploymentMode.MODEL_MESH or type_ != "explainer":
                return workload
            # Nothing reads these, but they are in KServe's template.
            upstream = _model_mesh_upstream(self.service)
            notes = {
                f"{INTERNAL}predictor-host": upstream["--predictor_host"],
                f"{INTERNAL}predictor-protocol": upstream["--protocol"],
            }
            return replace(workload, annotations={**workload.annotations, **notes})

        self.rendered.workloads[type_] = self._render(render)

    def _upstream(self, type_: ComponentType, corrections: Corrections) -> Mapping[str, str]:
        if self.mode == DeploymentMode.MODEL_MESH and type_ == "transformer":
            return _model_mesh_upstream(self.service)
        host = f"{self.service.component_name('predictor')}.{self.service.namespace}"
        if self.mode == DeploymentMode.STANDARD and self.view.config.service.service_cluster_ip_none:
            # A headless Service maps no ports, so on KServe this call goes to a port that nothing listens on.
            # Mending it is an addition, since a return to KServe would restart the pods.
            port = service_ports(self.rendered.workloads["predictor"])[0]["targetPort"]
            if port != HTTP_PORT and self.view.config.has("salver") and corrections.apply():
                host = f"{host}:{port}"
        return {"--predictor_host": host}

    def _render(self, render: Callable[[Components], Workload]) -> Workload:
        """With Salver's corrections, unless the pods that run now are exactly KServe's form."""
        owner = self.rendered.owner
        components = Components(owner, self.service, self.view, owner["metadata"].get("labels") or {}, Corrections())
        workload = render(components)
        if not components.corrections.mattered:
            return workload
        uncorrected = render(replace(components, corrections=Corrections(enabled=False)))
        parts = filter(None, (uncorrected, uncorrected.workers))
        return uncorrected if all(map(self._is_running, parts)) else workload

    def _is_running(self, workload: Workload) -> bool:
        if self.mode == DeploymentMode.STANDARD:
            child = render_deployment(workload, self.view.config)
        else:
            child = KNATIVE.component(workload, self.view)
        live = self.view.child(kind_of(child), self.rendered.owner, workload.name)
        if live is None or template_hash(live):
            return live is not None and template_hash(live) == template_hash(child)
        return satisfies(live, {"apiVersion": child["apiVersion"], "spec": {"template": child["spec"]["template"]}})


def _model_mesh_upstream(service: InferenceService) -> Mapping[str, str]:
    """ModelMesh's own controller runs the predictor, and reports its URL in the status."""
    url = ((service.status.get("components") or {}).get("predictor") or {}).get("url")
    if not url:
        raise SpecError("WaitingForPredictor", "ModelMesh has not reported the predictor's URL. Check its controller.")
    parts = urlsplit(url)
    if parts.scheme not in _MODEL_MESH_PROTOCOLS:
        raise SpecError(
            "InvalidPredictorURL", f"The predictor's URL has the scheme {parts.scheme!r}, not grpc or http."
        )
    return {"--protocol": _MODEL_MESH_PROTOCOLS[parts.scheme], "--predictor_host": parts.netloc}

"""An InferenceService in Knative mode, and the transformer of one in ModelMesh mode."""

from urllib.parse import urlsplit

from configmap.modes import DeploymentMode
from serving.api.component import ComponentType
from serving.api.conditions import Condition, derive_ready
from serving.api.inference_service import is_stopped
from serving.api.status import ServingObject
from serving.diagnosis.pods import diagnose_pods, is_live
from serving.integrations.base import missing_api
from serving.integrations.istio import VIRTUAL_SERVICE
from serving.integrations.knative import (
    KNATIVE,
    KNATIVE_SERVICE,
    KNATIVE_VISIBILITY,
    knative_component_status,
    knative_condition,
    knative_traffic,
)
from serving.kube.kinds import SERVICE
from serving.kube.objects import is_observed, key_of, labels_of
from serving.plan.frozen import is_frozen, mark_source
from serving.plan.model_status import model_status
from serving.plan.plan import Event, Plan
from serving.plan.rendered import Rendered
from serving.plan.routing import WAITING_FOR_BACKENDS, keep_routes
from serving.plan.status import INGRESS_READY, StatusBuilder, ready_type
from serving.render.deployment import keep_template
from serving.render.errors import SpecError
from serving.render.exposure import CLUSTER_LOCAL
from serving.render.hosts import additional_hosts, local_host, path_prefix
from serving.render.workload import Workload
from serving.view import View

_ROUTE_TYPES = {
    "predictor": "PredictorRouteReady",
    "transformer": "TransformerRouteReady",
    "explainer": "ExplainerRoutesReady",  # Spelt so on the wire.
}
_ISTIO_MISSING = "VirtualServiceReady"


def plan_knative_mode(rendered: Rendered, view: View, plan: Plan, status: StatusBuilder, assume_ready: bool) -> None:
    service = status.service
    if status.mode == DeploymentMode.MODEL_MESH:
        _carry_over_predictor(status)
    for type_, workload in rendered.workloads.items():
        if is_stopped(workload.annotations):
            status.add_stopped(type_)
        else:
            _plan_component(type_, workload, rendered.owner, view, plan, status)
    if service.is_stopped:
        return

    ingress = view.config.ingress
    serving = assume_ready or all(status.is_true(ready_type(type_)) for type_ in service.components)
    private = labels_of(rendered.owner).get(KNATIVE_VISIBILITY) == CLUSTER_LOCAL
    verdict = WAITING_FOR_BACKENDS
    if rendered.failure is None:
        if not ingress.disable_istio_virtual_host:
            alias = {"type": "ExternalName", "externalName": ingress.local_gateway_service, "sessionAffinity": "None"}
            plan.children.append(SERVICE.manifest({"name": service.name, "namespace": service.namespace}, spec=alias))
        if serving:
            verdict = _plan_route(rendered.owner, private, view, plan, status)
    if not verdict.is_true:
        keep_routes(rendered.owner, view, plan, private=private)
    status.conditions.append(verdict)


def _plan_component(
    type_: ComponentType, workload: Workload, owner: ServingObject, view: View, plan: Plan, status: StatusBuilder
) -> None:
    service, stored = status.service, status.stored_component(type_)
    tag_latest = workload.annotations.get("serving.kserve.io/enable-tag-routing") == "true"
    traffic = knative_traffic(service.components[type_].canary_traffic_percent, stored, tag_latest=tag_latest)
    child = KNATIVE.component(workload, view, traffic)
    live = view.child(KNATIVE_SERVICE, owner, workload.name)
    if live and is_frozen(service, live):
        keep_template(child, live)
    mark_source(service, child)
    plan.children.append(child)

    entry = status.components[type_] = knative_component_status(live, stored)
    created = entry.get("latestCreatedRevision")
    pods = view.pods(service.namespace, created) if created else ()
    diagnosis = diagnose_pods(filter(is_live, pods))
    ready, routes, configuration = (
        knative_condition(live, source) for source in ("Ready", "RoutesReady", "ConfigurationsReady")
    )
    if diagnosis and diagnosis.fatal and not ready.is_true:
        # Knative says only that the revision is not ready, and only after its progress deadline.
        ready = Condition("Ready", "False", diagnosis.reason, diagnosis.message)
    status.conditions += [
        ready.as_type(ready_type(type_)),
        routes.as_type(_ROUTE_TYPES[type_]),
        configuration.as_type(f"{type_.capitalize()}ConfigurationReady"),
        derive_ready([routes], "RoutesReady"),
        derive_ready([configuration], "LatestDeploymentReady"),
    ]
    if type_ == "predictor":
        # Until Knative has seen the latest change, all that it reports is about the revision before.
        is_current = live is not None and is_observed(live) and created == entry.get("latestReadyRevision")
        status.fields["modelStatus"] = model_status(
            status.stored.get("modelStatus"),
            pods,
            done=ready.is_true and is_current,
            diagnosis=diagnosis,
            blocker=ready if ready.status == "False" else None,
        )


def _carry_over_predictor(status: StatusBuilder) -> None:
    """In ModelMesh mode the predictor's status is another controller's."""
    waiting = Condition(
        "PredictorReady", "Unknown", "WaitingForModelMesh", "ModelMesh's controller runs the predictor."
    )
    status.conditions.append(status.stored_condition(waiting.type) or waiting)
    status.components["predictor"] = status.stored_component("predictor")
    status.carry_over("modelStatus")


def _plan_route(owner: ServingObject, private: bool, view: View, plan: Plan, status: StatusBuilder) -> Condition:
    service, ingress, domain = status.service, view.config.ingress, view.cluster_info.cluster_domain
    namespace, name = key_of(owner)
    entry_type: ComponentType = "transformer" if service.spec.transformer else "predictor"
    entry_name, entry = service.component_name(entry_type), status.components.setdefault(entry_type, {})
    inside = local_host(name, namespace, domain)

    # Only Knative knows its domain for the entry. Until it says, a preview takes Knative's default form.
    entry_url = urlsplit(entry.get("url") or f"http://{entry_name}.{namespace}.{ingress.ingress_domain}")
    host = entry_url.netloc.replace(entry_name, entry_name.removesuffix(f"-{entry_type}"), 1)
    private = private or host == inside
    entry["url"] = entry_url._replace(scheme=ingress.url_scheme).geturl()
    try:
        path = None if private else path_prefix(owner, view.config)
    except SpecError as error:
        return Condition(INGRESS_READY, "False", error.reason, str(error))

    url, address = f"{ingress.url_scheme}://{inside if private else host}", f"http://{inside}"
    if ingress.disable_istio_virtual_host:
        url, address = entry["url"], f"http://{local_host(entry_name, namespace, domain)}"
    elif view.serves(VIRTUAL_SERVICE):
        explainer = service.component_name("explainer") if service.spec.explainer else None
        domains = KNATIVE.domains(view) if ingress.additional_ingress_domains and not private else []
        hosts = [] if private else [host, *additional_hosts(host, domains, view.config)]
        plan.children.append(KNATIVE.route(owner, entry_name, explainer, hosts, view))
    else:
        _note_missing_istio(plan, status)
    status.set_urls(url if path is None else f"{ingress.url_scheme}://{ingress.ingress_domain}{path}", address)
    return Condition(INGRESS_READY, "True")


def _note_missing_istio(plan: Plan, status: StatusBuilder) -> None:
    """Knative runs on other networking layers too, where the components' own URLs work. So this blocks nothing."""
    missing = missing_api(_ISTIO_MISSING, VIRTUAL_SERVICE, "Unless ingress.disableIstioVirtualHost is set, status.url")
    status.conditions.append(missing)
    if status.stored_condition(_ISTIO_MISSING) is None:
        plan.events.append(Event("Warning", "VirtualServiceCRDNotFound", missing.message))

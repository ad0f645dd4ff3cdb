"""Every kind that Salver defines, one record each."""

from collections.abc import Mapping
from typing import Any

from graph.api import INFERENCE_GRAPH, InferenceGraph
from graph.plan import ROUTER_READY, plan_graph
from graph.validation import validate_graph
from serving.api.base import GROUP
from serving.api.inference_service import FINALIZER, INFERENCE_SERVICE, InferenceService
from serving.api.labels import GRAPH_LABEL, SERVICE_LABEL
from serving.api.runtime import CLUSTER_SERVING_RUNTIME, SERVING_RUNTIME, ServingRuntime
from serving.api.storage_container import CLUSTER_STORAGE_CONTAINER, ClusterStorageContainer
from serving.api.validation.runtime import ranked_formats, validate_runtime
from serving.api.validation.service import validate_service
from serving.api.validation.storage import validate_storage_container
from serving.kube.children import Ownership
from serving.kube.objects import AnyKind, AnyObject
from serving.plan.registry import CHILD_KINDS
from serving.plan.resource_kind import ParentKind, ResourceKind
from serving.plan.service import plan_service
from serving.plan.status import ready_type_of
from serving.trained_model.api import TRAINED_MODEL, TrainedModel
from serving.trained_model.validation import validate_trained_model
from webhooks.annotations import check_own_annotations

_RECORDS: tuple[ResourceKind[Any], ...] = (
    ParentKind(
        kind=INFERENCE_SERVICE,
        type=InferenceService,
        validate=lambda sent: validate_service(sent.new, sent.config, sent.old, [check_own_annotations]),
        plan=plan_service,
        children=CHILD_KINDS,
        label=SERVICE_LABEL,
        ready_type=ready_type_of,
        event_source="v1beta1Controllers",  # People filter Events by KServe's names.
        finalizer=FINALIZER,
    ),
    ResourceKind(
        kind=TRAINED_MODEL, type=TrainedModel, validate=lambda sent: validate_trained_model(sent.new, sent.old)
    ),
    ParentKind(
        kind=INFERENCE_GRAPH,
        type=InferenceGraph,
        validate=lambda sent: validate_graph(sent.new, sent.old),
        plan=plan_graph,
        children=CHILD_KINDS,
        label=GRAPH_LABEL,
        ready_type=lambda _: ROUTER_READY,
        event_source="InferenceGraphController",
    ),
    *(
        ResourceKind(
            kind=kind,
            type=ServingRuntime,
            validate=lambda sent: validate_runtime(sent.new, sent.peers, sent.config, sent.old),
            needs_peers=lambda runtime: bool(ranked_formats(runtime)),
        )
        for kind in (SERVING_RUNTIME, CLUSTER_SERVING_RUNTIME)
    ),
    ResourceKind(
        kind=CLUSTER_STORAGE_CONTAINER,
        type=ClusterStorageContainer,
        validate=lambda sent: validate_storage_container(sent.new),
    ),
)

RESOURCES: Mapping[AnyKind, ResourceKind[Any]] = {record.kind: record for record in _RECORDS}
PARENTS: Mapping[AnyKind, ParentKind[Any]] = {each.kind: each for each in _RECORDS if isinstance(each, ParentKind)}

OWNERSHIP = Ownership(
    group=GROUP,
    labels=tuple(parent.label for parent in PARENTS.values()),
    # KServe's image runs `/manager`. Other builds name the binary after the project.
    is_predecessor=lambda field_manager: field_manager == "manager" or "kserve" in field_manager,
)


def parent_kind_of(obj: AnyObject) -> ParentKind[Any]:
    return next(parent for kind, parent in PARENTS.items() if kind.describes(obj))

"""What `validate` finds beyond admission, by looking at the objects together and at what they become."""

from collections.abc import Iterator

from graph.api import INFERENCE_GRAPH, InferenceGraph
from salver.preview import annotations
from salver.preview.findings import Finding
from salver.preview.fit import check_model_memory, check_pod_resources, check_storage_container, overflowing_models
from salver.preview.offline import Admitted, OfflineCluster
from salver.preview.references import check_parent, check_rendering, check_steps
from serving.api.inference_service import INFERENCE_SERVICE, InferenceService
from serving.api.problems import Problem, first_problems
from serving.api.runtime import CLUSTER_SERVING_RUNTIME, SERVING_RUNTIME, ServingRuntime
from serving.api.storage_container import CLUSTER_STORAGE_CONTAINER, ClusterStorageContainer
from serving.api.validation.uris import check_uri
from serving.kube.objects import key_of
from serving.plan.rendered import render_workloads
from serving.trained_model.api import TRAINED_MODEL, TrainedModel
from serving.view import View


def check_together(cluster: OfflineCluster) -> Iterator[Finding]:
    """A field that admission has found fault with gets no second finding."""
    view, overflowing = cluster.view(), overflowing_models(cluster)
    reported = {(each.position, each.problem.path) for each in cluster.findings if each.problem.unworkable}
    for admitted in cluster.admitted:
        problems = list(_problems(admitted, cluster, view))
        if admitted.kind == TRAINED_MODEL and (overflow := overflowing.get(key_of(admitted.object))):
            problems.append(overflow)
        findings = (Finding.of(admitted.document, problem) for problem in first_problems(problems))
        yield from (each for each in findings if (each.position, each.problem.path) not in reported)


def _problems(admitted: Admitted, cluster: OfflineCluster, view: View) -> Iterator[Problem]:
    kind, obj, config = admitted.kind, admitted.object, cluster.config
    if kind == INFERENCE_SERVICE:
        service = InferenceService.parse(obj)
        rendered = render_workloads(obj, service, service.mode(config.deploy.default_deployment_mode), view)
        yield from check_rendering(service, rendered.failure, view)
        yield from check_pod_resources(service, rendered)
        yield from annotations.check_service(service, rendered, config)
    elif kind == INFERENCE_GRAPH:
        yield from check_steps(admitted, cluster)
        yield from annotations.check_graph(InferenceGraph.parse(obj), config)
    elif kind == TRAINED_MODEL:
        model = TrainedModel.parse(obj)
        yield from check_parent(admitted, cluster)
        if model.spec:
            yield from check_uri(model.spec.model.storage_uri, "spec.model.storageUri")
        yield from check_model_memory(model)
        yield from annotations.check_model(model, cluster.parent_of(obj))
    elif kind in (SERVING_RUNTIME, CLUSTER_SERVING_RUNTIME):
        yield from annotations.check_runtime(ServingRuntime.parse(obj))
    elif kind == CLUSTER_STORAGE_CONTAINER:
        yield from check_storage_container(ClusterStorageContainer.parse(obj), config)

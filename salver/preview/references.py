"""What objects need of each other. These are warnings, since a cluster may have what the files lack."""

from collections.abc import Iterator

from graph.api import INFERENCE_GRAPH, InferenceGraph
from graph.validation import missing_services
from salver.preview.findings import Finding
from salver.preview.offline import Admitted, OfflineCluster
from serving.api.inference_service import INFERENCE_SERVICE, InferenceService
from serving.api.problems import MAX_PROBLEMS, Problem, nearest
from serving.api.runtime import CLUSTER_SERVING_RUNTIME, SERVING_RUNTIME, ServingRuntime
from serving.kube.objects import AnyKind, key_of
from serving.plan.rendered import render_workloads
from serving.trained_model.api import TRAINED_MODEL, TrainedModel
from serving.view import View


def check_references(cluster: OfflineCluster) -> Iterator[Finding]:
    view = cluster.view()
    for admitted in cluster.admitted:
        if admitted.kind == INFERENCE_SERVICE:
            problems = list(_check_service(admitted, view))
        elif admitted.kind == INFERENCE_GRAPH:
            known = _names(INFERENCE_SERVICE, admitted, cluster) | _names(TRAINED_MODEL, admitted, cluster)
            problems = missing_services(InferenceGraph.parse(admitted.object), known)
        elif admitted.kind == TRAINED_MODEL:
            problems = list(_check_parent(admitted, cluster))
        else:
            continue
        yield from (Finding.of(admitted.document, problem.as_warning()) for problem in problems[:MAX_PROBLEMS])


def _names(kind: AnyKind, beside: Admitted, cluster: OfflineCluster) -> set[str]:
    """One that was refused counts: it has a finding of its own."""
    namespace = key_of(beside.object).namespace
    refused = {key.name for each, key in cluster.refused if each == kind and key.namespace == namespace}
    return refused.union(cluster.named(kind, namespace))


def _check_parent(admitted: Admitted, cluster: OfflineCluster) -> Iterator[Problem]:
    model = TrainedModel.parse(admitted.object)
    name = model.spec.inference_service if model.spec else ""
    if parent := cluster.named(INFERENCE_SERVICE, model.namespace).get(name):
        if not InferenceService.parse(parent).spec.predictor.is_multi_model:
            yield Problem(
                "spec.inferenceService", f"{name} serves a model of its own", "remove that service's storageUri"
            )
    elif name not in (known := _names(INFERENCE_SERVICE, admitted, cluster)):
        fix = f"did you mean {match}?" if (match := nearest(name, known)) else "without one, the model is deleted"
        yield Problem("spec.inferenceService", f"there is no InferenceService {name}", fix)


def _check_service(admitted: Admitted, view: View) -> Iterator[Problem]:
    """Whatever would keep the controller from making its pods: no runtime, a bad URI, a bad placeholder."""
    service = InferenceService.parse(admitted.object)
    mode = service.mode(view.config.deploy.default_deployment_mode)
    failure = render_workloads(admitted.object, service, mode, view).failure
    if failure is None or failure.error.reason == "WaitingForPredictor":
        return
    path, predictor, fix = f"spec.{failure.component}", service.spec.predictor, ""
    if failure.canary:
        path = f"spec.canary[{service.spec.canary.index(failure.canary)}].predictor"
        predictor = failure.canary.predictor
    if "Runtime" in failure.error.reason and (model := predictor.model):
        stored = (*view.in_namespace(SERVING_RUNTIME, service.namespace), *view.in_namespace(CLUSTER_SERVING_RUNTIME))
        runtimes = list(map(ServingRuntime.parse, stored))
        if model.runtime is None:
            path, word = f"{path}.model.modelFormat", model.model_format.name
            match = nearest(word, (each.name for runtime in runtimes for each in runtime.spec.supported_model_formats))
        else:
            path, word = f"{path}.model.runtime", model.runtime
            match = nearest(word, (runtime.name for runtime in runtimes))
        fix = f"did you mean {match}?" if match not in (None, word) else "if the cluster has one, give it with --with"
    yield Problem(path, str(failure.error).removeprefix("model.runtime: ").rstrip("."), fix)

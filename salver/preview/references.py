"""What objects need of each other. An absent one gets a warning, since a cluster may have what the files lack."""

from collections.abc import Iterator

from graph.api import InferenceGraph
from graph.validation import missing_services
from salver.preview.offline import Admitted, OfflineCluster
from serving.api.inference_service import INFERENCE_SERVICE, InferenceService
from serving.api.problems import Problem, nearest, unworkable
from serving.api.runtime import CLUSTER_SERVING_RUNTIME, SERVING_RUNTIME, ServingRuntime
from serving.kube.objects import AnyKind, key_of
from serving.plan.rendered import Failure
from serving.trained_model.api import TRAINED_MODEL, TrainedModel
from serving.view import View


def check_steps(admitted: Admitted, cluster: OfflineCluster) -> list[Problem]:
    known = _names(INFERENCE_SERVICE, admitted, cluster) | _names(TRAINED_MODEL, admitted, cluster)
    return missing_services(InferenceGraph.parse(admitted.object), known)


def _names(kind: AnyKind, beside: Admitted, cluster: OfflineCluster) -> set[str]:
    """One that was refused counts: it has a finding of its own."""
    namespace = key_of(beside.object).namespace
    refused = {key.name for each, key in cluster.refused if each == kind and key.namespace == namespace}
    return refused.union(cluster.named(kind, namespace))


def check_parent(admitted: Admitted, cluster: OfflineCluster) -> Iterator[Problem]:
    model = TrainedModel.parse(admitted.object)
    name = model.spec.inference_service if model.spec else ""
    if parent := cluster.named(INFERENCE_SERVICE, model.namespace).get(name):
        if not InferenceService.parse(parent).spec.predictor.is_multi_model:
            cause = f"{name} serves a model of its own"
            yield unworkable("spec.inferenceService", cause, "remove that service's storageUri")
    elif name not in (known := _names(INFERENCE_SERVICE, admitted, cluster)):
        fix = f"did you mean {match}?" if (match := nearest(name, known)) else "without one, the model is deleted"
        yield Problem("spec.inferenceService", f"there is no InferenceService {name}", fix, warning=True)


def check_rendering(service: InferenceService, failure: Failure | None, view: View) -> Iterator[Problem]:
    """Whatever would keep the controller from making its pods: no runtime, a bad URI, a bad placeholder."""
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
    yield Problem(path, str(failure.error).removeprefix("model.runtime: ").rstrip("."), fix, warning=True)

"""The six kinds that Salver defines, each with its type."""

from graph.api import INFERENCE_GRAPH, InferenceGraph
from serving.api.base import Resource
from serving.api.inference_service import INFERENCE_SERVICE, InferenceService
from serving.api.runtime import CLUSTER_SERVING_RUNTIME, SERVING_RUNTIME, ServingRuntime
from serving.api.storage_container import CLUSTER_STORAGE_CONTAINER, ClusterStorageContainer
from serving.kube.objects import Kind
from serving.trained_model.api import TRAINED_MODEL, TrainedModel

RESOURCES: dict[Kind, type[Resource]] = {
    INFERENCE_SERVICE: InferenceService,
    TRAINED_MODEL: TrainedModel,
    INFERENCE_GRAPH: InferenceGraph,
    SERVING_RUNTIME: ServingRuntime,
    CLUSTER_SERVING_RUNTIME: ServingRuntime,
    CLUSTER_STORAGE_CONTAINER: ClusterStorageContainer,
}

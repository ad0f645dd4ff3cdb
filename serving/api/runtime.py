"""The ServingRuntime and ClusterServingRuntime resources, which share one spec."""

from typing import Annotated

from pydantic import Field

from serving.api.base import AGE, Column, Container, Core, Int32, Resource, Schema, Struct, serving_kind
from serving.kube.objects import Kind, Manifest

SERVING_RUNTIME: Kind[Manifest] = serving_kind("v1alpha1", "ServingRuntime")
CLUSTER_SERVING_RUNTIME: Kind[Manifest] = serving_kind("v1alpha1", "ClusterServingRuntime", namespaced=False)

FALLBACK_ANNOTATION = "salver.dev/fallback"
_SERVER_TYPE_ANNOTATION = "serving.kserve.io/server-type"
_SERVER_TYPES = ("mlserver", "torchserve", "tritonserver", "tensorflow-serving", "huggingfaceserver", "vllmserver")
_SERVER_TYPE_BY_NAME = {f"kserve-{server_type}": server_type for server_type in _SERVER_TYPES}


class SupportedFormat(Struct):
    """A model format that the runtime serves."""

    name: str
    """The format, such as `sklearn`."""
    version: str | None = None
    """The format's version, such as `1`."""
    auto_select: bool = False
    """Whether the runtime may be chosen for a model that names none."""
    priority: Annotated[Int32, Schema(minimum=1)] | None = None
    """Of several runtimes that may be chosen, the one with the highest priority is."""


class RuntimePod(Struct):
    containers: tuple[Container, ...]
    """The pod's containers. Strings may hold Go templates over the service's metadata, such as `{{.Name}}`."""
    volumes: tuple[Annotated[Manifest, Core("V1Volume")], ...] = ()
    """The pod's volumes."""
    node_selector: dict[str, str] = Field(default_factory=dict)
    """Labels that the pod's node must have."""
    affinity: Annotated[Manifest, Core("V1Affinity")] | None = None
    """The pod's scheduling constraints."""
    tolerations: tuple[Annotated[Manifest, Core("V1Toleration")], ...] = ()
    """The taints that the pod tolerates."""
    image_pull_secrets: tuple[Annotated[Manifest, Core("V1LocalObjectReference")], ...] = ()
    """Secrets for pulling the pod's images."""
    host_ipc: bool = Field(False, alias="hostIPC")
    """Whether the pod shares its node's IPC namespace."""
    scheduler_name: str = ""
    """The scheduler that places the pod."""
    labels: dict[str, str] = Field(default_factory=dict)
    """Labels for the pod."""
    annotations: dict[str, str] = Field(default_factory=dict)
    """Annotations for the pod."""

    @property
    def pod_spec(self) -> Manifest:
        """The PodSpec fields that are set, but for `containers`."""
        # An empty affinity is not the default, so it is kept: it is part of the pod template that KServe makes.
        pod_fields = RuntimePod.model_fields.keys() - {"containers", "labels", "annotations"}
        return self.model_dump(mode="json", by_alias=True, include=pod_fields, exclude_defaults=True)


class RuntimeWorkerSpec(RuntimePod):
    """The worker pods of a runtime that spreads one model over several nodes. The container is `worker-container`."""

    pipeline_parallel_size: int | None = None
    """The number of stages into which the model's layers are split, unless the service says. Defaults to 1."""
    tensor_parallel_size: int | None = None
    """The number of GPUs that share each layer, unless the service says. Defaults to 1."""


class StorageHelper(Struct):
    """ModelMesh's model puller."""

    disabled: bool = False
    """Whether the server fetches models itself."""


class BuiltInAdapter(Struct):
    """The adapter between ModelMesh and the server."""

    server_type: str = ""
    """The kind of server, such as `triton`."""
    runtime_management_port: int = 0
    """The port of the server's management API."""
    mem_buffer_bytes: int = 0
    """The memory that the server needs apart from its models."""
    model_loading_timeout_millis: int = 0
    """How long a model may take to load."""
    env: tuple[Annotated[Manifest, Core("V1EnvVar")], ...] = ()
    """The adapter's environment."""


class ServingRuntimeSpec(RuntimePod):
    """Which models the runtime serves, and the pod that does it. The server's container is `kserve-container`."""

    supported_model_formats: tuple[SupportedFormat, ...] = ()
    """The model formats that it serves."""
    protocol_versions: tuple[str, ...] = ()
    """The inference protocols that it speaks: `v1`, `v2`, `grpc-v1`, `grpc-v2`. Without a list, all."""
    disabled: bool = False
    """Whether the runtime is out of use."""
    multi_model: bool = False
    """Whether the runtime is meant for ModelMesh. Such a runtime is never chosen automatically."""
    worker_spec: RuntimeWorkerSpec | None = None
    grpc_endpoint: str = ""
    """For ModelMesh: the endpoint for managing models."""
    grpc_data_endpoint: str = ""
    """For ModelMesh: the endpoint for gRPC inference."""
    http_data_endpoint: str = ""
    """For ModelMesh: the endpoint for HTTP inference."""
    replicas: int | None = None
    """For ModelMesh: the number of pods."""
    storage_helper: StorageHelper | None = None
    built_in_adapter: BuiltInAdapter | None = None


class ServingRuntime(Resource):
    """A model server, as a pod template for the InferenceServices whose model format it supports."""

    columns = (
        Column("Disabled", ".spec.disabled", "boolean"),
        Column("ModelType", ".spec.supportedModelFormats[*].name"),
        Column("Containers", ".spec.containers[*].name"),
        AGE,
    )

    spec: ServingRuntimeSpec = Field(default_factory=lambda: ServingRuntimeSpec(containers=()))

    @property
    def is_cluster_scoped(self) -> bool:
        return self.kind == CLUSTER_SERVING_RUNTIME.name

    @property
    def server_type(self) -> str:
        """Which well-known server this is, such as `mlserver`. Empty for any other."""
        return self.annotations.get(_SERVER_TYPE_ANNOTATION) or _SERVER_TYPE_BY_NAME.get(self.name, "")

    @property
    def is_fallback(self) -> bool:
        """Whether it takes the models that no other runtime does. With `autoSelect` it could win a tie for others."""
        return self.annotations.get(FALLBACK_ANNOTATION) == "true"

    def priority_for(self, format_name: str) -> int | None:
        """That of the first entry with the name, whatever its version."""
        return next((entry.priority for entry in self.spec.supported_model_formats if entry.name == format_name), None)

    def speaks(self, protocol: str) -> bool:
        return not self.spec.protocol_versions or protocol in self.spec.protocol_versions

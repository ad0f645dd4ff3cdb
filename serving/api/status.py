"""The types of `status`. The controllers write it as plain JSON, and its schema in the CRDs is made from these."""

from typing import Annotated, Literal, Required, TypedDict

from serving.api.base import Int32, Int64, Schema
from serving.kube.objects import Manifest, Object, StoredCondition

ModelState = Literal["", "Pending", "Standby", "Loading", "Loaded", "FailedToLoad"]
TransitionStatus = Literal["", "UpToDate", "InProgress", "BlockedByFailedLoad", "InvalidSpec"]
FailureReason = Literal[
    "ModelLoadFailed",
    "RuntimeUnhealthy",
    "RuntimeDisabled",
    "NoSupportingRuntime",
    "RuntimeNotRecognized",
    "InvalidPredictorSpec",
]


class Address(TypedDict, total=False):
    """Where clients inside the cluster send requests."""

    url: str
    """The URL."""
    name: str
    """A name for this address."""
    CACerts: str
    """The PEM certificates to trust when calling it."""
    audience: str
    """The OIDC audience of tokens for it."""


class Status(TypedDict, total=False):
    """What the status of every resource has."""

    observedGeneration: Int64
    """The `metadata.generation` that this status describes."""
    conditions: list[StoredCondition]
    """The aspects of the resource's state. `Ready` sums them up."""
    annotations: dict[str, str]
    """Further state that the controller keeps."""


class TrafficTarget(TypedDict, total=False):
    """One revision's share of the traffic."""

    tag: str
    """A name for this target: `prev` for the revision being replaced."""
    revisionName: str
    """The revision."""
    configurationName: str
    """The Knative Configuration whose newest revision is meant."""
    latestRevision: bool
    """Whether this is the newest ready revision."""
    percent: Int64
    """Its share of requests."""
    url: str
    """A URL that reaches this target alone."""


class ComponentStatus(TypedDict, total=False):
    """Where a component answers, and which of its revisions serve."""

    url: str
    """The component's own URL."""
    restUrl: str
    """Its REST endpoint, as ModelMesh reports it."""
    grpcUrl: str
    """Its gRPC endpoint, as ModelMesh reports it."""
    address: Address
    latestCreatedRevision: str
    """The newest revision."""
    latestReadyRevision: str
    """The newest revision that became ready."""
    latestRolledoutRevision: str
    """The last revision that had all the traffic."""
    previousRolledoutRevision: str
    """The revision that had all the traffic before that one."""
    traffic: list[TrafficTarget]
    """How requests are split between revisions."""


class ModelStates(TypedDict, total=False):
    """The state of the model that serves, and of the one in the spec."""

    activeModelState: Required[Annotated[ModelState, Schema(default="Pending")]]
    """The state of the model that serves."""
    targetModelState: Annotated[ModelState, Schema(default="")]
    """The state of the model in the spec."""


class ModelCopies(TypedDict, total=False):
    """How many replicas hold the model."""

    failedCopies: Required[Annotated[int, Schema(default=0)]]
    """Replicas that failed to load it."""
    totalCopies: int
    """Replicas that are running and ready."""


class FailureInfo(TypedDict, total=False):
    """Why the model in the spec does not serve."""

    reason: FailureReason
    """The kind of failure."""
    message: str
    """The cause, such as the last words of the container that failed."""
    exitCode: Int32
    """The exit code of that container."""
    location: str
    """The pod in which it failed."""
    modelRevisionName: str
    """The revision of the model that failed."""
    time: Annotated[str, Schema(format="date-time")]
    """When it failed."""


class ModelStatus(TypedDict, total=False):
    """How far the model has come in loading."""

    transitionStatus: Required[Annotated[TransitionStatus, Schema(default="UpToDate")]]
    """Whether the model that serves is the one in the spec, and if not, why."""
    states: ModelStates
    copies: ModelCopies
    lastFailureInfo: FailureInfo


class CanaryStatus(TypedDict, total=False):
    """The state of one entry of `spec.canary`."""

    name: Required[str]
    """The canary's predictor name."""
    ready: Required[bool]
    """Whether it has an available replica."""
    trafficPercent: Required[Int32]
    """Its share of requests."""
    modelStatus: ModelStatus


class InferenceServiceStatus(Status, total=False):
    """What the controller last saw. When the service is not Ready, the `Ready` condition says why."""

    url: str
    """Where clients outside the cluster send requests."""
    address: Address
    deploymentMode: str
    """`Standard`, `Knative` or `ModelMesh`. It cannot change once it is set."""
    servingRuntimeName: str
    """The ServingRuntime that was chosen."""
    clusterServingRuntimeName: str
    """The ClusterServingRuntime that was chosen."""
    components: dict[str, ComponentStatus]
    """The state of `predictor`, `transformer` and `explainer`."""
    modelStatus: ModelStatus
    canaryStatuses: list[CanaryStatus]
    """The state of each canary, in the order of the spec."""


class ServingObject(Object, total=False):
    """A service, a graph or a model as it is stored. The status of the other two has some of a service's fields."""

    spec: Manifest
    status: InferenceServiceStatus

"""The InferenceService resource."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from configmap.modes import DeploymentMode, parse_mode
from serving.api.base import (
    AGE,
    READY,
    UNPARSED,
    URL,
    Column,
    Int32,
    Resource,
    Schema,
    Struct,
    WithContainer,
    serving_kind,
)
from serving.api.component import Component, ComponentType, Storage
from serving.api.predictor import Predictor
from serving.api.status import InferenceServiceStatus, ServingObject
from serving.kube.objects import Kind

INFERENCE_SERVICE: Kind[ServingObject] = serving_kind("v1beta1", "InferenceService")

FINALIZER = "inferenceservice.finalizers"
MODE_ANNOTATION = "serving.kserve.io/deploymentMode"
AUTOSCALER_CLASS_ANNOTATION = "serving.kserve.io/autoscalerClass"
STOP_ANNOTATION = "serving.kserve.io/stop"
MODEL_FORMAT_ANNOTATION = "modelFormat"

_TRAFFIC = ".status.components.predictor.traffic"


class Transformer(Component):
    """A server in front of the predictor that prepares requests and responses. Its first container is the server."""


class ArtExplainer(WithContainer):
    """An explainer built on the Adversarial Robustness Toolbox. Container fields here apply to its container."""

    type: str = ""
    """The attack to run, such as `SquareAttack`."""
    storage_uri: str = ""
    """Where the explainer's own files are."""
    runtime_version: str | None = None
    """The tag of the explainer's image."""
    config: dict[str, str] = Field(default_factory=dict)
    """Further flags for the explainer, without their dashes."""
    storage: Storage | None = None


class Explainer(Component):
    """A server that answers `:explain` requests. Give either `art` or `containers`."""

    art: ArtExplainer | None = None

    @property
    def storage_uri(self) -> str | None:
        return (self.art.storage_uri or None) if self.art else super().storage_uri


class Canary(Struct):
    """A further predictor that takes a share of the traffic."""

    predictor: Predictor
    """A name, and what differs from the stable predictor."""
    traffic_percent: Annotated[Int32, Schema(minimum=0, maximum=100)]
    """The share of requests that it gets."""


class InferenceServiceSpec(Struct):
    """The components that make up the service."""

    predictor: Predictor
    transformer: Transformer | None = None
    explainer: Explainer | None = None
    canary: tuple[Canary, ...] = ()
    """Further predictors that run beside the stable one, in Standard mode."""


class InferenceService(Resource):
    """A model behind a URL: a predictor, with a transformer and an explainer if it needs them."""

    short_names = ("isvc",)
    columns = (
        URL,
        READY,
        Column("Prev", f"{_TRAFFIC}[?(@.tag=='prev')].percent", "integer"),
        Column("Latest", f"{_TRAFFIC}[?(@.latestRevision==true)].percent", "integer"),
        Column("PrevRolledoutRevision", f"{_TRAFFIC}[?(@.tag=='prev')].revisionName"),
        Column("LatestReadyRevision", f"{_TRAFFIC}[?(@.latestRevision==true)].revisionName"),
        AGE,
    )

    # KServe's CRD admits an object without a spec. It parses, and fails validation for its empty predictor.
    spec: InferenceServiceSpec = Field(default_factory=lambda: InferenceServiceSpec(predictor=Predictor()))
    status: Annotated[InferenceServiceStatus, UNPARSED] = Field(default_factory=InferenceServiceStatus)

    @property
    def components(self) -> dict[ComponentType, Component]:
        """The components in the spec, in the order predictor, transformer, explainer."""
        components: dict[ComponentType, Component] = {"predictor": self.spec.predictor}
        if self.spec.transformer:
            components["transformer"] = self.spec.transformer
        if self.spec.explainer:
            components["explainer"] = self.spec.explainer
        return components

    @property
    def parts(self) -> dict[str, Component]:
        """The components and the canaries' predictors, by their paths."""
        canaries = {f"spec.canary[{index}].predictor": each.predictor for index, each in enumerate(self.spec.canary)}
        return {f"spec.{type_}": component for type_, component in self.components.items()} | canaries

    @property
    def entry(self) -> ComponentType:
        """The component that takes the service's requests."""
        return "transformer" if self.spec.transformer else "predictor"

    def component_name(self, type_: ComponentType) -> str:
        """The name of the component's Deployment, Service and autoscaler."""
        return self.predictor_name(self.spec.predictor) if type_ == "predictor" else f"{self.name}-{type_}"

    def predictor_name(self, predictor: Predictor) -> str:
        """The name of the objects of the stable predictor or of a canary."""
        return f"{self.name}-{predictor.name}-predictor" if predictor.name else f"{self.name}-predictor"

    @property
    def recorded_mode(self) -> DeploymentMode | None:
        """The mode in the status. Once there is one, it is binding."""
        return parse_mode(self.status.get("deploymentMode"))

    def mode(self, default: DeploymentMode) -> DeploymentMode:
        """The mode in the status, else that of a recognised annotation, else the cluster's default."""
        return self.recorded_mode or parse_mode(self.annotations.get(MODE_ANNOTATION)) or default

    @property
    def is_stopped(self) -> bool:
        return is_stopped(self.annotations)


def is_stopped(annotations: Mapping[str, str]) -> bool:
    return annotations.get(STOP_ANNOTATION, "").lower() == "true"

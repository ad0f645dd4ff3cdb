"""TrainedModel: one of many models that share the pods of an InferenceService."""

from typing import Annotated

from pydantic import Field

from serving.api.base import AGE, READY, UNPARSED, URL, Column, Quantity, Resource, Struct, serving_kind
from serving.api.status import Address, ServingObject, Status
from serving.kube.objects import Kind

TRAINED_MODEL: Kind[ServingObject] = serving_kind("v1alpha1", "TrainedModel")

FINALIZER = "trainedmodel.finalizer"
PARENT_LABEL = "inferenceservice"
ALLOCATED_LABEL = "serving.kserve.io/trainedmodel-allocated"

_LOADED = ".status.conditions[?(@.type=='Loaded')]"


class ModelSource(Struct):
    """The model's files, and the memory that it takes when loaded."""

    storage_uri: str
    """Where the model is: `s3://`, `gs://`, `https://` or `http://`. Changing it replaces the model in place."""
    framework: str
    """The model's format, such as `sklearn`. It is a note for people: the server decides how to load the files."""
    memory: Quantity
    """What the model counts against the predictor's memory limit. It cannot be changed."""


class TrainedModelSpec(Struct):
    """Which model to serve, and where."""

    inference_service: str
    """The InferenceService in this namespace that serves the model. If there is none, the model is deleted."""
    model: ModelSource


class TrainedModelStatus(Status, total=False):
    """Whether the model was admitted and loaded, and where it answers."""

    url: str
    """Where clients outside the cluster send predictions."""
    address: Address


class TrainedModel(Resource):
    """A model that is loaded into the running pods of a multi-model InferenceService."""

    short_names = ("tm",)
    columns = (URL, READY, Column("Loaded", f"{_LOADED}.status"), AGE, Column("Detail", f"{_LOADED}.message"))

    spec: TrainedModelSpec | None = None
    status: Annotated[TrainedModelStatus, UNPARSED] = Field(default_factory=TrainedModelStatus)


def parent_name(model: ServingObject) -> str:
    """Empty for a model that was stored without a spec."""
    name: str = (model.get("spec") or {}).get("inferenceService", "")
    return name

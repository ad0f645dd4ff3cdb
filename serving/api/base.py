"""What every resource type is built from, and the markers from which its CRD is generated.

The types accept whatever KServe's CRDs accept, so that a stored object always parses. Rules beyond that belong to
validation. The docstring of a class or an attribute is its description in `kubectl explain`.
"""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema
from pydantic.alias_generators import to_camel

from serving.kube.objects import AnyKind, AnyObject, Key, Kind, Manifest

GROUP = "serving.kserve.io"


class Schema:
    """In `Annotated`: OpenAPI keywords for the CRD. The API server enforces them, so parsing does not."""

    def __init__(self, **keywords: Any) -> None:
        self.keywords = keywords


@dataclass(frozen=True, slots=True)
class Core:
    """In `Annotated`: the value stays plain JSON and has the schema of a Kubernetes type, or of one field of it.

    For example `Core("V1Container")` or `Core("V1PodSpec", "volumes")`.
    """

    type_name: str
    field: str | None = None


UNPARSED = GetPydanticSchema(lambda _, handler: handler(Manifest))
"""In `Annotated`, on a TypedDict: the value stays plain JSON, with whatever other controllers have put there."""


Int32 = Annotated[int, Schema(format="int32")]
Int64 = Annotated[int, Schema(format="int64")]
Quantity = Annotated[int | str, Core("Quantity")]
Container = Annotated[Manifest, Core("V1Container")]


@dataclass(frozen=True, slots=True)
class Column:
    """A column of `kubectl get`."""

    name: str
    json_path: str
    type: Literal["string", "integer", "boolean", "date"] = "string"


AGE = Column("Age", ".metadata.creationTimestamp", "date")
URL = Column("URL", ".status.url")
READY = Column("Ready", ".status.conditions[?(@.type=='Ready')].status")


class Struct(BaseModel):
    """A frozen part of a resource, with camelCase names on the wire."""

    model_config = ConfigDict(
        frozen=True, alias_generator=to_camel, populate_by_name=True, protected_namespaces=(), defer_build=True
    )

    inlines: ClassVar[str | None] = None
    """The Kubernetes type whose fields stand beside this type's own."""

    @classmethod
    def parse(cls, obj: AnyObject) -> Self:
        """Raises `ValidationError` only for what the CRD would refuse. Plain JSON stays shared with `obj`."""
        return cls.model_validate(obj)

    def to_json(self) -> Manifest:
        """The fields that were set, as they are on the wire."""
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude_none=True)


class WithPodSpec(Struct):
    model_config = ConfigDict(extra="allow")
    inlines = "V1PodSpec"

    @property
    def pod_spec(self) -> Manifest:
        """The inlined PodSpec fields, `containers` among them. Copy before changing."""
        return self.__pydantic_extra__ or {}

    @property
    def containers(self) -> list[Manifest]:
        return self.pod_spec.get("containers") or []


class WithContainer(Struct):
    model_config = ConfigDict(extra="allow")
    inlines = "V1Container"

    @property
    def container(self) -> Manifest:
        """The inlined Container fields, `name` among them. Copy before changing."""
        return self.__pydantic_extra__ or {}


class ObjectMeta(Struct):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    generation: int = 0
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)
    finalizers: tuple[str, ...] = ()


class Resource(Struct):
    """A whole object. A `status` field gives its CRD the status subresource."""

    short_names: ClassVar[tuple[str, ...]] = ()
    columns: ClassVar[tuple[Column, ...]] = ()

    api_version: str = ""
    kind: str = ""
    metadata: ObjectMeta = Field(default_factory=ObjectMeta)

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def key(self) -> Key:
        return Key(self.metadata.namespace, self.metadata.name)

    @property
    def labels(self) -> dict[str, str]:
        return self.metadata.labels

    @property
    def annotations(self) -> dict[str, str]:
        return self.metadata.annotations


def serving_kind(version: str, name: str, *, namespaced: bool = True) -> AnyKind:
    return Kind(f"{GROUP}/{version}", name, f"{name.lower()}s", namespaced)

"""The ClusterStorageContainer resource."""

import re
from functools import lru_cache
from typing import Annotated

from pydantic import Field

from serving.api.base import Container, Resource, Schema, Struct, serving_kind
from serving.kube.objects import Kind, Manifest

CLUSTER_STORAGE_CONTAINER: Kind[Manifest] = serving_kind("v1alpha1", "ClusterStorageContainer", namespaced=False)

_INIT_CONTAINER = "initContainer"


class UriFormat(Struct):
    """A family of storage URIs."""

    prefix: str = ""
    """The text with which they start. If it is set, `regex` is not used."""
    regex: str = ""
    """A regular expression that matches somewhere in them."""

    def matches(self, uri: str) -> bool:
        """An entry whose regex does not compile matches nothing, so that it cannot block unrelated models."""
        if self.prefix:
            return uri.startswith(self.prefix)
        pattern = _compile(self.regex) if self.regex else None
        return pattern is not None and pattern.search(uri) is not None

    @property
    def is_broken(self) -> bool:
        return not self.prefix and _compile(self.regex) is None


class StorageContainerSpec(Struct):
    """The downloader, and the URIs that it is for."""

    container: Container
    """Container fields to lay over those of the storage initializer."""
    supported_uri_formats: tuple[UriFormat, ...]
    """The URIs that it can download."""
    workload_type: Annotated[str, Schema(default=_INIT_CONTAINER)] = _INIT_CONTAINER
    """`initContainer` for model pods, or `localModelDownloadJob` for the local model cache."""
    supports_multi_model_download: Annotated[bool, Schema(default=False)] = False
    """Whether it takes several pairs of URI and path, as `storageUris` needs."""


class ClusterStorageContainer(Resource):
    """The init container that downloads models from certain storage URIs."""

    spec: StorageContainerSpec = Field(
        default_factory=lambda: StorageContainerSpec(container={}, supported_uri_formats=())
    )
    disabled: bool = False
    """Whether it is out of use."""

    def supports(self, uri: str) -> bool:
        return any(entry.matches(uri) for entry in self.spec.supported_uri_formats)

    def is_eligible(self, uri: str) -> bool:
        """Whether it may download `uri` for a model's pod."""
        return not self.disabled and self.spec.workload_type == _INIT_CONTAINER and self.supports(uri)


@lru_cache(maxsize=256)
def _compile(regex: str) -> re.Pattern[str] | None:
    try:
        return re.compile(regex)
    except (re.error, RecursionError, OverflowError):
        return None

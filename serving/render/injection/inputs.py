"""Everything that pod mutation reads, as one value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from configmap.config import Config
from serving.api.status import ServingObject
from serving.api.storage_container import CLUSTER_STORAGE_CONTAINER
from serving.kube.objects import AnyKind, Key, Manifest, Reference, key_of, secret_entries
from serving.render.errors import SpecError
from serving.view import View

INTERNAL = "internal.serving.kserve.io/"
"""The prefix of the annotations through which the controller tells the webhook what a pod needs."""


class InjectionError(SpecError):
    """The pod cannot be given what it asks for until someone changes the service or what it refers to."""

    def __init__(self, message: str) -> None:
        super().__init__("InvalidPodSpec", message)


@dataclass(frozen=True)
class Inputs:
    config: Config
    namespace: str
    read: Callable[[Sequence[Reference]], Sequence[Manifest | None]]
    """Gives Secrets and ServiceAccounts, which are never listed or cached. It may raise NotFetched."""
    manager_namespace: str = "kserve"
    storage_containers: Sequence[Manifest] = ()
    service: ServingObject | None = None
    """The InferenceService that the pod belongs to, if it is known."""

    @classmethod
    def of(cls, owner: ServingObject, view: View) -> Self:
        """For the pods of a resource that is being planned."""
        containers, home = view.in_namespace(CLUSTER_STORAGE_CONTAINER), view.cluster_info.manager_namespace
        return cls(view.config, key_of(owner).namespace, view.read, home, containers, owner)

    def component(self, name: str) -> Manifest:
        """The spec of one of the service's components. Empty if it is not known."""
        spec = self.service.get("spec", {}).get(name) if self.service else None
        return spec if isinstance(spec, dict) else {}

    def get(self, kind: AnyKind, name: str) -> Manifest | None:
        return self.get_all(kind, [name])[name]

    def get_all(self, kind: AnyKind, names: Sequence[str]) -> dict[str, Manifest | None]:
        return dict(zip(names, self.read([(kind, Key(self.namespace, name)) for name in names]), strict=True))


def secret_data(secret: Manifest) -> dict[str, str]:
    """A Secret's values as text. `stringData` counts, since a Secret from a file has not met the API server."""
    try:
        data = {key: value.decode(errors="replace") for key, value in secret_entries(secret).items()}
    except ValueError as error:
        raise InjectionError(f"Secret {secret['metadata']['name']} has a value that is not base64") from error
    return data | (secret.get("stringData") or {})

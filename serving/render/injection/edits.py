"""Small changes to a pod spec, in place. Each is safe to repeat, which is what makes mutation idempotent."""

from collections.abc import Mapping

from serving.api.containers import SERVER_CONTAINER, TRANSFORMER_CONTAINER, WORKER_CONTAINER, container_named
from serving.kube.objects import Manifest
from serving.render.injection.inputs import InjectionError


def items(parent: Manifest, field: str) -> list[Manifest]:
    """A list to read. It may be missing or null."""
    return parent.get(field) or []


def append(parent: Manifest, field: str, *added: Manifest) -> None:
    if added:
        parent[field] = [*items(parent, field), *added]


def add_named(parent: Manifest, field: str, item: Manifest) -> None:
    """Append `item` unless the list has one of its name."""
    if all(present.get("name") != item["name"] for present in items(parent, field)):
        append(parent, field, item)


def section(parent: Manifest, field: str) -> Manifest:
    """An object to write to, made if need be."""
    child: Manifest = parent.get(field) or {}
    parent[field] = child
    return child


def model_readers(spec: Manifest) -> list[Manifest]:
    """The containers that get the model: the server, then the transformer beside it, if any."""
    containers = items(spec, "containers")
    main = container_named(containers, SERVER_CONTAINER) or container_named(containers, WORKER_CONTAINER)
    if main is None:
        raise InjectionError(f"no container is there to receive the model; name the server's {SERVER_CONTAINER}")
    transformer = container_named(containers, TRANSFORMER_CONTAINER)
    return [main, transformer] if transformer else [main]


def mount(
    spec: Manifest, container: Manifest, volume: Manifest, path: str, *, read_only: bool = False, sub_path: str = ""
) -> None:
    """Mount `volume`. One of that name that the user has declared or mounted stays as it is."""
    add_named(spec, "volumes", volume)
    options = ({"readOnly": True} if read_only else {}) | ({"subPath": sub_path} if sub_path else {})
    add_named(container, "volumeMounts", {"name": volume["name"], "mountPath": path, **options})


def empty_dir(name: str) -> Manifest:
    return {"name": name, "emptyDir": {}}


def literal(name: str, value: str) -> Manifest:
    return {"name": name, "value": value} if value else {"name": name}


def secret_ref(name: str, secret: str, key: str) -> Manifest:
    return {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}


def set_env(container: Manifest, values: Mapping[str, object]) -> None:
    """Give each variable a literal value, where it stands or else at the end."""
    for name, value in values.items():
        env = container["env"] = items(container, "env")
        index = next((index for index, variable in enumerate(env) if variable.get("name") == name), len(env))
        env[index : index + 1] = [literal(name, str(value))]

"""Finding fields at any depth of a user's object, whatever its kind."""

from collections.abc import Iterator

from serving.kube.objects import AnyObject, Manifest

_FREE_FORM = {"annotations", "labels", "nodeSelector", "matchLabels", "parameters"}


def mappings_in(obj: AnyObject) -> Iterator[tuple[str, Manifest]]:
    """Each mapping under `spec` whose keys are field names, with its path."""
    return _walk("spec", obj.get("spec"))


def _walk(path: str, value: object) -> Iterator[tuple[str, Manifest]]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _walk(f"{path}[{index}]", item)
    elif isinstance(value, dict):
        yield path, value
        for name in [name for name in value if name not in _FREE_FORM]:
            yield from _walk(f"{path}.{name}", value[name])

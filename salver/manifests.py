"""The manifests that ship with Salver, from the wheel or from a checkout. Every call returns fresh objects."""

import json
from functools import cache
from pathlib import Path

from serving.kube.objects import Manifest
from serving.text import decode_text
from serving.yaml.tree import parse_values

_PACKAGE = Path(__file__).resolve().parent


def root() -> Path:
    """The `manifests` folder, which a wheel carries inside this package."""
    packaged = _PACKAGE / "_manifests"
    return packaged if packaged.is_dir() else _PACKAGE.parent / "manifests"


def load(path: str) -> list[Manifest]:
    """The objects in one file below `root()`, or in each file of one folder."""
    target = root() / path
    files = sorted(set(target.glob("*.yaml")) - {target / "kustomization.yaml"}) if target.is_dir() else [target]
    return [obj for file in files for obj in json.loads(_as_json(file))]


def crds() -> list[Manifest]:
    return load("crds")


def config_map() -> Manifest:
    """The `inferenceservice-config` of a fresh install."""
    return load("base/inferenceservice-config.yaml")[0]


def webhooks() -> list[Manifest]:
    """The webhook configurations, addressed to the manager's Service and with no `caBundle`."""
    return load("base/webhooks.yaml")


def runtimes() -> list[Manifest]:
    """The stock ClusterServingRuntimes and the default ClusterStorageContainer."""
    return load("runtimes")


@cache
def _as_json(file: Path) -> str:
    """Going through JSON also gives each alias in a file an object of its own."""
    return json.dumps(parse_values(str(file), decode_text(file.read_bytes())))

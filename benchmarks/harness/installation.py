"""What a cluster must hold before a manager can work in it: Salver's own objects, or KServe's."""

import gzip
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness.failure import Failure
from salver import manifests
from serving.kube.objects import Manifest

_SUFFIXES = (".yaml", ".json.gz")
# The rest of a checkout's config folder has patches and cut-down CRDs under the same names.
_IN_A_CHECKOUT = (
    "config/crd/full",
    "config/crd/full/clusterstoragecontainer",
    "config/webhook",
    "config/configmap",
    "config/runtimes",
    "config/storagecontainers",
)


@dataclass(frozen=True)
class Installation:
    crds: list[Manifest]
    config_map: Manifest
    webhooks: list[Manifest]
    runtimes: list[Manifest]


def salvers_own() -> Installation:
    return Installation(manifests.crds(), manifests.config_map(), manifests.webhooks(), manifests.runtimes())


def read_stock(paths: Sequence[Path]) -> Installation:
    """Each path is a KServe checkout, a file of manifests, or a folder of such files.

    Only objects that Salver also ships are taken, and runtimes. A release has others, for controllers that do not run.
    """
    found = {_identity(obj): obj for path in paths for file in _files(path) for obj in _objects(file)}
    own = salvers_own()

    def counterparts(objects: Iterable[Manifest]) -> list[Manifest]:
        identities = list(map(_identity, objects))
        if missing := [" ".join(identity) for identity in identities if identity not in found]:
            raise Failure(f"--stock lacks {', '.join(missing)}")
        return [found[identity] for identity in identities]

    crds, [config_map], webhooks = map(counterparts, (own.crds, [own.config_map], own.webhooks))
    runtimes = [obj for (kind, _), obj in found.items() if kind in ("ClusterServingRuntime", "ClusterStorageContainer")]
    if not any(obj["kind"] == "ClusterServingRuntime" for obj in runtimes):
        raise Failure("--stock has no ClusterServingRuntime. A release keeps them in kserve-cluster-resources.yaml.")
    return Installation(crds, _for_deployments(config_map), webhooks, runtimes)


def _for_deployments(config_map: Manifest) -> Manifest:
    """KServe defaults to Knative. `_example` is a long comment, which would slow each of KServe's many reads."""
    data = {key: text for key, text in config_map["data"].items() if key != "_example"}
    data["deploy"] = json.dumps(json.loads(data.get("deploy", "{}")) | {"defaultDeploymentMode": "Standard"})
    return config_map | {"data": data}


def _files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    folders = [path / each for each in _IN_A_CHECKOUT] if (path / _IN_A_CHECKOUT[0]).is_dir() else [path]
    return [file for folder in folders for file in sorted(folder.glob("*")) if file.name.endswith(_SUFFIXES)]


def _objects(file: Path) -> list[Manifest]:
    try:
        if file.name.endswith(".json.gz"):
            documents = json.loads(gzip.decompress(file.read_bytes()))
        else:
            documents = manifests.load(str(file.resolve()))
    except Exception as error:
        raise Failure(f"cannot read {file}: {error}") from error
    return [each for each in documents if isinstance(each, dict) and "kind" in each and "metadata" in each]


def _identity(obj: Manifest) -> tuple[str, str]:
    return obj["kind"], obj["metadata"].get("name", "")

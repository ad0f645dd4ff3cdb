"""Volumes that hold models: their names, and claims."""

import hashlib
import re

from configmap.fields import DNS_LABEL
from serving.kube.objects import Manifest
from serving.render.injection.edits import model_readers, mount
from serving.render.injection.inputs import InjectionError

PVC_SCHEME = "pvc://"
DOWNLOAD_VOLUME = "kserve-provision-location"


class VolumeNames:
    """Names one pod's volumes after their mount paths: `mnt-models` for `/mnt/models`.

    Where that is not a valid name, or another path has taken it, a hash of the path sets it apart.
    """

    def __init__(self) -> None:
        self._paths: dict[str, str] = {}

    def for_path(self, path: str) -> str:
        path = path.strip("/")
        name = path.replace("/", "-")
        if re.fullmatch(DNS_LABEL, name) and self._paths.setdefault(name, path) == path:
            return name
        stem = re.sub(r"[^a-z0-9]+", "-", name.lower())[:54].strip("-") or "model"
        return f"{stem}-{hashlib.sha256(path.encode(errors='replace')).hexdigest()[:8]}"


def mount_claim(spec: Manifest, uri: str, volume_name: str, path: str, *, read_only: bool) -> None:
    claim, _, sub_path = uri.removeprefix(PVC_SCHEME).partition("/")
    if not claim:
        raise InjectionError(f"{uri} names no claim; write pvc://<claim>/<path>")
    for container in model_readers(spec):
        volume = {"name": volume_name, "persistentVolumeClaim": {"claimName": claim}}
        mount(spec, container, volume, path, read_only=read_only, sub_path=sub_path.lstrip("/"))

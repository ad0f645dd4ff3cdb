"""A pod's volumes, as folders."""

import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from salver.local.node.errors import CannotStart
from salver.local.node.sources import Lookup, contents_of, field_value
from salver.local.node.variables import expand
from serving.kube.kinds import CONFIG_MAP, SECRET
from serving.kube.objects import Key, Kind, Manifest, key_of
from serving.kube.shapes import Pod

CLAIM: Kind[Manifest] = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
PERSISTENT_VOLUME: Kind[Manifest] = Kind("v1", "PersistentVolume", "persistentvolumes", namespaced=False)

_PROJECTED = {"configMap", "secret", "downwardAPI", "projected"}
_DATA = "..data"


class Volumes:
    def __init__(self, folder: Path, lookup: Lookup) -> None:
        self._folder = folder
        self._lookup = lookup
        self._paths: dict[str, Path] = {}
        self._written: dict[str, dict[str, tuple[bytes, int]]] = {}

    def refresh(self, pod: Pod) -> str:
        """Create the volumes, or bring their files up to date. Returns what failed, which holds no other back."""
        failures = []
        for volume in pod["spec"].get("volumes", ()):
            try:
                self._paths[volume["name"]] = self._set_up(volume, pod)
            except (CannotStart, OSError) as error:
                failures.append(f'MountVolume.SetUp failed for volume "{volume["name"]}": {error}')
        return "; ".join(failures)

    def mounts(self, container: Manifest, variables: Mapping[str, str]) -> dict[str, Path]:
        """For each mount path, the folder or file that stands for it."""
        mounts = {}
        for mount in container.get("volumeMounts", ()):
            below = mount.get("subPath") or expand(mount.get("subPathExpr", ""), variables)
            path = self._paths[mount["name"]] / below
            if not path.exists():
                path.mkdir(parents=True)
            mounts["/" + mount["mountPath"].strip("/")] = path
        return mounts

    def _set_up(self, volume: Manifest, pod: Pod) -> Path:
        (source,) = volume.keys() - {"name"}
        if source == "hostPath":
            return _host_path(volume[source])
        if source == "persistentVolumeClaim":
            return self._claimed(Key(key_of(pod).namespace, volume[source]["claimName"]))
        if source != "emptyDir" and source not in _PROJECTED:
            raise CannotStart(f"the local cluster has no {source} volumes")
        folder = self._folder / str(volume["name"])
        folder.mkdir(parents=True, exist_ok=True)
        if source in _PROJECTED and (files := self._files(volume, source, pod)) != self._written.get(volume["name"]):
            _swap(folder, files)
            self._written[volume["name"]] = files
        return folder

    def _claimed(self, key: Key) -> Path:
        name = (self._lookup(CLAIM, key) or {}).get("spec", {}).get("volumeName", "")
        spec = (self._lookup(PERSISTENT_VOLUME, Key("", name)) or {}).get("spec", {})
        if not (on_disk := spec.get("hostPath") or spec.get("local")):
            raise CannotStart(f'claim "{key.name}" must be bound to a hostPath or local PersistentVolume')
        return _host_path(on_disk)

    def _files(self, volume: Manifest, source: str, pod: Pod) -> dict[str, tuple[bytes, int]]:
        """Contents and mode, by path."""
        default_mode = volume[source].get("defaultMode", 0o644)
        files = {}
        for projection in volume[source].get("sources") or [] if source == "projected" else [volume]:
            for item in projection.get("downwardAPI", {}).get("items", ()):
                files[item["path"]] = (field_value(item, pod).encode(), item.get("mode", default_mode))
            for kind, field in ((CONFIG_MAP, "configMap"), (SECRET, "secret")):
                if not (reference := projection.get(field)):
                    continue
                contents = contents_of(kind, reference, key_of(pod).namespace, self._lookup)
                for item in reference.get("items") or [{"key": key, "path": key} for key in contents]:
                    if item["key"] in contents:
                        files[item["path"]] = (contents[item["key"]], item.get("mode", default_mode))
                    elif not reference.get("optional"):
                        raise CannotStart(f"{kind.name.lower()} references non-existent key: {item['key']}")
        return files


def _host_path(source: Manifest) -> Path:
    path = Path(source["path"])
    if source.get("type") == "DirectoryOrCreate":
        path.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        raise CannotStart(f"{path} does not exist")
    return path


def _swap(folder: Path, files: Mapping[str, tuple[bytes, int]]) -> None:
    """Change all files at once, as a kubelet does: each is a link through `..data`, and only that link moves."""
    version = Path(tempfile.mkdtemp(prefix="..", dir=folder))
    for name, (contents, mode) in files.items():
        (version / name).parent.mkdir(parents=True, exist_ok=True)
        (version / name).write_bytes(contents)
        (version / name).chmod(mode | 0o400)
    (folder / f"{_DATA}_tmp").symlink_to(version.name)
    (folder / f"{_DATA}_tmp").replace(folder / _DATA)

    visible = {entry.name for entry in version.iterdir()}
    for name in visible:
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(Path(_DATA, name))
    for entry in folder.iterdir():
        if entry.is_symlink() and entry.name not in {_DATA, *visible}:
            entry.unlink()
        elif entry.name.startswith("..") and entry.name not in (_DATA, version.name):
            shutil.rmtree(entry)

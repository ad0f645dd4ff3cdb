"""What a container started with, beyond its spec: code on disk, ConfigMaps and Secrets.

The node keeps this in the pod's folder, and `salver up` compares it with how things are now. It never reaches the API,
where a Secret's digest would be there for every viewer to guess at.
"""

import contextlib
import glob
import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from salver.local.home import write_atomically
from salver.local.node.code_files import Code
from salver.local.node.errors import CannotPull
from salver.local.node.images import image_of
from salver.local.node.sources import Lookup, contents_of
from serving.kube.kinds import CONFIG_MAP, SECRET
from serving.kube.objects import AnyKind, Manifest, key_of
from serving.kube.shapes import Pod

_FOLDER = "inputs"
_MIXED = "mixed"


class Inputs(NamedTuple):
    code: Code
    digests: dict[str, str]
    """By a file's path, or by a source's title."""


class Source(NamedTuple):
    """A ConfigMap or Secret, or some of its keys."""

    kind: AnyKind
    name: str
    keys: tuple[str, ...] = ()


def sources_of(container: Manifest, pod: Pod) -> Iterator[Source]:
    mounted = {mount["name"] for mount in container.get("volumeMounts", ())}
    with contextlib.suppress(CannotPull):
        if image_of(container).follows_its_files:
            mounted = set()
    volumes = [volume for volume in pod["spec"].get("volumes", ()) if volume["name"] in mounted]
    holders = [
        *container.get("envFrom", ()),
        *(variable.get("valueFrom") or {} for variable in container.get("env", ())),
        *volumes,
        *(source for volume in volumes for source in volume.get("projected", {}).get("sources") or ()),
    ]
    for holder in holders:
        for kind, word in ((CONFIG_MAP, "configMap"), (SECRET, "secret")):
            if found := holder.get(word) or holder.get(f"{word}Ref") or holder.get(f"{word}KeyRef"):
                keys = [found["key"]] if "key" in found else [item["key"] for item in found.get("items") or ()]
                yield Source(kind, found.get("name") or found.get("secretName", ""), tuple(keys))


def source_digests(container: Manifest, pod: Pod, lookup: Lookup) -> dict[str, str]:
    """Of only the entries that the container gets."""
    used: dict[str, dict[str, bytes]] = {}
    for kind, name, keys in sources_of(container, pod):
        contents = contents_of(kind, {"name": name, "optional": True}, key_of(pod).namespace, lookup)
        used.setdefault(f"{kind.name} {name}", {}).update(
            (key, contents[key]) for key in keys or contents if key in contents
        )
    return {title: hashlib.sha256(repr(sorted(each.items())).encode()).hexdigest() for title, each in used.items()}


def differences(before: Mapping[str, str], now: Mapping[str, str]) -> dict[str, str]:
    """Each name whose digest is another now, with that digest. It is empty for what has gone."""
    return {name: now.get(name, "") for name in sorted({*before, *now}) if before.get(name) != now.get(name)}


def record_inputs(pod_folder: Path, container: str, inputs: Inputs) -> None:
    """What differs between a container's runs matches nothing afterwards, as its status then mixes the versions."""
    if earlier := recorded_inputs(pod_folder).get(container):
        mixed = dict.fromkeys(differences(earlier.digests, inputs.digests), _MIXED)
        inputs = inputs._replace(digests=inputs.digests | mixed)
    (pod_folder / _FOLDER).mkdir(exist_ok=True)
    write_atomically(pod_folder / _FOLDER / container, json.dumps(inputs).encode())


def recorded_inputs(pod_folder: Path) -> dict[str, Inputs]:
    """By the name of each container that has started."""
    found = {}
    for name in glob.iglob("*", root_dir=pod_folder / _FOLDER):  # noqa: PTH207 - Path's raises if the pod goes meanwhile
        with contextlib.suppress(FileNotFoundError):
            (folders, files, pods), digests = json.loads((pod_folder / _FOLDER / name).read_bytes())
            found[name] = Inputs(Code(tuple(folders), tuple(files), pods), digests)
    return found

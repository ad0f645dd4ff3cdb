"""Rules for where a component's files come from."""

import re
from collections.abc import Iterator

from serving.api.component import Component, Storage
from serving.api.predictor import Server
from serving.api.problems import Problem
from serving.api.storage_container import ClusterStorageContainer
from serving.api.validation.amounts import check_resources
from serving.api.validation.uris import check_uri

STORAGE_SPEC_TYPES = ("s3", "hdfs", "webhdfs")
_KEY_ADDRESS = re.compile(r"kbs://(/[a-zA-Z0-9_.-]+){3}")
_NOT_DECRYPTED = {"oci": "the container runtime decrypts images", "pvc": "no storage initializer runs for a volume"}


def check_storage_uris(component: Component, path: str) -> Iterator[Problem]:
    if not component.storage_uris:
        return
    path = f"{path}.storageUris"
    if component.storage_uri is not None:
        yield Problem(path, "cannot be used beside a single storage URI", "make that URI an entry of this list")
    claimed, roots = set(), set()
    for index, entry in enumerate(component.storage_uris):
        yield from check_uri(entry.uri, f"{path}[{index}].uri")
        mount_path = entry.mount_path
        if mount_path == "/" or not mount_path.startswith("/") or ".." in mount_path:
            fix = "use an absolute path below the root, without .., such as /mnt/models"
            yield Problem(f"{path}[{index}].mountPath", f'files cannot be put at "{mount_path}"', fix)
        elif not entry.uri.startswith("pvc://"):
            roots.add("/" + mount_path.strip("/").partition("/")[0])
        elif mount_path in claimed:
            yield Problem(f"{path}[{index}].mountPath", f"another volume is at {mount_path}", "give each its own path")
        else:
            claimed.add(mount_path)
    if len(roots) > 1:
        cause = f"downloads share one volume, but these go to {' and '.join(sorted(roots))}"
        yield Problem(path, cause, "put their mount paths under one directory, such as /mnt/models")


def check_storage_spec(storage: Storage | None, storage_uri: str | None, path: str) -> Iterator[Problem]:
    if storage is None:
        return
    fix = f"use one of {', '.join(STORAGE_SPEC_TYPES)}"
    if storage_uri is not None:
        if not storage_uri.startswith(tuple(f"{scheme}://" for scheme in STORAGE_SPEC_TYPES)):
            yield Problem(
                f"{path}.storageUri", "has a scheme that storage cannot describe", f"{fix}, or remove storage"
            )
    elif (type_ := (storage.parameters or {}).get("type")) not in (None, *STORAGE_SPEC_TYPES):
        yield Problem(f"{path}.storage.parameters.type", f'"{type_}" is not a kind of store', fix)


def check_confidential(block: Server, path: str) -> Iterator[Problem]:
    if not (block.confidential and block.confidential.enabled):
        return
    path = f"{path}.confidential"
    if not block.storage_uri:
        yield Problem(path, "there is no model to decrypt", "add storageUri, or set enabled to false")
    elif reason := _NOT_DECRYPTED.get(block.storage_uri.partition("://")[0]):
        yield Problem(path, f"does nothing here, since {reason}", "remove it", warning=True)
    if (address := block.confidential.resource_id) and not _KEY_ADDRESS.fullmatch(address):
        yield Problem(
            f"{path}.resourceId", f'"{address}" is not a key\'s address', "write kbs:///<repository>/<type>/<tag>"
        )


def validate_storage_container(container: ClusterStorageContainer) -> list[Problem]:
    broken = [
        Problem(f"spec.supportedUriFormats[{index}].regex", "does not compile, so it matches nothing", warning=True)
        for index, entry in enumerate(container.spec.supported_uri_formats)
        if entry.is_broken
    ]
    return [*broken, *check_resources(container.spec.container, "spec.container")]

"""Puts the CRDs straight into a new cluster's etcd, as the API server would have left them.

Through the API, the largest is decoded, validated and stored again for each of its conditions, which was the longest
step of a start. The API server reads what is here as it reads any CRD after a restart, and checks resources against it.
"""

import asyncio
import json
import logging
import uuid
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import Iterable
from datetime import UTC, datetime

from salver.local.control_plane import ControlPlane
from serving.kube.objects import Manifest, format_time

log = logging.getLogger(__name__)

_PREFIX = "/registry/apiextensions.k8s.io/customresourcedefinitions/"


async def seed_crds(plane: ControlPlane, crds: Iterable[Manifest]) -> None:
    """Only for an etcd that has none. One that cannot be put there is left to be installed through the API."""
    await asyncio.gather(*(_put(plane, _PREFIX + crd["metadata"]["name"], _established(crd)) for crd in crds))


def _established(crd: Manifest) -> Manifest:
    now, spec = format_time(datetime.now(UTC)), crd["spec"]
    kind = spec["names"]["kind"]
    conditions = [
        {"type": "NamesAccepted", "reason": "NoConflicts", "message": "no conflicts found"},
        {"type": "Established", "reason": "InitialNamesAccepted", "message": "the initial names have been accepted"},
    ]
    return crd | {
        "metadata": crd["metadata"] | {"uid": str(uuid.uuid4()), "generation": 1, "creationTimestamp": now},
        "status": {
            "acceptedNames": {"singular": kind.lower(), "listKind": f"{kind}List"} | spec["names"],
            "conditions": [each | {"status": "True", "lastTransitionTime": now} for each in conditions],
            "storedVersions": [version["name"] for version in spec["versions"] if version["storage"]],
        },
    }


async def _put(plane: ControlPlane, key: str, obj: Manifest) -> None:
    try:
        etcdctl = await asyncio.create_subprocess_exec(
            *plane.etcdctl(), "put", key, env={}, stdin=PIPE, stdout=DEVNULL, stderr=PIPE
        )
    except OSError as error:
        log.warning("Cannot seed %s: %s", key, error)
        return
    _, complaint = await etcdctl.communicate(json.dumps(obj, separators=(",", ":")).encode())
    if etcdctl.returncode:
        log.warning("Cannot seed %s: %s", key, complaint.decode(errors="replace").strip())

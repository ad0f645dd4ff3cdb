"""`salver rollout undo`: the request on the stable Deployment, and the old ReplicaSet that it points to.

Kubernetes copies a Deployment's annotations to its ReplicaSets, so each bears its revision's hash, and a service at
rest needs no record of Salver's. The manager makes the change: a field that the command wrote would be the command's,
and would outlast the next promotion.
"""

import copy
import re
from dataclasses import dataclass

from serving.integrations.base import Unit
from serving.kube.client import path_of
from serving.kube.kinds import REPLICA_SET
from serving.kube.objects import Manifest, is_controlled_by
from serving.kube.record import Record
from serving.kube.shapes import Deployment
from serving.render.deployment import template_hash
from serving.render.injection.agent import template_ports
from serving.render.workload import Workload
from serving.view import ApiRead, View


class Undo(Record, frozen=True):
    annotation = "salver.dev/undo"
    revision: str
    """The hash of the template to leave."""
    replica_set: str

    def clear(self, stable: Unit) -> None:
        """It is carried out or out of date. As with a verdict, an apply can only take the annotation over."""
        stable.deployment["metadata"]["annotations"][self.annotation] = ""


@dataclass(frozen=True)
class EarlierRevision:
    digest: str
    template: Manifest
    ports: list[Manifest]


def earlier_revision(undo: Undo, stable: Deployment, workload: Workload, view: View) -> EarlierRevision | None:
    """None unless that ReplicaSet is the stable Deployment's own, and has another revision."""
    if not re.fullmatch(r"[a-z0-9][-.a-z0-9]*", undo.replica_set):
        return None
    found = view.ask(ApiRead(path_of(REPLICA_SET, workload.namespace, undo.replica_set), ()))
    if not found or not is_controlled_by(found, stable) or (digest := template_hash(found)) in (None, undo.revision):
        return None
    template = copy.deepcopy(found["spec"]["template"])
    template["metadata"]["labels"].pop("pod-template-hash", None)
    ports = template_ports(workload, template)
    return EarlierRevision(digest or "", template, ports)

"""The restarts that `salver up` makes for edited code, ConfigMaps and Secrets, which no resource shows."""

from collections.abc import Sequence
from dataclasses import replace

from salver.files.documents import Document
from salver.kinds import PARENTS
from salver.local.home import Home
from salver.local.restarts import pending_restarts
from salver.preview.changes import Change
from salver.preview.proposal import Effect
from serving.kube.client import Client
from serving.kube.kinds import DEPLOYMENT
from serving.kube.objects import Key, labels_of


async def add_local_restarts(
    effects: list[Effect], client: Client, documents: Sequence[Document], namespace: str
) -> None:
    for restart in await pending_restarts(client, Home.current(), [each.object for each in documents], namespace):
        if (deployment := await client.get(DEPLOYMENT, restart.deployment)) is None:
            continue
        # A user's own Deployment, such as a payload sink, stands for itself.
        owner, labels = Effect(DEPLOYMENT, restart.deployment), labels_of(deployment)
        for kind, parent in PARENTS.items():
            if name := labels.get(parent.label):
                owner = Effect(kind, Key(restart.deployment.namespace, name))
        effect = next((each for each in effects if (each.kind, each.key) == (owner.kind, owner.key)), owner)
        if effect is owner:
            effects.append(effect)
        _add(effect.children.changes, Change(dict(deployment), dict(deployment), against_live=True), restart.causes)


def _add(changes: list[Change], unchanged: Change, edited: Sequence[str]) -> None:
    same = (each for each in changes if DEPLOYMENT.describes(each.object) and each.key == unchanged.key)
    if (change := next(same, unchanged)) is unchanged:
        changes.append(change)
    if change.action == "update":
        changes[changes.index(change)] = replace(change, restarts=True, edited=tuple(edited))

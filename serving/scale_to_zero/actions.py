"""What to do next with a Deployment that may sleep."""

from enum import Enum, auto

from serving.kube.objects import is_observed
from serving.kube.shapes import Deployment


class Action(Enum):
    NONE = auto()
    MARK_ASLEEP = auto()
    SCALE_DOWN = auto()
    WAKE = auto()


def next_action(deployment: Deployment, asleep_at: int | None, *, needed: bool, idle: bool) -> Action:
    """`needed`: something wants a pod now. `idle`: it has been running undisturbed for the whole idle timeout."""
    replicas, generation = deployment["spec"].get("replicas", 1), deployment["metadata"]["generation"]
    if asleep_at is None:
        if replicas == 0:
            return Action.WAKE
        return Action.MARK_ASLEEP if idle and not needed else Action.NONE
    if replicas:
        # In a later generation, somebody has scaled it up or changed it since it was marked.
        return Action.WAKE if needed or generation != asleep_at else Action.SCALE_DOWN
    # A changed Deployment is woken too: it is not Ready until a pod has shown that the change works.
    if not needed and generation == asleep_at + 1:
        return Action.NONE
    # The old pods look ready until they are deleted, and an activator must not be let loose on them.
    emptied = is_observed(deployment) and not deployment["status"].get("replicas")
    return Action.WAKE if emptied else Action.NONE

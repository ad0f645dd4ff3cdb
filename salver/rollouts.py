"""A rollout as its operator sees it, and the two verdicts that an operator can give."""

from dataclasses import dataclass
from typing import Literal

from salver.errors import UserError
from serving.api.conditions import Condition
from serving.api.inference_service import InferenceService
from serving.api.status import ServingObject, TrafficTarget
from serving.kube.client import Client
from serving.kube.kinds import DEPLOYMENT
from serving.kube.objects import Key, condition_of
from serving.plan.revisions import CREATED, GOOD
from serving.plan.rollout import MULTI_NODE, ROLLED_OUT
from serving.plan.traffic import TRAFFIC_SPLIT
from serving.plan.verdicts import ABORTED, PROMOTED, listed
from serving.render.deployment import template_hash

FIELD_MANAGER = "salver-rollout"
"""For a client that gives verdicts. Under the manager's own name, its next apply would remove them."""

Phase = Literal["Complete", "InProgress", "Aborted"]


@dataclass(frozen=True)
class Share:
    component: str
    revision: str
    role: str
    percent: int


@dataclass(frozen=True)
class RolloutState:
    phase: Phase
    message: str
    traffic: list[Share]


def rollout_state(obj: ServingObject) -> RolloutState:
    service = InferenceService.parse(obj)
    traffic = [
        Share(component, target.get("revisionName", ""), _role(target), target.get("percent", 0))
        for component, entry in (service.status.get("components") or {}).items()
        for target in entry.get("traffic") or ()
    ]
    if service.status.get("observedGeneration") != service.metadata.generation:
        return RolloutState("InProgress", "The manager has not seen the latest change yet.", traffic)

    rolled_out, split, ready = (
        Condition.from_json(stored) if (stored := condition_of(obj, type_)) else None
        for type_ in (ROLLED_OUT, TRAFFIC_SPLIT, "Ready")
    )
    aside = f" {split.message}" if split and not split.is_true else ""
    if rolled_out and not rolled_out.is_true and rolled_out.reason != MULTI_NODE:
        phase: Phase = "Aborted" if rolled_out.status == "False" else "InProgress"
        return RolloutState(phase, rolled_out.message + aside, traffic)
    if ready and not ready.is_true:
        return RolloutState("InProgress", ready.message, traffic)
    if service.spec.canary:
        return RolloutState("InProgress", split.message if split else "spec.canary runs canaries.", traffic)
    if _unpromoted(service) or any(share.role == "stable" and share.percent for share in traffic):
        return RolloutState("InProgress", "A new revision does not have all the traffic yet.", traffic)
    return RolloutState("Complete", "The latest revision has all the traffic.", traffic)


async def promote(client: Client, obj: ServingObject) -> list[str]:
    """Give the revisions that the spec asks for all the traffic, once they are Ready. Returns their names."""
    service = _standard(obj)
    revisions = _unpromoted(service)
    if not revisions and service.spec.canary:
        raise UserError(
            f"A canary in spec.canary is promoted in the manifest of {service.name}: "
            "give spec.predictor its name and model, and remove its entry."
        )
    return await _give_verdict(client, service, PROMOTED, revisions)


async def abort(client: Client, obj: ServingObject) -> list[str]:
    """Send all the traffic back to the stable revisions, until the canaries' pods change. Returns their names."""
    service = _standard(obj)
    revisions = _unpromoted(service)
    for canary in service.spec.canary:
        name = service.predictor_name(canary.predictor)
        if deployment := await client.get(DEPLOYMENT, Key(service.namespace, name)):
            revisions.append(_Revision(service.component_name("predictor"), name, template_hash(deployment) or ""))
    return await _give_verdict(client, service, ABORTED, revisions)


@dataclass(frozen=True)
class _Revision:
    stable: str
    """The Deployment that it would replace."""
    name: str
    digest: str


async def _give_verdict(
    client: Client, service: InferenceService, verdict: str, revisions: list[_Revision]
) -> list[str]:
    if not revisions:
        raise UserError(f"InferenceService {service.name} has no rollout under way.")
    for stable in {revision.stable for revision in revisions}:
        key = Key(service.namespace, stable)
        digests = {revision.digest for revision in revisions if revision.stable == stable}
        deployment = await client.get(DEPLOYMENT, key)
        if deployment is None or (verdict == ABORTED and template_hash(deployment) in digests):
            raise UserError(
                f"Deployment {stable} already has the new revision. To go back, apply the manifest of the old one."
            )
        # A verdict replaces the last of its kind, and lifts the opposite one from these revisions only.
        opposite = ABORTED if verdict == PROMOTED else PROMOTED
        remaining = sorted(listed(deployment, opposite) - digests)
        annotations = {verdict: ",".join(sorted(digests)), opposite: ",".join(remaining) or None}
        await client.patch(DEPLOYMENT, key, {"metadata": {"annotations": annotations}})
    return [revision.name for revision in revisions]


def _standard(obj: ServingObject) -> InferenceService:
    service = InferenceService.parse(obj)
    if service.status.get("observedGeneration") != service.metadata.generation:
        raise UserError(f"The manager has not seen the latest change to {service.name} yet. Try again in a moment.")
    if service.recorded_mode != "Standard":
        raise UserError(f"{service.name} runs on Knative: set canaryTrafficPercent to 100 to promote, or 0 to abort.")
    return service


def _unpromoted(service: InferenceService) -> list[_Revision]:
    revisions = []
    for type_ in service.components:
        entry = (service.status.get("components") or {}).get(type_) or {}
        created, good = entry.get(CREATED), entry.get(GOOD)
        if created and good and created != good:
            revisions.append(_Revision(service.component_name(type_), created, created.rpartition("-")[2]))
    return revisions


def _role(target: TrafficTarget) -> str:
    if target.get("tag") == "prev":
        return "stable"
    return "latest" if target.get("latestRevision") else "canary"

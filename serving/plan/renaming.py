"""A predictor that changes its name: the old one serves until the new one does, and nobody calls it any more."""

from collections.abc import Mapping

from serving.api.component import ComponentType
from serving.diagnosis.deployments import is_rolled_out
from serving.kube.kinds import DEPLOYMENT
from serving.kube.objects import key_of, labels_of
from serving.plan.revisions import Rollout
from serving.plan.standard import CANARY_LABEL, takes_requests
from serving.render.component_metadata import COMPONENT_LABEL
from serving.render.deployment import template_hash
from serving.view import View


def awaits_renamed(predictor: Rollout | None, view: View) -> bool:
    """Whether a transformer or an explainer must go on calling the predictor under its old name."""
    return predictor is not None and not takes_requests(predictor.stable) and bool(_former_names(predictor, view))


def still_called(rollouts: Mapping[ComponentType, Rollout], view: View) -> set[str]:
    """The predictor's old names, for as long as requests may go to them."""
    if (predictor := rollouts.get("predictor")) is None:
        return set()
    callers = (rollout for rollout in rollouts.values() if rollout is not predictor)
    moved = takes_requests(predictor.stable) and all(map(_runs_only_the_spec, callers))
    return set() if moved else _former_names(predictor, view)


def _runs_only_the_spec(caller: Rollout) -> bool:
    planned = template_hash(caller.stable.deployment)
    return not caller.pending and all(
        template_hash(live) == planned and is_rolled_out(live) for live in caller.stable.live
    )


def _former_names(predictor: Rollout, view: View) -> set[str]:
    current = {key_of(deployment).name for unit in predictor.units for deployment in unit.deployments}
    return {
        key_of(deployment).name
        for deployment in view.children(DEPLOYMENT, predictor.stable.owner)
        if labels_of(deployment).get(COMPONENT_LABEL) == "predictor" and CANARY_LABEL not in labels_of(deployment)
    } - current

"""The links that a service and a graph share, and that no single pod decides."""

from collections.abc import Iterator, Mapping

from salver.why.chain import Evidence, Link, State, broken, not_reached, ok, waiting
from salver.why.facts import Facts
from salver.why.pods import disk_link, missing_object, worst_pod_link
from serving.api.conditions import Condition
from serving.api.inference_service import STOP_ANNOTATION, is_stopped
from serving.kube.objects import annotations_of, condition_of, is_observed, is_terminating, key_of, labels_of
from serving.render.deployment import template_hash

_POD_LINKS = ("scheduling", "secrets", "image", "download", "load", "probes")
_CHECK_MANAGER = "If this lasts, check that the manager runs (`kubectl get pods -n kserve`) and watches this namespace."
_MISSING_CRD = "MissingCRD"
_WAITING_FOR_WORKLOAD = ("WaitingForComponents", "Blocked", "Stopped", "ingress not created", "Deployment NotReady")


def controller_link(facts: Facts) -> Link:
    if is_terminating(facts.resource):
        evidence = [Evidence("Finalizers", ", ".join(facts.resource["metadata"].get("finalizers") or ()))]
        return waiting("controller", "It is being deleted.", evidence, _CHECK_MANAGER)
    if is_stopped(annotations_of(facts.resource)):
        target = f"{facts.resource['kind'].lower()} {facts.name}"
        command = f"kubectl annotate -n {facts.namespace} {target} {STOP_ANNOTATION}-"
        return broken("controller", f"It is stopped by the annotation {STOP_ANNOTATION}.", fix=f"Run `{command}`.")
    if not facts.status.get("conditions"):
        return waiting("controller", "The manager has not reported on it.", fix=_CHECK_MANAGER)
    # KServe's manager reports a child's generation, so only Salver's can be held to the resource's own.
    if any(map(template_hash, facts.deployments or ())) and not is_observed(facts.resource):
        return waiting("controller", "The manager has not reported on the latest edit.", fix=_CHECK_MANAGER)
    mode = facts.status.get("deploymentMode")
    return ok("controller", f"Reconciled in {mode} mode." if mode else "Reconciled.")


def workload_links(facts: Facts, conditions: Mapping[str | None, str]) -> Iterator[Link]:
    """`conditions` has, for each value of the `component` label, the type of the condition that speaks for it."""
    yield _workload(facts, conditions)
    yield _quota(facts)
    yield from disk_link(facts)
    yield from (worst_pod_link(name, facts) for name in _POD_LINKS)


def route_link(facts: Facts, type_: str) -> Link:
    condition = facts.condition(type_)
    if condition.is_true or (facts.is_ready and not condition_of(facts.resource, type_)):
        return ok("route", facts.status.get("url") or "")
    # A route is not made until what is behind it is ready.
    if not condition.reason or condition.reason.endswith(_WAITING_FOR_WORKLOAD):
        return not_reached("route")
    return reported("route", "Its routes are not all in place.", facts, type_)


def reported(name: str, summary: str, facts: Facts, type_: str) -> Link:
    """A link that rests on the manager's word. Its message says what to do."""
    condition = facts.condition(type_)
    evidence = list(facts.condition_evidence(type_))
    if condition.reason == _MISSING_CRD:
        fix = "Install what the message names, or stop asking for it."
        return broken(name, "It needs a CRD that the cluster does not have.", evidence, fix)
    return (broken if condition.status == "False" else waiting)(name, summary, evidence)


def _workload(facts: Facts, conditions: Mapping[str | None, str]) -> Link:
    for refusal in _refusals(facts):
        if "exceeded quota" not in refusal.text:
            fix = "Mend what the message names; the Deployment then tries again by itself."
            return missing_object("workload", refusal, facts.namespace) or broken(
                "workload", "The API server refuses its pods.", [refusal], fix
            )
    for component, type_ in conditions.items():
        condition = facts.condition(type_)
        has_deployment = facts.deployments is None or any(
            component in (None, labels_of(deployment).get("component")) for deployment in facts.deployments
        )
        lacks_api = condition.reason == _MISSING_CRD
        if condition.reason not in ("", "Blocked") and not condition.is_true and (lacks_api or not has_deployment):
            return reported("workload", f"The {component or 'router'} is not deployed.", facts, type_)
    if facts.deployments is None:
        return Link("workload", State.UNSEEN, "Deployments may not be read.")
    if not facts.deployments:
        return not_reached("workload")
    names = ", ".join(key_of(deployment).name for deployment in facts.deployments)
    asleep = all(deployment["spec"].get("replicas") == 0 for deployment in facts.deployments)
    return ok("workload", f"Deployment {names}, scaled to zero." if asleep else f"Deployment {names}.")


def _quota(facts: Facts) -> Link:
    for refusal in _refusals(facts):
        if "exceeded quota" in refusal.text:
            fix = "Lower resources, free some of the namespace's ResourceQuota, or have it raised."
            return broken("quota", "The namespace's quota has no room for the pod.", [refusal], fix)
    link = worst_pod_link("quota", facts)
    admitted = facts.condition("Admitted")
    # With no pod to look at, the manager's word will do. Its other reasons say that Kueue holds nothing back.
    if not facts.pods and not admitted.is_true and admitted.reason not in ("", "NotManaged", _MISSING_CRD):
        return waiting("quota", "Queued, waiting for quota.", facts.condition_evidence("Admitted"))
    return link


def _refusals(facts: Facts) -> Iterator[Evidence]:
    for deployment in facts.deployments or ():
        failure = Condition.of(deployment, "ReplicaFailure")
        if failure.is_true:
            yield Evidence(f"Deployment {key_of(deployment).name} ({failure.reason})", failure.message)

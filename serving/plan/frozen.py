"""`serving.kserve.io/disable-auto-update`: a Ready service ignores changes to its runtime until it is itself edited."""

from typing import cast

from serving.api.inference_service import InferenceService
from serving.api.own_annotations import OWN_PREFIX
from serving.diagnosis.deployments import is_rolled_out
from serving.integrations.knative import KnativeService
from serving.kube.kinds import DEPLOYMENT
from serving.kube.objects import Manifest, annotations_of, is_ready
from serving.kube.shapes import Deployment
from serving.plan.revisions import CREATED, GOOD
from serving.render.deployment import short_hash, template_hash

_ASKED = "serving.kserve.io/disable-auto-update"
_SOURCE = "salver.dev/rendered-from"


def is_frozen(service: InferenceService, live: Deployment | KnativeService | None) -> bool:
    """Whether this Deployment or Knative Service should stay on its template."""
    if live is None or service.annotations.get(_ASKED) != "true":
        return False
    # The workload's own health counts too: a runtime that is away for a moment makes the service not Ready.
    if not (
        is_ready({"status": service.status})
        or is_ready(live)
        or (DEPLOYMENT.describes(live) and is_rolled_out(cast(Deployment, live)))
    ):
        return False
    if (source := annotations_of(live).get(_SOURCE)) is not None:
        return source == _source(service)
    # The annotation is new, or the workload is KServe's. Neither is a reason to restart, but an edit of the spec is.
    seen = service.status.get("observedGeneration") == service.metadata.generation
    return template_hash(live) is None or (seen and not _has_unpromoted(service))


def mark_source(service: InferenceService, child: Manifest, *, up_to_date: bool = True) -> None:
    """Note on the child which state of the service its template came from."""
    if service.annotations.get(_ASKED) == "true":
        child["metadata"]["annotations"][_SOURCE] = _source(service) if up_to_date else "earlier"


def _has_unpromoted(service: InferenceService) -> bool:
    entries = (service.status.get("components") or {}).values()
    return any(entry.get(GOOD, entry.get(CREATED)) != entry.get(CREATED) for entry in entries)


def _source(service: InferenceService) -> str:
    ignored = (OWN_PREFIX, "kubectl.kubernetes.io/")
    annotations = {key: value for key, value in service.annotations.items() if not key.startswith(ignored)}
    return short_hash([service.metadata.generation, service.labels, annotations])

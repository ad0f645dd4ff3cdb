"""What runs where: the source that each revision serves, and the models that each pod holds."""

from collections import defaultdict
from collections.abc import Sequence

from salver.top.rates import revision_of
from salver.top.sampling import Sample
from serving.kube.objects import AnyObject, Manifest, annotations_of, is_ready, is_terminating, key_of, labels_of
from serving.kube.shapes import Deployment, Pod
from serving.redaction import redact
from serving.render.component_metadata import COMPONENT_LABEL
from serving.render.injection.storage import SOURCE_URI
from serving.trained_model.cache_report import CacheReport


def running_sources(pods: Sequence[Pod], deployments: Sequence[Deployment]) -> dict[str, list[str]]:
    """By revision: those of its Ready pods, which an update may mix, or else the one that it would start with."""
    serving: dict[str, list[AnyObject]] = defaultdict(list)
    for pod in filter(_serves, pods):
        serving[revision_of(pod)].append(pod)
    for template in (deployment["spec"]["template"] for deployment in deployments):
        serving.setdefault(revision_of(template), [template])
    return {
        name: sorted({redact(source, {}) for each in found if (source := annotations_of(each).get(SOURCE_URI))})
        for name, found in serving.items()
    }


def model_places(pods: Sequence[Pod], caches: Sample[CacheReport]) -> list[Manifest]:
    """The predictor's pods. Only one that loads on demand has a `cache`, or else the cause why that is `unread`."""
    reports = {key_of(pod): report for pod, report in caches.read}
    return [
        {
            "name": key_of(pod).name,
            "ready": _serves(pod),
            "cache": _cache(reports[key_of(pod)]) if key_of(pod) in reports else None,
            "unread": caches.unread.get(key_of(pod), ""),
        }
        for pod in sorted(pods, key=key_of)
        if labels_of(pod).get(COMPONENT_LABEL) == "predictor" and not is_terminating(pod)
    ]


def _cache(report: CacheReport) -> Manifest:
    return {
        "memoryUsed": report.memory_used,
        "memoryLimit": report.memory_limit,
        "isHome": report.is_home,
        "models": [(model.name, model.place) for model in report.models],
    }


def _serves(pod: Pod) -> bool:
    return is_ready(pod) and not is_terminating(pod)

"""The Knative Service that runs a workload in Knative mode."""

import re
from collections.abc import Collection, Mapping

from serving.kube.kinds import CONFIG_MAP
from serving.kube.objects import Key, Kind, Manifest
from serving.render.canonical import canonical
from serving.render.deployment import TEMPLATE_HASH, short_hash
from serving.render.workload import Workload, metadata
from serving.view import View

KNATIVE_SERVICE = Kind("serving.knative.dev/v1", "Service", "services")
KNATIVE_VISIBILITY = "networking.knative.dev/visibility"
PASSTHROUGH = "serving.knative.openshift.io/enablePassthrough"

_AUTOSCALING = "autoscaling.knative.dev/"


def render_component_service(workload: Workload, view: View, traffic: list[Manifest] | None = None) -> Manifest:
    """The Knative Service of a predictor, a transformer or an explainer."""
    disallowed = view.config.inference_service.disallowed_labels
    return render_knative_service(workload, view, traffic=traffic, service_labels=disallowed)


def render_knative_service(
    workload: Workload,
    view: View,
    *,
    traffic: list[Manifest] | None = None,
    service_annotations: Collection[str] = ("serving.knative.dev/rollout-duration", PASSTHROUGH),
    service_labels: Collection[str] = (KNATIVE_VISIBILITY,),
    response_start_timeout: bool = True,
) -> Manifest:
    """`service_annotations` and `service_labels` are the keys that stay on the Service and off its revisions."""
    outer = {key: value for key, value in workload.annotations.items() if key in service_annotations}
    inner = {key: value for key, value in workload.annotations.items() if key not in service_annotations}
    labels = {key: value for key, value in workload.labels.items() if key not in service_labels}
    revision = metadata("", "", labels, _with_autoscaling(inner, workload, view))
    del revision["name"], revision["namespace"]

    pod_spec = canonical(workload.pod_spec)
    for container in pod_spec["containers"]:
        container.setdefault("name", "")
        container.setdefault("resources", {})
    limits = {"containerConcurrency": workload.container_concurrency, "timeoutSeconds": workload.timeout}
    if response_start_timeout:
        limits["responseStartTimeoutSeconds"] = workload.timeout
    pod_spec.update({field: value for field, value in limits.items() if value is not None})

    service = metadata(workload.name, workload.namespace, workload.labels, outer)
    service.setdefault("annotations", {})[TEMPLATE_HASH] = short_hash([revision, pod_spec])

    # Knative writes this default into new Services only, and dropping it later would make a new revision.
    live = view.get(KNATIVE_SERVICE, Key(workload.namespace, workload.name)) or {}
    if live.get("spec", {}).get("template", {}).get("spec", {}).get("enableServiceLinks") is False:
        pod_spec.setdefault("enableServiceLinks", False)

    return {
        "apiVersion": KNATIVE_SERVICE.api_version,
        "kind": KNATIVE_SERVICE.name,
        "metadata": service,
        "spec": {"template": {"metadata": revision, "spec": pod_spec}} | ({"traffic": traffic} if traffic else {}),
    }


def _with_autoscaling(annotations: dict[str, str], workload: Workload, view: View) -> dict[str, str]:
    scaling = workload.scaling
    settings = {
        "min-scale": scaling.floor,
        "max-scale": scaling.max_replicas or None,
        "target": scaling.target,
        "metric": scaling.metric,
    }
    result = {f"{_AUTOSCALING}class": "kpa.autoscaling.knative.dev", **without_bad_initial_scale(annotations, view)}
    result.update({_AUTOSCALING + name: str(value) for name, value in settings.items() if value is not None})
    return result


def without_bad_initial_scale(annotations: Mapping[str, str], view: View) -> dict[str, str]:
    """Knative would refuse the whole Service over a value that it does not allow."""
    initial_scale = f"{_AUTOSCALING}initial-scale"
    return {key: value for key, value in annotations.items() if key != initial_scale or _is_allowed(value, view)}


def _is_allowed(value: str, view: View) -> bool:
    if not re.fullmatch(r"[-+]?[0-9]{1,18}", value):
        return False
    if int(value) != 0:
        return True
    settings = view.get(CONFIG_MAP, Key(view.cluster_info.knative_autoscaler_namespace, "config-autoscaler")) or {}
    return str((settings.get("data") or {}).get("allow-zero-initial-scale", "")).lower() in ("true", "t", "1")

"""What a pod of a service or a graph becomes at admission."""

import copy

from serving.api.containers import resources_of
from serving.api.gpu import NVIDIA_GPU
from serving.api.labels import GRAPH_LABEL, SERVICE_LABEL
from serving.kube.objects import Manifest, annotations_of, labels_of
from serving.plan.registry import INTEGRATIONS
from serving.render.injection.agent import inject_agent
from serving.render.injection.edits import items, section
from serving.render.injection.hardening import harden_model_pod, harden_router_pod
from serving.render.injection.inputs import Inputs
from serving.render.injection.metrics import inject_metrics
from serving.render.injection.storage import inject_oci_model, inject_storage


def mutate_pod(pod: Manifest, inputs: Inputs) -> Manifest:
    """A copy of `pod`, or of a pod template, with all that it asks for. Mutating the result changes nothing.

    Raises InjectionError, or ConfigError for a key that this pod needs.
    """
    pod = copy.deepcopy(pod)
    if SERVICE_LABEL in labels_of(pod):
        section(pod, "spec")
        # The order shows in the lists of containers and volumes, and is KServe's.
        _select_accelerator(pod)
        inject_storage(pod, inputs)
        inject_agent(pod, inputs)
        inject_metrics(pod, inputs.config.metrics_aggregator)
        inject_oci_model(pod, inputs)
        for integration in INTEGRATIONS:
            integration.amend_pod(pod, inputs)
        if inputs.config.salver.pod_security == "restricted":
            harden_model_pod(pod["spec"])
    elif GRAPH_LABEL in labels_of(pod) and inputs.config.salver.pod_security == "restricted":
        harden_router_pod(section(pod, "spec"))
    return pod


def _select_accelerator(pod: Manifest) -> None:
    accelerator = annotations_of(pod).get("serving.kserve.io/gke-accelerator")
    limits = (resources_of(container, "limits") for container in items(pod["spec"], "containers"))
    if accelerator is not None and any(NVIDIA_GPU in limit for limit in limits):
        section(pod["spec"], "nodeSelector")["cloud.google.com/gke-accelerator"] = accelerator

"""An optional kind's CRD that comes after the manager has started, and after a service has had to do without it."""

import pytest

from serving.integrations import coscheduling, volcano
from serving.integrations.keda import SCALED_OBJECT
from serving.integrations.kueue import WORKLOADS
from serving.integrations.provisioning import PROVISIONING_REQUEST
from tests.harness.capacity import multi_node, single_node
from tests.harness.crds import schemaless_crd
from tests.harness.manager import install_settings, route_webhooks
from tests.harness.manager_process import ManagerProcess
from tests.harness.stand_ins import mark_ready
from tests.harness.waiting import wait_for
from tests.harness.world import service

# With the condition that speaks of each.
SERVICES = [
    ("Admitted", single_node("queued", labels={"kueue.x-k8s.io/queue-name": "gpus"})),
    ("CapacityProvisioned", single_node("booked", annotations={"salver.dev/provisioning-class": "check-capacity"})),
    ("GangScheduled", multi_node("volcano", annotations={"salver.dev/gang-scheduler": "volcano"})),
    ("GangScheduled", multi_node("coscheduling", annotations={"salver.dev/gang-scheduler": "coscheduling"})),
]


@pytest.fixture
def process(bare_cluster):
    install_settings(bare_cluster.server)
    with ManagerProcess(bare_cluster.server) as running:
        route_webhooks(bare_cluster.server, running)
        yield running


def test_a_missing_crd_is_named_and_then_used_without_a_restart(process, kube):
    def conditions():
        return [kube.condition("InferenceService", each["metadata"]["name"], type_) for type_, each in SERVICES]

    metric = {
        "type": "Resource",
        "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 50}},
    }
    keda = service(
        annotations={"serving.kserve.io/autoscalerClass": "keda"}, predictor={"autoScaling": {"metrics": [metric]}}
    )
    kube.apply_all([keda, *(each for _, each in SERVICES)])
    mark_ready(kube, "iris-predictor")
    wait_for(lambda: kube.condition("InferenceService", "iris")["reason"] == "MissingCRD")
    assert "scaledobjects.keda.sh" in kube.condition("InferenceService", "iris")["message"]
    wait_for(lambda: {(each["status"], each["reason"]) for each in conditions()} == {("False", "MissingCRD")})
    named = [missing["message"].partition(" needs ")[2].partition(",")[0] for missing in conditions()]
    assert named == [
        "workloads.kueue.x-k8s.io",
        "provisioningrequests.autoscaling.x-k8s.io",
        "podgroups.scheduling.volcano.sh",
        "podgroups.scheduling.x-k8s.io",
    ]

    kinds = (SCALED_OBJECT, WORKLOADS[0], PROVISIONING_REQUEST, volcano.POD_GROUP, coscheduling.POD_GROUP)
    kube.apply_all(map(schemaless_crd, kinds))

    wait_for(lambda: kube.get("ScaledObject", "iris-predictor"), timeout=200)
    wait_for(lambda: kube.condition("InferenceService", "iris")["status"] == "True")
    assert process.log().count("Doing without scaledobjects.keda.sh") == 1
    wait_for(lambda: "MissingCRD" not in [each["reason"] for each in conditions()])
    reasons = [each["reason"] for each in conditions()]
    assert reasons == ["Pending", "Requested", "WaitingForPods", "WaitingForPods"]

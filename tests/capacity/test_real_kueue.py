"""Against Kueue itself. Needs KUEUE_MANAGER and KUEUE_SOURCE; see docs/tested.md."""

import pytest

from tests.harness.capacity import Site, multi_node, single_node
from tests.harness.waiting import wait_for

pytestmark = pytest.mark.peer

QUEUED = {"kueue.x-k8s.io/queue-name": "models"}
QUEUES = """
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {{name: a100}}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata: {{name: urgent}}
value: 1000
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {{name: {name}}}
spec:
  namespaceSelector: {{}}
  preemption: {{withinClusterQueue: LowerPriority}}
  resourceGroups:
  - coveredResources: [cpu, memory, nvidia.com/gpu]
    flavors:
    - name: a100
      resources:
      - {{name: cpu, nominalQuota: {cpu}}}
      - {{name: memory, nominalQuota: 100Gi}}
      - {{name: nvidia.com/gpu, nominalQuota: {gpus}}}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {{name: models}}
spec: {{clusterQueue: {name}}}
"""


def with_quota(manager, name, cpu, gpus=0):
    manager.kube.add_namespace(name)
    site = Site(manager, name)
    site.kube.apply_all(QUEUES.format(name=name, cpu=cpu, gpus=gpus))
    return site


def stop(site, name):
    site.kube.patch("InferenceService", name, {"metadata": {"annotations": {"serving.kserve.io/stop": "true"}}})


def wait_until_ready(site, name):
    wait_for(lambda: site.kube.condition("InferenceService", name).get("status") == "True", what=f"{name} to be Ready")


def running(site, name="llm"):
    pods = site.kube.list("Pod", labels={"serving.kserve.io/inferenceservice": name})
    return [pod for pod in pods if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]]


@pytest.fixture
def room_for_one(real_kueue, request):
    return with_quota(real_kueue, request.node.name[5:30].replace("_", "-").strip("-"), cpu=1)


def test_the_second_service_is_queued_until_the_first_stops(room_for_one):
    site = room_for_one
    site.kube.apply(single_node("first", labels=QUEUED))
    wait_until_ready(site, "first")

    site.kube.apply(single_node(labels=QUEUED))
    site.expect("Admitted", "False", "Pending", "insufficient unused quota for cpu", "position 1")
    site.expect("Ready", "Unknown", "Pending")
    assert running(site) == []

    stop(site, "first")
    site.expect("Admitted", "True", "Admitted", "on flavor a100")
    site.expect("Ready", "True")
    site.expect_no_writes()


def test_a_higher_priority_preempts(room_for_one):
    site = room_for_one
    site.kube.apply(single_node(labels=QUEUED))
    site.expect("Ready", "True")

    site.kube.apply(single_node("urgent", labels=QUEUED | {"kueue.x-k8s.io/priority-class": "urgent"}))
    wait_until_ready(site, "urgent")
    site.expect("Admitted", "False", "Preempted", "Preempted to accommodate", "is queued")
    site.expect("Ready", "Unknown", "Preempted")

    stop(site, "urgent")
    site.expect("Ready", "True")


def test_a_gang_is_admitted_whole_and_rolls_over_with_room_for_one(real_kueue):
    site = with_quota(real_kueue, "gangs", cpu=100, gpus=5)
    site.kube.apply(multi_node("first", labels=QUEUED))
    wait_until_ready(site, "first")

    site.kube.apply(multi_node(labels=QUEUED))
    site.expect("Admitted", "False", "Pending", "nvidia.com/gpu")
    assert running(site) == [], "two GPUs are free, and the gang takes none of them"

    stop(site, "first")
    site.expect("Ready", "True")
    site.change_model("oci://weights:v2")

    def serves_the_new_model():
        return [pod["spec"]["containers"][-1]["image"] for pod in running(site)] == ["weights:v2"] * 3

    wait_for(serves_the_new_model)
    site.expect("Ready", "True")
    wait_for(lambda: len(site.kube.list("Workload")) == 1, what="the old Workloads to go")

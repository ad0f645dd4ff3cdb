"""The manager's half on a real API server. The test plays the activators and the Deployment controller."""

import asyncio

import pytest

from serving.integrations.istio import AUTHORIZATION_POLICY
from serving.integrations.keda import SCALED_OBJECT
from serving.kube.client import Client
from serving.scale_to_zero.records import BUSY, IDLE, Activation, Target, claims_of
from serving.scale_to_zero.restore import restore_services
from tests.harness.activators import NAME, Sleeper, add_activators
from tests.harness.stand_ins import ready_deployments
from tests.harness.waiting import wait_for

PAUSE = "autoscaling.keda.sh/paused-replicas"


@pytest.fixture(autouse=True)
def activators(manager):
    add_activators(manager.kube.within("kserve"))


@pytest.fixture
def sleeper(manager, kube):
    with ready_deployments(kube):
        yield Sleeper(kube)


def test_the_service_leads_to_the_activators_that_listen(manager, sleeper, kube):
    sleeper.create()
    sleeper.wait(1, "NoActivator")
    assert kube.get("Service", NAME)["spec"]["selector"] == {"app": f"isvc.{NAME}"}

    sleeper.claim(two=IDLE)
    sleeper.wait(0, "Asleep")
    [endpoints], [http, grpc] = kube.list("EndpointSlice"), Target.of(sleeper.lease()).ports
    assert endpoints["metadata"]["labels"]["kubernetes.io/service-name"] == NAME
    assert endpoints["endpoints"] == [{"addresses": ["10.0.0.2"], "conditions": {"ready": True}}]
    assert endpoints["ports"] == [
        {"name": NAME, "port": http.activator, "protocol": "TCP"},
        {"name": "grpc", "port": grpc.activator, "protocol": "TCP", "appProtocol": "kubernetes.io/h2c"},
    ]
    assert kube.get("HorizontalPodAutoscaler", NAME)["spec"]["minReplicas"] == 1

    wait_for(lambda: sleeper.deployment()["status"]["observedGeneration"] == 2)
    manager.settle(kube.namespace)
    writes, lease = manager.writes(kube.namespace), sleeper.lease()
    manager.restart()
    manager.settle(kube.namespace)
    assert (manager.writes(kube.namespace), sleeper.lease()) == (writes, lease)

    sleeper.claim(two=None)
    sleeper.wait(1, "NoActivator")


def test_it_sleeps_only_when_every_live_activator_has_let_go(manager, sleeper, kube):
    sleeper.put_to_sleep()
    sleeper.claim(one=BUSY, two=BUSY)
    sleeper.wait(1, "Awake")
    kube.patch("Deployment", NAME, {"spec": {"replicas": 3}}, subresource="scale")
    sleeper.claim(one=IDLE, crashed=BUSY)
    wait_for(lambda: claims_of(sleeper.lease()) == {"one": IDLE, "two": BUSY})

    clock = Sleeper(kube.add_namespace(f"{kube.namespace}-clock"))
    with ready_deployments(clock.kube):
        clock.put_to_sleep()
    assert sleeper.deployment()["spec"]["replicas"] == 3

    sleeper.claim(two=IDLE)
    sleeper.wait(0, "Asleep")


def test_a_new_model_is_tried_at_once_but_a_new_timeout_restarts_nothing(manager, sleeper, kube):
    sleeper.put_to_sleep()
    kube.patch("InferenceService", "m", {"metadata": {"annotations": {"salver.dev/idle-timeout": "1h"}}})
    wait_for(lambda: Target.of(sleeper.lease()).idle_seconds == 3600)
    manager.settle(kube.namespace)
    assert sleeper.deployment()["metadata"]["generation"] == 2

    kube.patch("InferenceService", "m", {"spec": {"predictor": {"model": {"storageUri": "gs://models/new"}}}})
    sleeper.wait(1, "Awake")


def test_keda_is_paused_for_as_long_as_it_sleeps_and_a_deleted_service_leaves_no_lease(sleeper, kube):
    sleeper.put_to_sleep(**{"serving.kserve.io/autoscalerClass": "keda"})
    scaled_object = kube.get(SCALED_OBJECT, NAME)
    assert (scaled_object["metadata"]["annotations"][PAUSE], scaled_object["spec"]["minReplicaCount"]) == ("0", 1)

    sleeper.claim(one=BUSY)
    sleeper.wait(1, "Awake")
    assert PAUSE not in kube.get(SCALED_OBJECT, NAME)["metadata"]["annotations"]

    kube.delete("InferenceService", "m")
    wait_for(lambda: not kube.get("InferenceService", "m"))
    kube.delete("Service", NAME)
    wait_for(lambda: not sleeper.lease())


def test_a_service_without_an_autoscaler_stays_awake_once_woken(manager, sleeper, kube):
    sleeper.put_to_sleep(**{"serving.kserve.io/autoscalerClass": "none"})
    sleeper.claim(one=BUSY)
    sleeper.wait(1, "Awake")
    manager.settle(kube.namespace)
    assert sleeper.deployment()["metadata"]["generation"] == 3


NETWORK_POLICY = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "spec": {"podSelector": {}}}
MESH_POLICY = {"apiVersion": "security.istio.io/v1", "kind": "AuthorizationPolicy", "spec": {}}
DENY = {"metadata": {"name": "deny"}}


def test_a_policy_takes_the_activators_out_of_the_path_even_while_the_service_has_an_error(sleeper, kube):
    sleeper.put_to_sleep()
    kube.create(MESH_POLICY | DENY)
    sleeper.wait(1, "Refused")
    assert f"AuthorizationPolicy {kube.namespace}/deny" in sleeper.condition()["message"]
    wait_for(sleeper.is_direct)

    kube.delete(AUTHORIZATION_POLICY, "deny")
    sleeper.claim(one=IDLE)
    sleeper.wait(0, "Asleep")

    kube.patch("InferenceService", "m", {"spec": {"predictor": {"model": {"runtime": "absent"}}}})
    wait_for(lambda: kube.condition("InferenceService", "m")["status"] == "False")
    kube.create(NETWORK_POLICY | DENY)
    wait_for(sleeper.is_direct)
    assert sleeper.deployment()["spec"]["replicas"] == 1
    assert f"NetworkPolicy {kube.namespace}/deny" in Activation.of(kube.get("Service", NAME)).message


def test_without_the_salver_key_nothing_sleeps(manager, sleeper, kube):
    sleeper.put_to_sleep()
    with manager.configured(salver=None):
        wait_for(sleeper.is_direct)
        assert sleeper.deployment()["spec"]["replicas"] == 1
        wait_for(lambda: not kube.condition("InferenceService", "m", "ScaleToZero"))


@pytest.mark.disruptive
def test_handing_back_needs_no_manager(manager, sleeper, kube):
    async def run():
        async with await Client.connect(manager.server.kubeconfig()) as client:
            return await restore_services(client, "kserve")

    sleeper.put_to_sleep()
    manager.process.stop()
    try:
        assert f"{kube.namespace}/{NAME}" in asyncio.run(run())
        assert (sleeper.is_direct(), sleeper.deployment()["spec"]["replicas"]) == (True, 1)
    finally:
        manager.process.start()

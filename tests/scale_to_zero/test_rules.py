import pytest

from serving.scale_to_zero.actions import Action, next_action
from serving.scale_to_zero.policies import authorization_obstacle, mtls_obstacle, network_obstacle
from serving.scale_to_zero.records import SleepPolicy
from tests.harness.world import World, service

LABELS = {"app": "m"}
OURS, OTHERS = {"matchLabels": LABELS}, {"matchLabels": {"app": "other"}}

# (replicas, generation, pods still counted), asleep at, needed, idle
MOVES = {
    "an idle service is marked first": ((1, 4, 1), None, False, True, Action.MARK_ASLEEP),
    "not while it is needed": ((1, 4, 1), None, True, True, Action.NONE),
    "a marked one is scaled down": ((3, 4, 3), 4, False, True, Action.SCALE_DOWN),
    "unless a request came in between": ((3, 4, 3), 4, True, True, Action.WAKE),
    "it then stays asleep": ((0, 5, 0), 4, False, False, Action.NONE),
    "until it is needed": ((0, 5, 0), 4, True, False, Action.WAKE),
    "and its old pods are gone": ((0, 5, 1), 4, True, False, Action.NONE),
    "or until it is changed": ((0, 6, 0), 4, False, False, Action.WAKE),
    "or scaled up by hand": ((2, 6, 0), 4, False, False, Action.WAKE),
    "one that is at zero unmarked is woken": ((0, 2, 0), None, False, False, Action.WAKE),
}


@pytest.mark.parametrize(("shape", "asleep_at", "needed", "idle", "move"), MOVES.values(), ids=list(MOVES))
def test_next_move(shape, asleep_at, needed, idle, move):
    replicas, generation, pods = shape
    status = {"observedGeneration": generation, "replicas": pods}
    deployment = {"metadata": {"generation": generation}, "spec": {"replicas": replicas}, "status": status}
    assert next_action(deployment, asleep_at, needed=needed, idle=idle) is move


@pytest.mark.parametrize(("idle_timeout", "floor", "may_sleep"), [("1m", 1, True), ("off", 0, False)])
def test_one_service_can_leave_zero_to_its_autoscaler(idle_timeout, floor, may_sleep):
    annotations = {"salver.dev/idle-timeout": idle_timeout, "serving.kserve.io/autoscalerClass": "keda"}
    external = {"metric": {"backend": "prometheus", "query": "up"}, "target": {"value": 1}}
    scaling = {"minReplicas": 0, "autoScaling": {"metrics": [{"type": "External", "external": external}]}}
    world = World().apply(service(annotations=annotations, predictor=scaling))
    assert world.get("ScaledObject", "iris-predictor")["spec"]["minReplicaCount"] == floor
    assert bool(SleepPolicy.of(world.get("Service", "iris-predictor"))) is may_sleep


def policy(namespace="team", **spec):
    return {"metadata": {"namespace": namespace, "name": "p"}, "spec": spec}


def expression(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


NETWORK = {
    "default deny": ([policy(podSelector={}, policyTypes=["Ingress"])], True),
    "some callers only": ([policy(podSelector=OURS, ingress=[{"from": [{"namespaceSelector": {}}]}])], True),
    "by expression": ([policy(podSelector=expression("tier", "NotIn", "web"))], True),
    "by a label that pods get later": ([policy(podSelector=expression("pod-template-hash", "Exists"))], True),
    "other pods": ([policy(podSelector=OTHERS), policy(podSelector=expression("app", "DoesNotExist"))], False),
    "egress only": ([policy(podSelector={}, policyTypes=["Egress"])], False),
    "opened to everyone": ([policy(podSelector={}), policy(podSelector=OURS, ingress=[{}])], False),
    "only the Service's ports": (
        [policy(podSelector={}, ingress=[{"ports": [{"port": 9500, "endPort": 9535}]}])],
        False,
    ),
    "only other ports": ([policy(podSelector={}, ingress=[{"ports": [{"port": 9480}]}])], True),
}


@pytest.mark.parametrize(("policies", "stands"), NETWORK.values(), ids=list(NETWORK))
def test_network_policies(policies, stands):
    assert bool(network_obstacle(policies, LABELS, {"spec": {"ports": [{"targetPort": 9520}]}})) == stands


AUTHORIZATION = {
    "the whole mesh": (policy("istio-system"), True),
    "these pods": (policy(selector=OURS), True),
    "this Service": (policy(targetRefs=[{"kind": "Service", "name": "m"}]), True),
    "the namespace's waypoint": (policy(targetRef={"kind": "Gateway", "name": "waypoint"}), True),
    "the ingress gateway's pods": (policy("istio-system", selector={"matchLabels": {"istio": "gateway"}}), False),
    "the ingress Gateway": (policy("istio-system", targetRefs=[{"kind": "Gateway", "name": "g"}]), False),
    "another Service": (policy(targetRefs=[{"kind": "Service", "name": "other"}]), False),
}


@pytest.mark.parametrize(("one", "stands"), AUTHORIZATION.values(), ids=list(AUTHORIZATION))
def test_authorization_policies(one, stands):
    assert bool(authorization_obstacle([one], {"metadata": {"namespace": "team", "name": "m"}}, LABELS)) == stands


STRICT, PERMISSIVE = {"mode": "STRICT"}, {"mode": "PERMISSIVE"}
MTLS = {
    "the mesh is strict": ([policy("istio-system", mtls=STRICT), policy(mtls={"mode": "UNSET"})], True),
    "but the namespace is not": ([policy("istio-system", mtls=STRICT), policy(mtls=PERMISSIVE)], False),
    "one port is strict": ([policy(selector=OURS, mtls=PERMISSIVE, portLevelMtls={"8080": STRICT})], True),
    "other pods are": ([policy(selector=OTHERS, mtls=STRICT)], False),
}


@pytest.mark.parametrize(("policies", "stands"), MTLS.values(), ids=list(MTLS))
def test_peer_authentication(policies, stands):
    assert bool(mtls_obstacle(policies, "team", LABELS)) == stands

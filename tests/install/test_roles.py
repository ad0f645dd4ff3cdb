"""The shipped roles are enough, and grant nothing on a kind that the code does not know."""

import importlib
import pkgutil

from salver import manifests
from serving.kube.objects import Kind
from serving.plan.registry import CHILD_KINDS
from tests.harness.manager import sklearn_service
from tests.harness.manager_process import ManagerProcess
from tests.harness.stand_ins import ready_deployments
from tests.harness.waiting import wait_for

MANAGER_PACKAGES = (
    "serving.api",
    "serving.render",
    "serving.controllers",
    "serving.integrations",
    "serving.scale_to_zero",
    "serving.trained_model",
    "graph",
    "webhooks",
    "salver.manager",
)


def granted():
    rules = [rule for obj in manifests.load("base/manager-rbac.yaml") for rule in obj.get("rules", ())]
    return {
        (group, resource, verb)
        for rule in rules
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


def kinds_in_use():
    for package in MANAGER_PACKAGES:
        for found in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
            for value in vars(importlib.import_module(found.name)).values():
                yield from (each for each in (value if isinstance(value, tuple) else [value]) if isinstance(each, Kind))


def test_the_manager_may_keep_up_every_kind_of_child():
    verbs = ("get", "list", "watch", "create", "patch", "delete")
    assert {(kind.group, kind.plural, verb) for kind in CHILD_KINDS for verb in verbs} - granted() == set()


def test_the_roles_name_exactly_the_kinds_that_the_manager_uses():
    named = {(group, resource) for group, resource, _ in granted() if "/" not in resource}
    assert named == {(kind.group, kind.plural) for kind in kinds_in_use()}


def test_a_manager_confined_to_one_namespace_serves_it(bare_cluster, tmp_path):
    kube = bare_cluster.kube.within("team")
    bare_cluster.install("--namespace=team", "--single-namespace")
    kubeconfig = bare_cluster.server.kubeconfig_for("team", "salver-manager")
    flags = ("--namespaces=team", "--leader-elect")
    # The empty folder makes it issue a certificate, as in a fresh install.
    manager = ManagerProcess(
        bare_cluster.server, *flags, kubeconfig=kubeconfig, cert_dir=tmp_path, env={"POD_NAMESPACE": "team"}
    )
    with manager, ready_deployments(kube):
        bare_cluster.drop_webhooks("team")
        kube.create(sklearn_service("iris"))
        wait_for(lambda: kube.condition("InferenceService", "iris").get("status") == "True")
        assert "forbidden" not in manager.log()

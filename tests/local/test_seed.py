"""The CRDs that a new local cluster finds in its etcd."""

import pytest

from salver.local.bootstrap import marked_crds


def test_the_api_server_takes_them_as_they_are(local_cluster):
    """Any write, by the bootstrap or by a controller that disagrees with the status, would have left its manager."""
    for crd in marked_crds():
        if crd["spec"]["names"]["kind"] in ("TrainedModel", "VirtualService"):
            stored = local_cluster.kube.get("CustomResourceDefinition", crd["metadata"]["name"])
            assert "managedFields" not in stored["metadata"]


@pytest.mark.thorough
def test_the_api_server_would_have_admitted_them(local_cluster):
    """Seeding passes its validation by. An update would be let off what the stored one has wrong, so these are new."""
    kube = local_cluster.kube
    for crd in marked_crds():
        name = f"{crd['spec']['names']['plural']}.example.com"
        copy = crd | {"metadata": {"name": name}, "spec": crd["spec"] | {"group": "example.com"}}
        admitted = kube.request("POST", kube.path("CustomResourceDefinition"), copy, dryRun="All")
        assert admitted["metadata"]["name"] == name

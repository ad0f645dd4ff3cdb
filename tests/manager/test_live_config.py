import pytest

from serving.kube.cluster import Cluster
from serving.live_config import LiveConfig
from tests.harness.manager import config_map


@pytest.mark.parametrize(("announce_edits", "announced"), [(True, ["two.example"]), (False, [])])
def test_only_a_real_change_is_announced_and_a_deletion_changes_nothing(announce_edits, announced):
    cluster = Cluster(None)  # Never run: the test plays the watch.
    config = LiveConfig(cluster, "kserve", announce_edits=announce_edits)
    [cache], seen = cluster.informers, []
    config.subscribe(lambda: seen.append(config.current.ingress.ingress_domain))
    steps = [
        ("ADDED", {"ingress": {"ingressDomain": "one.example"}}),
        ("MODIFIED", {"ingress": {"ingressDomain": "one.example"}, "_example": "a comment"}),
        ("MODIFIED", {"ingress": {"ingressDomain": "two.example"}}),
        ("MODIFIED", {"ingress": "{"}),
        ("DELETED", {}),
    ]
    for version, (event, overrides) in enumerate(steps, 1):
        obj = config_map(overrides)
        obj["metadata"] |= {"uid": "u", "resourceVersion": str(version)}
        cache.advance("kserve", event, obj)
    assert seen == announced
    assert config.current.ingress.ingress_domain == "two.example"

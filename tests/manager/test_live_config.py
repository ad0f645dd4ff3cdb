import pytest

from serving.kube.cluster import Cluster
from serving.live_config import LiveConfig
from tests.harness.manager import config_map


def play_watch(cluster, steps):
    [cache] = cluster.informers
    for version, (event, overrides) in enumerate(steps, 1):
        obj = config_map(overrides)
        obj["metadata"] |= {"uid": "u", "resourceVersion": str(version)}
        cache.advance("kserve", event, obj)


@pytest.mark.parametrize(("announce_edits", "announced"), [(True, ["two.example"]), (False, [])])
def test_only_a_real_change_is_announced_and_a_deletion_changes_nothing(announce_edits, announced):
    cluster = Cluster(None)
    config = LiveConfig(cluster, "kserve", announce_edits=announce_edits)
    seen = []
    config.subscribe(lambda: seen.append(config.current.ingress.ingress_domain))
    steps = [
        ("ADDED", {"ingress": {"ingressDomain": "one.example"}}),
        ("MODIFIED", {"ingress": {"ingressDomain": "one.example"}, "_example": "a comment"}),
        ("MODIFIED", {"ingress": {"ingressDomain": "two.example"}}),
        ("MODIFIED", {"ingress": "{"}),
        ("DELETED", {}),
    ]
    play_watch(cluster, steps)
    assert seen == announced
    assert config.current.ingress.ingress_domain == "two.example"


def test_only_a_key_that_once_was_good_is_said_to_keep_its_value(caplog):
    LiveConfig(cluster := Cluster(None), "kserve")
    play_watch(cluster, [("ADDED", {"agent": "{"}), ("MODIFIED", {"agent": "[", "router": "["})])
    _, agent, router = caplog.messages
    assert "key agent" in agent
    assert "last good value" not in agent
    assert router.endswith("the last good value stays in force")

"""Workers join their head as it starts, so whatever restarts the head must restart them."""

from serving.api.access import AUTH_SECRET
from tests.harness.capacity import multi_node
from tests.harness.world import World


def test_another_secret_of_keys_restarts_the_workers_with_their_head():
    def templates(secret):
        world = World().apply(multi_node("iris", annotations={AUTH_SECRET: secret}), ready=False)
        return [world.get("Deployment", name)["spec"]["template"] for name in world.names("Deployment")]

    assert [old != new for old, new in zip(templates("old"), templates("new"), strict=True)] == [True, True]

import copy

import pytest

from serving.kube.drift import DIGEST_ANNOTATION
from serving.kube.errors import Conflict, Invalid, NotOwned
from serving.kube.kinds import CONFIG_MAP, DEPLOYMENT
from serving.kube.objects import Key, is_controlled_by, owner_reference
from tests.harness.waiting import eventually


def deployment(namespace, *, spec=None, pod=None, **container):
    labels = {"app": "iris"}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "iris", "namespace": namespace, "labels": {"parent": "owner"}},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {
                "metadata": {"labels": labels},
                "spec": {"containers": [{"name": "server", "image": "server:1", **container}], **(pod or {})},
            },
            **(spec or {}),
        },
    }


def env(*names):
    return [{"name": name, "value": str(index)} for index, name in enumerate(names)]


class Bench:
    """One owner, its Deployment, and a Cluster that can be restarted."""

    def __init__(self, kube, proxy, start_cluster):
        self.kube, self._proxy, self._start_cluster = kube, proxy, start_cluster
        self.key = Key(kube.namespace, "iris")
        self.owner = kube.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "owner"}})

    async def restart(self):
        self.cluster = self._start_cluster()
        self.cache = self.cluster.children(DEPLOYMENT)
        await self.cache.wait_synced()

    @property
    def live(self):
        return self.kube.get(DEPLOYMENT, "iris")

    @property
    def pod(self):
        return self.live["spec"]["template"]["spec"]

    @property
    def container(self):
        return self.pod["containers"][0]

    async def apply(self, child):
        """Returns the methods of the requests that it took, once the cache has caught up."""
        version = (self.live or {}).get("metadata", {}).get("resourceVersion")
        await eventually(lambda: (self.cache.get(self.key) or {}).get("metadata", {}).get("resourceVersion") == version)
        before = len(self._proxy.requests)
        await self.cluster.apply(self.cache, child, owner=self.owner)
        return [method for method, _, query in self._proxy.requests[before:] if "watch" not in query]

    def edit(self, spec, by="kubectl-edit"):
        self.kube.patch(DEPLOYMENT, "iris", {"spec": spec}, type="strategic", fieldManager=by)

    def edit_container(self, by="kubectl-edit", name="server", **changes):
        self.edit({"template": {"spec": {"containers": [{"name": name, **changes}]}}}, by)

    def create_as(self, field_manager, child):
        child = copy.deepcopy(child)
        child["metadata"]["ownerReferences"] = [owner_reference(self.owner)]
        return self.kube.create(child, fieldManager=field_manager)


@pytest.fixture
async def bench(kube, proxy, start_cluster):
    made = Bench(kube, proxy, start_cluster)
    await made.restart()
    return made


async def test_a_child_that_the_api_server_respells_is_written_once(bench, namespace):
    child = deployment(
        namespace,
        resources={"limits": {"cpu": 2, "memory": "1024Mi"}, "requests": {"cpu": "0.5", "memory": "0.1Gi"}},
        args=[],
        env=[{"name": "EMPTY", "value": ""}],
        ports=[{"containerPort": 8080, "name": ""}],
        readinessProbe={"tcpSocket": {"port": 8080}, "timeoutSeconds": 0, "initialDelaySeconds": 0},
        imagePullPolicy="",
        stdin=False,
        securityContext=None,
        pod={"nodeSelector": {}, "volumes": [{"name": "scratch", "emptyDir": {"sizeLimit": "2048Ki"}}]},
    )
    assert await bench.apply(child) == ["POST"]
    assert bench.live["metadata"]["ownerReferences"] == [owner_reference(bench.owner)]
    assert DIGEST_ANNOTATION not in bench.live["spec"]["template"]["metadata"].get("annotations", {})
    assert await bench.apply(child) == []
    await bench.restart()
    assert await bench.apply(child) == []


EDITS = {
    "a changed image": {"image": "other:2"},
    "a further argument": {"args": ["--serve", "--debug"]},
    "a removed list": {"args": None},
    "a variable spelt as an equal quantity": {"env": [{"name": "N", "value": "1k"}]},
    "a variable with another source": {
        "env": [{"name": "N", "value": None, "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]
    },
    "a lower limit": {"resources": {"limits": {"cpu": "999m"}}},
    "a flag that was false": {"securityContext": {"allowPrivilegeEscalation": True}},
    "a removed safeguard": {"securityContext": None},
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=list(EDITS))
async def test_an_edit_made_while_nobody_watched_is_undone(bench, namespace, edit):
    """Each must be found by comparing. Any edit that is seen to happen leads to an apply, as the next test shows."""
    child = deployment(
        namespace,
        args=["--serve"],
        env=[{"name": "N", "value": "1000"}],
        resources={"limits": {"cpu": "1"}},
        securityContext={"allowPrivilegeEscalation": False},
    )
    await bench.apply(child)
    template = bench.live["spec"]["template"]
    bench.edit_container(**edit)
    await bench.restart()
    await bench.apply(child)
    assert bench.live["spec"]["template"] == template
    assert await bench.apply(child) == []


async def test_a_field_added_inside_a_list_of_ours_is_undone(bench, namespace):
    child = deployment(namespace, pod={"tolerations": [{"key": "gpu", "operator": "Exists"}]})
    await bench.apply(child)
    bench.edit({"template": {"spec": {"tolerations": [{"key": "gpu", "operator": "Exists", "effect": "NoExecute"}]}}})
    await bench.apply(child)
    assert bench.pod["tolerations"] == [{"key": "gpu", "operator": "Exists"}]


async def test_what_others_add_stays_and_causes_no_further_write(bench, namespace):
    await bench.apply(deployment(namespace, env=env("A")))
    bench.edit_container(env=env("THEIRS"))
    bench.edit_container(name="sidecar", image="mesh:1")
    bench.edit({"template": {"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": "now"}}}})
    await bench.restart()
    assert await bench.apply(deployment(namespace, env=env("A"))) == []

    await bench.apply(deployment(namespace, env=env("B")))
    containers = {container["name"]: container for container in bench.pod["containers"]}
    assert containers.keys() == {"server", "sidecar"}
    assert {variable["name"] for variable in containers["server"]["env"]} == {"B", "THEIRS"}
    assert bench.live["spec"]["template"]["metadata"]["annotations"] == {"kubectl.kubernetes.io/restartedAt": "now"}


async def test_a_field_that_is_no_longer_asked_for_goes(bench, namespace):
    await bench.apply(deployment(namespace))
    plain = bench.live["spec"]["template"]
    # The first round starts from a create, and the second from an apply.
    for _ in range(2):
        await bench.apply(deployment(namespace, env=env("A"), pod={"serviceAccountName": "reader"}))
        assert bench.pod["serviceAccountName"] == "reader"
        await bench.apply(deployment(namespace))
        assert bench.live["spec"]["template"] == plain


async def test_a_default_does_not_block_another_strategy(bench, namespace):
    await bench.apply(deployment(namespace))
    await bench.apply(deployment(namespace, args=["--again"]))
    await bench.apply(deployment(namespace, spec={"strategy": {"type": "Recreate"}}))
    assert bench.live["spec"]["strategy"] == {"type": "Recreate"}


async def test_an_autoscaler_is_never_fought(bench, namespace):
    await bench.apply(deployment(namespace))
    bench.kube.patch(DEPLOYMENT, "iris", {"spec": {"replicas": 7}}, subresource="scale")
    assert await bench.apply(deployment(namespace)) == []
    await bench.apply(deployment(namespace, args=["--new"]))
    assert bench.live["spec"]["replicas"] == 7


@pytest.mark.parametrize("first_writer", ["create", "apply", "kserve"])
async def test_replicas_stay_when_we_stop_setting_them(bench, namespace, first_writer):
    fixed = deployment(namespace, spec={"replicas": 3})
    if first_writer == "kserve":
        bench.create_as("manager", fixed)
    else:
        if first_writer == "apply":
            await bench.apply(deployment(namespace))
        await bench.apply(fixed)
    await bench.apply(deployment(namespace))
    await bench.apply(deployment(namespace, args=["--new"]))
    assert bench.live["spec"]["replicas"] == 3


@pytest.mark.parametrize("binary", ["manager", "some-fork"])
async def test_adoption_keeps_the_template_and_later_removals_work(bench, namespace, binary):
    child = deployment(namespace, env=env("A", "B"), pod={"serviceAccountName": "reader"})
    bench.create_as(binary, child)
    bench.edit({"template": {"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": "now"}}}})
    before = bench.live["spec"]

    await bench.apply(child)
    assert bench.live["spec"] == before
    assert await bench.apply(child) == []

    await bench.apply(deployment(namespace, env=env("A")))
    assert bench.container["env"] == env("A")
    assert "serviceAccountName" not in bench.pod


async def test_a_child_of_ours_that_kserve_has_updated_is_adopted_again(bench, namespace):
    await bench.apply(deployment(namespace, env=env("A")))
    await bench.apply(deployment(namespace, env=env("A"), args=["--serve"]))
    bench.edit_container(by="manager", env=env("A", "B"))
    before = bench.live["spec"]
    await bench.restart()

    await bench.apply(deployment(namespace, env=env("A", "B"), args=["--serve"]))
    assert bench.live["spec"] == before
    await bench.apply(deployment(namespace, env=env("A")))
    assert bench.container["env"] == env("A")


async def test_a_variable_that_is_set_twice_survives_adoption_and_change(bench, namespace):
    bench.create_as("manager", deployment(namespace, env=env("A", "A"), spec={"replicas": 4}))
    bench.edit({"template": {"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": "now"}}}})
    before = bench.live["spec"]
    await bench.apply(deployment(namespace, env=env("A", "A")))
    assert bench.live["spec"] == before
    assert await bench.apply(deployment(namespace, env=env("A", "A"))) == []

    for names in (("A", "B", "A"), ("B",)):
        await bench.apply(deployment(namespace, env=env(*names)))
        assert (bench.container["env"], bench.live["spec"]["replicas"]) == (env(*names), 4)


async def test_an_invalid_change_is_reported_and_changes_nothing(bench, namespace):
    await bench.apply(deployment(namespace))
    before = bench.live["spec"]
    with pytest.raises(Invalid, match="containerPort"):
        await bench.apply(deployment(namespace, ports=[{"containerPort": 70000}]))
    assert bench.live["spec"] == before


@pytest.mark.parametrize("seen", [True, False], ids=["cached", "not yet cached"])
async def test_somebody_elses_object_is_left_alone(bench, proxy, namespace, seen):
    if not seen:
        proxy.flowing.clear()
    theirs = deployment(namespace, args=["--theirs"])
    theirs["metadata"]["labels"] = {}
    created = bench.kube.create(theirs)
    if seen:
        stub = await eventually(lambda: bench.cache.get(bench.key))
        assert "spec" not in stub
    with pytest.raises(NotOwned, match="Deployment iris already exists and was made by someone else"):
        await bench.cluster.apply(bench.cache, deployment(namespace), owner=bench.owner)
    assert not any(is_controlled_by(each, bench.owner) for each in bench.cache.list(namespace))
    assert bench.live == created


async def test_an_orphan_with_the_owners_label_is_adopted(bench, namespace):
    bench.kube.create(deployment(namespace))
    await bench.apply(deployment(namespace))
    assert bench.live["metadata"]["ownerReferences"] == [owner_reference(bench.owner)]


async def test_a_deleted_child_leaves_the_cache_before_the_watch_says_so(bench, proxy, namespace):
    proxy.flowing.clear()
    for name in ("kept", "unwanted"):
        child = deployment(namespace)
        child["metadata"]["name"] = name
        await bench.cluster.apply(bench.cache, child, owner=bench.owner)
    await bench.cluster.delete(bench.cache, bench.cache.get(Key(namespace, "unwanted")))
    for found in (bench.kube.list(DEPLOYMENT), bench.cache.list(namespace)):
        assert [child["metadata"]["name"] for child in found] == ["kept"]


async def test_a_finalizer_is_never_written_over_somebody_elses(bench, proxy):
    cache = bench.cluster.watch(CONFIG_MAP)
    stale = await eventually(lambda: cache.get(Key(bench.kube.namespace, "owner")))
    proxy.flowing.clear()
    fresh = bench.kube.patch(CONFIG_MAP, "owner", {"metadata": {"finalizers": ["example.com/theirs"]}})
    with pytest.raises(Conflict):
        await bench.cluster.set_finalizer(cache, stale, "example.com/ours", present=True)

    both = await bench.cluster.set_finalizer(cache, fresh, "example.com/ours", present=True)
    assert both["metadata"]["finalizers"] == ["example.com/theirs", "example.com/ours"]
    left = await bench.cluster.set_finalizer(cache, both, "example.com/ours", present=False)
    assert left["metadata"]["finalizers"] == ["example.com/theirs"]

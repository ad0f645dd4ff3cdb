import json
import secrets

import pytest

from serving.kube.client import Client
from serving.kube.errors import Forbidden
from serving.kube.informer import Informer
from serving.kube.kinds import CONFIG_MAP
from serving.kube.objects import Key, Kind
from tests.harness.api_proxy import refusal
from tests.harness.waiting import eventually


def note(name, text="", namespace=None, **labels):
    metadata = {"name": name, "labels": labels} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"text": text}}


def texts(cache):
    return {obj["metadata"]["name"]: obj["data"]["text"] for obj in cache.list()}


def lists(proxy):
    return [query for method, _, query in proxy.requests if method == "GET" and "watch" not in query]


@pytest.fixture
async def cache(start_cluster, proxy):
    informer = start_cluster().watch(CONFIG_MAP)
    await informer.wait_synced()
    await eventually(lambda: proxy.open_watches)
    return informer


@pytest.fixture
def changes(cache):
    seen = []
    cache.subscribe(lambda old, new: seen.append(tuple(obj and obj["data"]["text"] for obj in (old, new))))
    return seen


async def test_changes_reach_subscribers_and_indexes(kube, cache, changes):
    cache.add_index("text", lambda obj: [obj["data"]["text"]])
    kube.apply(note("a", "one"))
    kube.apply(note("a", "two" * 100_000))  # Far longer than one read from the socket.
    kube.apply(note("a", "three"))
    [found] = await eventually(lambda: cache.lookup("text", "three"))
    assert found["kind"] == "ConfigMap"
    assert "managedFields" not in found["metadata"]
    assert cache.lookup("text", "one") == []

    kube.delete(CONFIG_MAP, "a")
    await eventually(lambda: not cache.list())
    assert changes == [(None, "one"), ("one", "two" * 100_000), ("two" * 100_000, "three"), ("three", None)]


async def test_a_failing_subscriber_or_index_stops_nothing(kube, cache):
    cache.subscribe(lambda old, new: 1 / 0)
    cache.add_index("broken", lambda obj: obj["missing"])
    kube.apply(note("a", "1"))
    kube.apply(note("b", "2"))
    await eventually(lambda: texts(cache) == {"a": "1", "b": "2"})


async def test_a_closed_watch_resumes_without_a_list(kube, proxy, cache):
    kube.apply(note("a", "1"))
    await eventually(lambda: texts(cache) == {"a": "1"})
    proxy.close_watches()
    kube.apply(note("a", "2"))
    await eventually(lambda: texts(cache) == {"a": "2"})
    assert lists(proxy) == [{"resourceVersion": "0", "limit": "500"}]


@pytest.mark.parametrize("how", ["error event", "http status"])
async def test_an_expired_watch_relists_and_reports_what_it_missed(kube, proxy, cache, changes, how):
    for name in ("changed", "deleted", "same"):
        kube.apply(note(name, name))
    await eventually(lambda: len(cache.list()) == 3)
    changes.clear()
    proxy.flowing.clear()
    kube.apply(note("changed", "new"))
    kube.delete(CONFIG_MAP, "deleted")

    if how == "error event":
        await proxy.expire_watches()
    else:
        # The list at the last version has expired too, so only one with no version is answered.
        proxy.refuse = lambda request: refusal(410, "Expired") if "resourceVersion" in request.query else None
        proxy.close_watches()
    await eventually(lambda: len(lists(proxy)) > (1 if how == "error event" else 2))
    proxy.refuse = lambda request: None
    proxy.flowing.set()
    await eventually(lambda: texts(cache) == {"changed": "new", "same": "same"})
    assert sorted(changes) == [("changed", "new"), ("deleted", None)]


async def test_our_own_writes_never_give_way_to_a_lagging_watch(kube, client, proxy, cache, changes, namespace):
    proxy.flowing.clear()
    for text in ("1", "2"):
        written = cache.written(await client.apply(CONFIG_MAP, note("a", text, namespace)))
    await client.delete(CONFIG_MAP, Key(namespace, "a"))
    cache.deleted(written)
    cache.written(await client.apply(CONFIG_MAP, note("a", "3", namespace)))
    assert texts(cache) == {"a": "3"}

    kube.apply(note("last", "end"))
    proxy.flowing.set()
    await eventually(lambda: len(cache.list()) == 2)
    assert changes == [(None, "1"), ("1", "2"), ("2", None), (None, "3"), (None, "end")]


async def test_a_late_answer_does_not_bring_a_deleted_object_back(kube, cache, changes):
    answer = kube.apply(note("a", "1"))
    kube.delete(CONFIG_MAP, "a")
    await eventually(lambda: len(changes) == 2)
    cache.written(answer)
    assert texts(cache) == {}


def versioned(text, version):
    obj = note("a", text, "n")
    obj["metadata"] |= {"uid": "u", "resourceVersion": str(version)}
    return obj


async def test_a_list_from_before_our_write_keeps_the_write(client):
    cache = Informer(client, CONFIG_MAP)
    cache.replace(None, [], "10")
    cache.written(versioned("ours", 20))
    cache.replace(None, [], "15")
    assert texts(cache) == {"a": "ours"}


async def test_a_cache_follows_etcd_back_to_a_backup(client):
    cache = Informer(client, CONFIG_MAP)
    cache.replace(None, [versioned("lost", 20)], "20")
    cache.replace(None, [versioned("restored", 5)], "8")
    assert texts(cache) == {"a": "restored"}


async def test_selectors_and_namespaces_are_applied_by_the_server(kube, proxy, start_cluster, namespace):
    others = [f"{namespace}-{suffix}" for suffix in ("watched", "ignored")]
    for name in others:
        kube.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    for name in (namespace, *others):
        kube.apply(note("wanted", name, name, pick="me"))
        kube.apply(note("other", name, name))
    cache = start_cluster([namespace, others[0]]).watch(CONFIG_MAP, labels="pick=me")
    await eventually(lambda: sorted(cache.keys()) == [Key(namespace, "wanted"), Key(others[0], "wanted")])
    assert all("/namespaces/" in path for _, path, _ in proxy.requests)


@pytest.fixture
def thing():
    """A kind that is not served yet."""
    return Kind(f"g{secrets.token_hex(4)}.example.com/v1", "Thing", "things")


def definition(kind):
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": str(kind)},
        "spec": {
            "group": kind.group,
            "scope": "Namespaced",
            "names": {"kind": kind.name, "plural": kind.plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}],
        },
    }


async def test_an_optional_kind_comes_and_goes_with_its_crd(kube, start_cluster, thing):
    cache = start_cluster().watch(thing, optional=True)
    announced = []
    cache.on_availability(lambda: announced.append(cache.available))
    await cache.wait_synced()
    assert not cache.available

    kube.apply_all([definition(thing), {"apiVersion": thing.api_version, "kind": "Thing", "metadata": {"name": "one"}}])
    await eventually(lambda: len(cache.list()) == 1)
    kube.delete("CustomResourceDefinition", str(thing))
    await eventually(lambda: announced == [True, False])
    assert cache.list() == []


async def test_an_object_nested_too_deeply_for_python_stops_nothing(kube, start_cluster, thing):
    def create(name):
        obj = {"apiVersion": thing.api_version, "kind": "Thing", "metadata": {"name": name}, "a": "here", "z": ']"['}
        body = json.dumps(obj).replace('"here"', "[" * 3000 + '"]"' + "]" * 3000)
        kube.http.post(kube.path(thing), content=body, headers={"Content-Type": "application/json"}).raise_for_status()

    kube.apply_all([definition(thing)])
    create("listed")
    cache = start_cluster().watch(thing)
    await cache.wait_synced()
    create("watched")
    await eventually(lambda: [obj["z"] for obj in cache.list()] == [']"[', ']"['])


async def test_a_forbidden_list_names_the_rule_to_add(api_server, namespace):
    async with await Client.connect(api_server.kubeconfig_for(namespace, "nobody")) as client:
        with pytest.raises(Forbidden, match="add the rule") as raised:
            await client.list(CONFIG_MAP, namespace)
    rule = '{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list"]}'
    assert f"{rule} to a Role in namespace {namespace}" in str(raised.value)

import pytest

from serving.kube.errors import ApiError, NotLeading, TooManyRequests, Unreachable
from serving.kube.kinds import CONFIG_MAP, NAMESPACE
from serving.kube.objects import Key
from tests.harness.api_proxy import refusal

DEFAULT = Key("", "default")


def note(namespace, name="note"):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": namespace}}


@pytest.mark.parametrize("code", [429, 500, 503])
async def test_an_answer_with_retry_after_is_retried(client, proxy, namespace, code):
    proxy.refuse = lambda request: refusal(code, retry_after=0) if len(proxy.requests) <= 3 else None
    await client.create(CONFIG_MAP, note(namespace))
    assert client.transport.requests == {(str(code), "POST"): 3, ("201", "POST"): 1}


async def test_retries_end_after_ten(client, proxy):
    proxy.refuse = lambda request: refusal(429, retry_after=0)
    with pytest.raises(TooManyRequests):
        await client.get(NAMESPACE, DEFAULT)
    assert len(proxy.requests) == 11


async def test_an_answer_without_retry_after_is_not_retried(client, proxy):
    proxy.refuse = lambda request: refusal(500)
    with pytest.raises(ApiError, match="refused with 500"):
        await client.get(NAMESPACE, DEFAULT)
    assert len(proxy.requests) == 1


async def test_after_a_lost_answer_only_a_read_is_repeated(client, proxy, namespace):
    proxy.lose_answer = lambda request: len(proxy.requests) <= 4
    with pytest.raises(Unreachable):
        await client.create(CONFIG_MAP, note(namespace))
    assert await client.get(CONFIG_MAP, Key(namespace, "note"))
    assert [method for method, _, _ in proxy.requests] == ["POST", "GET", "GET", "GET", "GET"]


async def test_a_list_follows_its_pages(client, kube, namespace, monkeypatch):
    monkeypatch.setattr("serving.kube.client.PAGE_SIZE", "2")
    for index in range(5):
        await client.create(CONFIG_MAP, note(namespace, f"n{index}"))
    assert (len(await client.list(CONFIG_MAP, namespace)), client.transport.requests["200", "GET"]) == (5, 3)


@pytest.mark.parametrize("name", ["", "..", "../secrets/key", "note?watch=1", "note#x", "%2e%2e", "nöte"])
async def test_a_name_stays_a_name(client, kube, namespace, name):
    kube.create(note(namespace))
    assert await client.get(CONFIG_MAP, Key(namespace, name)) is None


async def test_the_fence_is_asked_again_once_connected(client, kube, namespace):
    asked = []

    def fence():
        asked.append(True)
        if len(asked) > 1:
            raise NotLeading("leader election lost")

    client.transport.fence = fence
    with pytest.raises(NotLeading):
        await client.create(CONFIG_MAP, note(namespace))
    assert await client.get(CONFIG_MAP, Key(namespace, "note")) is None

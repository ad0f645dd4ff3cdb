"""One activator on a real API server. The test plays the manager and the kubelet."""

import asyncio
import contextlib

import prometheus_client as prometheus
import pytest
from msgspec.structs import replace

from salver.local.ports import free_port
from serving.kube.client import Client
from serving.kube.cluster import Cluster
from serving.kube.objects import Key
from serving.scale_to_zero.activator.activator import Activator
from serving.scale_to_zero.activator.queue import WakeQueue
from serving.scale_to_zero.activator.service_proxy import Shared
from serving.scale_to_zero.endpoints import render_lease
from serving.scale_to_zero.records import BUSY, IDLE, Port, Target, claims_of, lease_name
from tests.harness.api_proxy import ApiProxy, refusal
from tests.harness.grpc_channels import grpc_channel
from tests.harness.http_peers import echo, on_uvloop
from tests.harness.waiting import eventually


class Scene:
    def __init__(self, peers, server, kube):
        self._peers, self._server, self._kube = peers, server, kube
        self.registry, self.stop = prometheus.CollectorRegistry(), asyncio.Event()
        self.port = free_port()

    async def start(self, pod_port, kubeconfig=None, **fields):
        namespace = self._kube.namespace
        fields = {"idle_seconds": 600, "wake_seconds": 600} | fields
        self.target = Target(namespace=namespace, name="m", app="m", ports=(Port(80, self.port, pod_port),), **fields)
        self._kube.create(render_lease(self.target, namespace))
        client = await Client.connect(kubeconfig or self._server.kubeconfig())
        await self._peers.stack.enter_async_context(client)
        cluster = Cluster(client, namespaces=[namespace])
        self.shared = Shared("127.0.0.1", WakeQueue(2, 100, self.registry))
        activator = Activator(cluster, Key(namespace, "one"), self.shared)
        self._peers.stack.callback(asyncio.create_task(cluster.run()).cancel)
        await cluster.wait_synced()
        self.serving = asyncio.create_task(activator.serve(self.stop))
        self._peers.stack.callback(self.serving.cancel)
        await self.claim_is(IDLE)
        self.client = await self._peers.client(self.port)
        return self

    def add_pod(self, name="pod", app="m", ready=True, address="127.0.0.1"):
        metadata = {"name": name, "labels": {"app": app, "serving.kserve.io/inferenceservice": "m"}}
        spec = {"containers": [{"name": "c", "image": "i"}]}
        self._kube.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        status = {"podIP": address, "conditions": [{"type": "Ready", "status": str(ready)}]}
        self._kube.patch("Pod", name, {"status": status}, subresource="status")

    def retarget(self, **fields):
        annotations = replace(self.target, **fields).as_annotation()
        self._kube.patch("Lease", lease_name(self.target.key), {"metadata": {"annotations": annotations}})

    async def shorten_idle_time(self):
        """Returns once the activator has the new value, which it shows by opening a port that came with it."""
        ports = (*self.target.ports, marker := Port(81, free_port(), 1))
        self.retarget(idle_seconds=0.01, ports=ports)

        async def listens():
            with contextlib.suppress(ConnectionRefusedError):
                return await self._peers.connect(marker.activator)

        await eventually(listens)

    def post(self, body="hi"):
        return asyncio.create_task(self.client.post("/", content=body))

    async def claim_is(self, claim):
        await eventually(lambda: claims_of(self._kube.get("Lease", lease_name(self.target.key))) == {"one": claim})

    async def waiting_are(self, count):
        labels = {"namespace": self._kube.namespace, "service": "m"}
        await eventually(lambda: self.registry.get_sample_value("salver_activator_waiting_requests", labels) == count)


@on_uvloop
async def test_requests_wait_in_a_bounded_queue_for_a_ready_pod_of_their_own(peers, api_server, kube):
    scene = await Scene(peers, api_server, kube).start(await peers.serve(echo))
    scene.add_pod("starting", ready=False)
    scene.add_pod("another", app="other")
    small, large = scene.post(), scene.post("x" * 3_000_000)
    await scene.waiting_are(2)
    await scene.claim_is(BUSY)

    overflow = await scene.post()
    assert (overflow.status_code, overflow.headers["retry-after"]) == (503, "5")
    assert not (small.done() or large.done())

    scene.add_pod()
    assert ((await small).text, len((await large).text)) == ("hi", 3_000_000)


@on_uvloop
async def test_a_pod_that_is_about_to_be_scaled_away_gets_no_request(peers, api_server, kube):
    scene = Scene(peers, api_server, kube)
    scene.add_pod()
    await scene.start(await peers.serve(echo), asleep_at=1, wake_seconds=0.05)
    timed_out = await scene.post()
    assert (timed_out.status_code, timed_out.headers["retry-after"]) == (503, "5")

    scene.retarget(asleep_at=None, wake_seconds=600)

    async def answered():
        return (await scene.post()).text == "hi"

    await eventually(answered)


@pytest.mark.parametrize(("refused_with", "answer"), [(403, 503), (500, 200)])
@on_uvloop
async def test_only_an_outage_lets_requests_pass_unclaimed(peers, api_server, kube, tmp_path, refused_with, answer):
    proxy = await peers.stack.enter_async_context(ApiProxy(api_server, tmp_path))
    scene = Scene(peers, api_server, kube)
    scene.add_pod()
    await scene.start(await peers.serve(echo), proxy.kubeconfig, wake_seconds=0.3 if answer == 503 else 600)
    proxy.refuse = lambda request: refusal(refused_with) if request.method == "PATCH" else None
    assert (await scene.post()).status_code == answer


@on_uvloop
async def test_a_pod_that_refuses_connections_is_passed_over(peers, api_server, kube):
    scene = Scene(peers, api_server, kube)
    scene.add_pod("dead", address="127.0.0.2")
    scene.add_pod()
    await scene.start(await peers.serve(echo))
    assert [(await scene.post()).text for _ in range(10)] == ["hi"] * 10


@on_uvloop
async def test_a_caller_that_hangs_up_leaves_the_queue_and_the_claim_lapses(peers, api_server, kube):
    scene = await Scene(peers, api_server, kube).start(await peers.serve(echo))
    _, writer = await peers.connect(scene.port, b"POST / HTTP/1.1\r\ncontent-length: %d\r\n\r\n" % 2**25 + bytes(2**24))
    await scene.waiting_are(1)
    await scene.shorten_idle_time()
    await scene.claim_is(BUSY)
    writer.close()
    await scene.waiting_are(0)
    await scene.claim_is(IDLE)
    await eventually(lambda: scene.shared.budget.used < 2**16)


@on_uvloop
async def test_without_its_lease_a_service_is_not_reachable(peers, api_server, kube):
    scene = await Scene(peers, api_server, kube).start(await peers.serve(echo))
    waiting = scene.post()
    await scene.waiting_are(1)
    kube.delete("Lease", lease_name(scene.target.key))
    assert (await waiting).status_code == 503
    with pytest.raises(ConnectionRefusedError):
        await peers.connect(scene.port)


@pytest.mark.disruptive
@on_uvloop
async def test_one_that_is_stopping_still_answers_what_it_holds(peers, api_server, kube):
    scene = await Scene(peers, api_server, kube).start(await peers.serve(echo))
    waiting = scene.post()
    await scene.waiting_are(1)
    scene.stop.set()
    scene.add_pod()
    assert (await waiting).text == "hi"
    await scene.serving


@on_uvloop
async def test_grpc_calls_wake_and_hold_a_service_but_an_open_channel_does_not(peers, api_server, kube):
    grpc = pytest.importorskip("grpc")
    began, may_end = asyncio.Event(), asyncio.Event()

    async def reverse(request, _):
        if request == b"slow":
            began.set()
            await may_end.wait()
        return request[::-1]

    server = grpc.aio.server()
    methods = {"Reverse": grpc.unary_unary_rpc_method_handler(reverse)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("test", methods)])
    pod_port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    peers.stack.push_async_callback(server.stop, None)
    scene = await Scene(peers, api_server, kube).start(pod_port)

    async with grpc_channel(scene.port) as channel:
        call = channel.unary_unary("/test/Reverse")
        first, second = call(b"abc" * 500_000), call(b"de")
        await scene.waiting_are(2)
        with pytest.raises(grpc.aio.AioRpcError, match=r"UNAVAILABLE\s.*too many requests already wait"):
            await call(b"one too many")
        await scene.claim_is(BUSY)
        scene.add_pod()
        assert (await first, await second) == (b"cba" * 500_000, b"ed")
        await channel.wait_for_state_change(grpc.ChannelConnectivity.READY)  # Its next connection is relayed.

        slow = call(b"slow")
        await began.wait()
        await scene.shorten_idle_time()
        await scene.claim_is(BUSY)
        may_end.set()
        assert await slow == b"wols"

        await scene.claim_is(IDLE)
        scene.retarget(idle_seconds=600)
        assert await call(b"again") == b"niaga"


@on_uvloop
async def test_a_relayed_channel_moves_on_from_a_pod_that_is_not_ready(peers, api_server, kube):
    grpc = pytest.importorskip("grpc")
    pod_port = free_port()
    for address in ("127.0.0.1", "127.0.0.2"):

        async def name(_request, _context, address=address):
            return address.encode()

        methods = {"Name": grpc.unary_unary_rpc_method_handler(name)}
        server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("test", methods)])
        server.add_insecure_port(f"{address}:{pod_port}")
        await server.start()
        peers.stack.push_async_callback(server.stop, None)
    scene = await Scene(peers, api_server, kube).start(pod_port)
    scene.add_pod("old")

    def channel():
        return grpc_channel(scene.port)

    async with channel() as waking:
        await waking.unary_unary("/test/Name")(b"")
    async with channel() as relayed:
        call = relayed.unary_unary("/test/Name")
        assert await call(b"") == b"127.0.0.1"
        scene.add_pod("new", address="127.0.0.2")
        kube.patch("Pod", "old", {"status": {"conditions": []}}, subresource="status")

        async def has_moved():
            return await call(b"") == b"127.0.0.2"

        await eventually(has_moved)

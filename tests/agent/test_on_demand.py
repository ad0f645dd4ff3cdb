"""Models that load on demand, in real agents beside real servers."""

import signal
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from serving.pod.server.protocols.grpc_messages import message
from tests.harness.agent import ModelServer, Peer
from tests.harness.model_pods import (
    CRASHES_ON_LOAD,
    CRASHES_ON_PREDICT,
    MIB,
    entry,
    grpc_call,
    grpc_predict,
    heavy_model,
    slowly_loading_model,
    traffic,
)
from tests.harness.waiting import wait_for

ROOM_FOR_THREE = "250Mi"


def numbered(file_server, count, memory="1Mi", **marks):
    return [entry(f"m{n}", file_server.model(n), memory, **{"checked": True} | marks) for n in range(count)]


def with_grpc(folder):
    return ModelServer(folder, "--enable_grpc=true", "--grpc_port=0")


def test_any_pod_answers_in_any_protocol_and_only_the_home_loads(model_pods, file_server):
    model_pods.list(*numbered(file_server, 8))
    first, _ = pods = model_pods.start("p", "q", server=with_grpc)
    assert first.post("/v2/repository/index").json()[0] == {"name": "m0", "state": "READY", "reason": ""}
    assert first.agent.http.get("/v1/models").json() == {"models": [f"m{n}" for n in range(8)]}
    assert [pod.agent.http.get("/v2/models/m1/ready").json()["ready"] for pod in pods] == [True, True]
    assert not file_server.seen

    for pod in pods:
        port, codings = pod.agent.port, (None, grpc.Compression.Gzip)
        assert [grpc_predict(port, f"m{n}", compression=codings[n % 2]) for n in range(8)] == list(range(8))
        assert grpc_call(port, "ModelReady", message("Named")(name="m3"), "Flag").value
        assert len(grpc_call(port, "RepositoryIndex", message("Empty")(), "Index").models) == 8
        with pytest.raises(grpc.RpcError) as refused:
            grpc_predict(port, "absent")
        assert refused.value.code() is grpc.StatusCode.NOT_FOUND
        assert [pod.predict(name) for name in ("m0", "m%37", "absent")] == [0, 7, "HTTP 404"]
        tensor = {"name": "x", "shape": [1, 1], "datatype": "FP32", "data": [0]}
        answer = pod.post("/v2/models/m5/infer", json={"inputs": [tensor]}, headers={"salver-sibling": "forged 0"})
        assert (answer.json()["outputs"][0]["data"], "salver-sibling" in answer.headers) == ([5], False)

    homes = {f"m{n}": model_pods.home(f"m{n}") for n in range(8)}
    assert [pod.loaded() for pod in pods] == [{name for name in homes if homes[name] is pod} for pod in pods]
    assert (len(file_server.seen), set(homes.values())) == (8, set(pods))
    counts = [pod.cache()["counts"] for pod in pods]
    assert [sum(each[name] for each in counts) for name in ("misses", "hits")] == [8, 14]
    assert 'salver_model_cache_requests_total{result="miss"}' in first.page("/metrics").text

    sibling_port = f"http://127.0.0.1:{first.sibling_port}"
    for path in ("/v1/models/m0:predict", "/salver/v1/greeting"):
        assert first.post(sibling_port + path, headers={"salver-sibling": "forged 0"}).status_code == 403


@pytest.mark.disruptive
class TestOnePod:
    def test_requests_share_one_load_and_wait_only_so_long(self, model_pods, file_server):
        release = file_server.hold(uri := file_server.model(0))
        model_pods.list(*numbered(file_server, 2), loadSeconds=0.2)
        (pod,) = model_pods.start("p")
        late = pod.post("/v1/models/m0:predict", json={"instances": [[0]]})
        assert (late.status_code, "still loading" in late.text) == (503, True)
        model_pods.list(*numbered(file_server, 2))
        with ThreadPoolExecutor(8) as threads:
            answers = threads.map(pod.predict, ["m0"] * 8)
            wait_for(lambda: pod.cache()["counts"]["misses"] == 9)
            assert pod.predict("m1") == 1
            release.set()
            assert list(answers) == [0] * 8
        assert file_server.downloads(uri) == 1

    def test_the_least_recently_used_leave_memory_and_then_the_disk(self, model_pods, file_server):
        models = numbered(file_server, 6, ROOM_FOR_THREE)
        model_pods.list(*models)
        (pod,) = model_pods.start("p")
        revision = pod.agent.report()["revision"]
        assert [pod.predict(f"m{n}") for n in (0, 1, 2, 0, 3, 1)] == [0, 1, 2, 0, 3, 1]
        assert (pod.loaded(), len(file_server.seen)) == ({"m0", "m3", "m1"}, 4)
        assert set(pod.server.http.get("/v1/models").json()["models"]) == pod.loaded()
        assert {path.name for path in pod.models.glob("m*")} == pod.loaded()
        assert pod.agent.report()["revision"] == revision

        model_pods.list(*models, diskBytes=pod.cache()["disk_used"] + 10)
        assert [pod.predict(f"m{n}") for n in (4, 0, 2)] == [4, 0, 2]
        assert [file_server.downloads(each["modelSpec"]["storageUri"]) for each in models[:3]] == [1, 1, 2]

        model_pods.list(models[0])
        wait_for(lambda: pod.on_disk() == ["m0"] and pod.loaded() == {"m0"})
        assert pod.predict("m2") == "HTTP 404"

    def test_models_that_take_more_than_they_declare_stay_under_the_limit(self, model_pods, file_server):
        uris = [file_server.put(f"{n}/model.pkl", heavy_model(n, 20)) for n in range(20)]
        model_pods.list(*(entry(f"m{n}", uri, checked=True) for n, uri in enumerate(uris)))
        (pod,) = model_pods.start("p", limit_mib=300)
        assert [pod.predict(f"m{n}") for n in range(20)] == list(range(20))
        assert 4 < len(pod.loaded()) < 14
        assert pod.server.peak_bytes() < 300 * MIB

    def test_a_working_set_that_does_not_fit_is_refused_in_part(self, model_pods, file_server):
        # Loads must take most of the time, even when a busy machine slows the callers.
        uris = [file_server.put(f"{n}/model.pkl", slowly_loading_model(n, 0.1)) for n in range(12)]
        model_pods.list(*(entry(f"m{n}", uri, ROOM_FOR_THREE, checked=True) for n, uri in enumerate(uris)))
        (pod,) = model_pods.start("p")
        assert [pod.predict(f"m{n % 12}") for n in range(72)] == [n % 12 for n in range(72)]  # Nobody else waits.

        def loads_in_30_hits():
            before = pod.cache()["counts"]
            wait_for(lambda: pod.cache()["counts"]["hits"] > before["hits"] + 30)
            return pod.cache()["counts"]["loads"] - before["loads"]

        with traffic(model_pods, [f"m{n}" for n in range(12)]) as answers:
            wait_for(lambda: pod.cache()["counts"]["refused"] > 20)
            # The protection lapses every ten seconds, and a count that spans a lapse shows many loads.
            wait_for(lambda: loads_in_30_hits() < 3)
        assert all(answer in (int(model[1:]), "HTTP 503") for model, answer in answers)

    def test_a_new_model_is_checked_and_one_with_min_copies_is_kept(self, model_pods, file_server):
        kept = entry("kept", file_server.model(9), ROOM_FOR_THREE, checked=True, minCopies=1)
        others = numbered(file_server, 4, ROOM_FOR_THREE)
        model_pods.list(kept, *others)
        (pod,) = model_pods.start("p")
        assert pod.loaded() == {"kept"}
        assert [pod.predict(f"m{n}") for n in range(4)] == [0, 1, 2, 3]
        new = [entry(f"n{n}", file_server.model(n), ROOM_FOR_THREE) for n in range(3)]
        bad = entry("bad", file_server.put("bad/model.pkl", b"no pickle"))
        model_pods.list(kept, *others, *new, bad, entry("vast", file_server.model(1), "1000Mi"))
        states = {"n0": "Loaded", "n1": "Loaded", "n2": "Loaded", "bad": "LoadFailed", "vast": "NoRoom"}
        wait_for(lambda: pod.agent.states() == states)
        assert {"kept", "m3"} <= pod.loaded()
        assert (pod.predict("bad"), pod.agent.http.get("/v1/models/bad").status_code) == ("HTTP 503", 503)

    def test_a_checked_model_that_this_pod_could_never_hold_is_reported_unasked(self, model_pods, file_server):
        model_pods.list(*numbered(file_server, 1, "200Mi"))
        (pod,) = model_pods.start("p", limit_mib=256)
        wait_for(lambda: pod.agent.states() == {"m0": "NoRoom"})
        assert pod.predict("m0") == "HTTP 503"

    def test_a_model_that_is_created_anew_is_fetched_anew(self, model_pods, file_server):
        def create(number):
            model = entry("a", file_server.put("model.pkl", heavy_model(number, 0)), checked=True)
            model["modelSpec"]["uid"] = str(number)
            model_pods.list(model)

        create(1)
        (pod,) = model_pods.start("p")
        assert pod.predict("a") == 1
        create(2)
        assert pod.predict("a") == 2

    def test_a_restarted_agent_or_server_goes_on_from_the_disk(self, model_pods, file_server):
        model_pods.list(*numbered(file_server, 5, ROOM_FOR_THREE))
        (pod,) = model_pods.start("p")
        for program in (pod.server, pod.agent, None):
            assert [pod.predict(f"m{n}") for n in range(5)] == list(range(5))
            assert set(pod.server.http.get("/v1/models").json()["models"]) == {"m2", "m3", "m4"}
            if program:
                program.kill()
                program.start()
        assert len(file_server.seen) == 5


@pytest.mark.disruptive
class TestSeveralPods:
    def test_a_new_version_fails_no_request_even_if_it_is_broken(self, model_pods, file_server):
        model_pods.list(old := entry("a", file_server.model(1), checked=True))
        model_pods.start("p", "q")
        home = model_pods.home("a")
        with traffic(model_pods, ["a"]) as answers:
            model_pods.list(entry("a", f"{file_server.url}/absent", previous=old["modelSpec"]))
            wait_for(lambda: home.agent.states() == {"a": "DownloadFailed"} and answers["a", 1] > 100)
            model_pods.list(entry("a", file_server.model(2), previous=old["modelSpec"]))
            wait_for(lambda: all(pod.agent.states()["a"] in ("Loaded", "Listed") for pod in model_pods.ready))
            assert [pod.predict("a") for pod in model_pods.ready] == [2, 2]
        assert {answer for _, answer in answers} <= {1, 2}

    def test_busy_models_are_warm_before_they_move_and_a_kill_fails_nothing_elsewhere(self, model_pods, file_server):
        model_pods.list(*numbered(file_server, 12))
        names = [f"m{n}" for n in range(12)]
        first, second = model_pods.start("p", "q")
        with traffic(model_pods, names) as answers:
            wait_for(lambda: sum(pod.page("/metrics").text.count("busy_model{") for pod in model_pods.ready) >= 12)
            wait_for(lambda: min(answers.values()) > 40)
            (third,) = model_pods.start("r")
            model_pods.stop(first)
            wait_for(lambda: first.agent.process.poll() == 0)
        assert set(answers) == {(name, int(name[1:])) for name in names}
        assert (third.cache()["counts"]["misses"], third.cache()["counts"]["hits"] > 0) == (0, True)

        model_pods.stop(third, signal.SIGKILL)
        assert [second.predict(name) for name in names] == list(range(12))

    def test_a_busy_model_gets_more_copies(self, model_pods, file_server):
        model_pods.list(entry("a", file_server.put("model.pkl", heavy_model(1, 0, seconds=0.02)), checked=True))
        pods = model_pods.start("p", "q")
        with traffic(model_pods, ["a"], callers=6) as answers:
            wait_for(lambda: all(pod.cache()["counts"]["hits"] > 20 for pod in pods))
        assert list(answers) == [("a", 1)]

    def test_pods_that_disagree_or_meet_a_stranger_answer_rightly(self, model_pods, file_server, running):
        stranger = running(Peer(lambda seen: (200, {}, b'{"pod": "z", "process": "z", "state": "serving"}')))
        model_pods.list(*(models := numbered(file_server, 12)))
        first, second, third = pods = model_pods.start("p", "q", "r")
        first.know(second.sibling_port, stranger.port)
        second.know(third.sibling_port)
        third.mount(models[:3])
        wait_for(lambda: [pod.cache()["siblings"] for pod in pods] == [1, 1, 2] and third.cache()["listed"] == 3)
        assert [[pod.predict(f"m{n}") for n in range(12)] for pod in pods[:2]] == [list(range(12))] * 2
        assert {seen.path for seen in stranger.seen} == {"/salver/v1/greeting"}

    def test_a_home_whose_list_is_behind_does_not_answer_with_the_old_version(self, model_pods, file_server):
        model_pods.list(entry("a", file_server.model(1), checked=True))
        (other,) = set(model_pods.start("p", "q")) - {model_pods.home("a")}
        assert other.predict("a") == 1
        before = other.agent.report()["listDigest"]
        other.mount([entry("a", file_server.model(2), checked=True)])
        wait_for(lambda: other.agent.report()["listDigest"] != before)
        assert other.predict("a") == 2

    @pytest.mark.parametrize(
        ("content", "checked", "most"),
        [(CRASHES_ON_LOAD, False, 1), (CRASHES_ON_LOAD, True, 2), (CRASHES_ON_PREDICT, True, 2)],
        ids=["a new one", "one that has loaded before", "in a prediction"],
    )
    def test_a_model_that_crashes_the_server_is_set_aside(self, model_pods, file_server, content, checked, most):
        model_pods.list(*(others := numbered(file_server, 6)))
        first, second = pods = model_pods.start("p", "q")
        with first.restarting() as here, second.restarting() as there:
            model_pods.list(*others, entry("a", file_server.put("model.pkl", content), checked=checked))
            wait_for(lambda: first.predict("a") and all(pod.agent.states() == {"a": "CrashedServer"} for pod in pods))
            assert [[pod.predict(f"m{n}") for n in range(6)] for pod in pods] == [list(range(6))] * 2
            assert [pod.predict("a") for pod in pods] == ["HTTP 503"] * 2
        assert 1 <= len(here + there) <= most

"""The puller in a real agent, beside a real `salver model-server`."""

import json
import os
import shutil
import threading
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.harness.agent import Agent, ModelServer, Peer, constant_model, list_models, mount
from tests.harness.waiting import wait_for


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pod") / "models"
    folder.mkdir()
    with ModelServer(folder) as server:
        yield server, folder


@pytest.fixture
def pod(shared_server, tmp_path):
    server, models = shared_server
    configs = tmp_path / "configs"

    def start(port=server.port, **uris):
        list_models(configs, **uris)
        return agents.enter_context(
            Agent(tmp_path, port, "--enable-puller", "--config-dir", configs, "--model-dir", models)
        )

    with ExitStack() as agents:
        yield SimpleNamespace(server=server, models=models, configs=configs, start=start)
    for entry in server.http.post("/v2/repository/index", json={}).json():
        server.http.post(f"/v2/repository/models/{entry['name']}/unload", json={})
    for path in models.iterdir():
        shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink()


def folders(pod):
    return sorted(path.name for path in pod.models.iterdir() if path.is_dir())


def test_models_come_change_and_go(pod, file_server):
    one, two, three = map(file_server.model, (1, 2, 3))
    agent = pod.start(a=one, b=two)
    wait_for(agent.is_ready)
    assert (pod.server.predict("a"), pod.server.predict("b")) == (1, 2)
    (marker,) = (pod.models / "a").glob("SUCCESS.*")
    assert json.loads(marker.read_text()) == {"storageUri": one, "framework": "sklearn", "memory": "1Mi"}
    assert [path.stat().st_mode & 0o777 for path in (pod.models / "a", pod.models / "a/model.joblib")] == [0o777, 0o666]

    list_models(pod.configs, a=three)
    wait_for(lambda: pod.server.predict("a") == 3 and folders(pod) == ["a"])
    assert pod.server.predict("b") is None

    list_models(pod.configs, a=three, c=two)
    wait_for(lambda: agent.states() == {"a": "Loaded", "c": "Loaded"})
    assert file_server.downloads(three) == 1

    list_models(pod.configs, a=one)
    wait_for(lambda: pod.server.predict("a") == 1)
    assert agent.metric('salver_agent_models{state="LoadFailed"}') == 0


def test_not_ready_until_every_initial_model_was_tried(pod, file_server):
    slow = file_server.model(1)
    release = file_server.hold(slow)
    agent = pod.start(slow=slow, quick=file_server.model(2), absent=f"{file_server.url}/absent")
    wait_for(lambda: agent.states() == {"slow": "Loading", "quick": "Loaded", "absent": "DownloadFailed"})
    assert not agent.is_ready()
    release.set()
    wait_for(agent.is_ready)
    assert pod.server.predict("slow") == 1


def test_a_failure_names_its_cause_and_is_retried(pod, file_server):
    corrupt = file_server.put("2/model.joblib", b"not a pickle")
    agent = pod.start(late=f"{file_server.url}/1/model.joblib", corrupt=corrupt, signed=f"{file_server.url}/x?sig=hush")
    wait_for(agent.is_ready)
    models = agent.report()["models"]
    assert models["late"]["message"].endswith("/1/model.joblib: the server answered 404 Not Found")
    assert (models["corrupt"]["state"], "model.joblib" in models["corrupt"]["message"]) == ("LoadFailed", True)
    assert "hush" not in json.dumps(models) + agent.log()

    file_server.model(1), file_server.model(2)
    wait_for(lambda: (pod.server.predict("late"), pod.server.predict("corrupt")) == (1, 2))


def test_a_failed_update_leaves_the_old_version_serving(pod, file_server):
    def is_as_it_was(name):
        says_so = agent.report()["models"][name]["message"].endswith("the previous version is still serving")
        return says_so and (pod.models / name / "model.joblib").read_bytes() == constant_model(1)

    agent = pod.start(**dict.fromkeys("ab", file_server.model(1)))
    wait_for(agent.is_ready)
    list_models(pod.configs, a=f"{file_server.url}/absent", b=file_server.put("bad/model.joblib", b"not a pickle"))
    wait_for(lambda: agent.states() == {"a": "DownloadFailed", "b": "LoadFailed"})
    wait_for(lambda: folders(pod) == ["a", "b"] and is_as_it_was("a") and is_as_it_was("b"))
    assert (pod.server.predict("a"), pod.server.predict("b")) == (1, 1)


def test_models_that_the_server_has_lost_are_loaded_again_from_disk_even_during_a_slow_update(pod, file_server):
    old, other, slow = map(file_server.model, (1, 2, 3))
    agent = pod.start(a=old, b=other)
    wait_for(agent.is_ready)
    release = file_server.hold(slow)
    list_models(pod.configs, a=slow, b=other)
    wait_for(lambda: file_server.downloads(slow))
    for name in "ab":
        pod.server.http.post(f"/v2/repository/models/{name}/unload", json={}).raise_for_status()
    wait_for(lambda: (pod.server.predict("a"), pod.server.predict("b")) == (1, 2) and agent.is_ready())
    assert (file_server.downloads(old), file_server.downloads(other)) == (1, 1)
    release.set()
    wait_for(lambda: pod.server.predict("a") == 3)


def test_a_killed_agent_resumes(pod, file_server):
    kept, slow = file_server.model(1), file_server.model(3)
    agent = pod.start(kept=kept, gone=file_server.model(2))
    wait_for(agent.is_ready)
    release = file_server.hold(slow)
    list_models(pod.configs, kept=kept, gone=file_server.model(2), slow=slow)
    wait_for(lambda: file_server.downloads(slow))
    agent.kill()

    agent = pod.start(kept=kept, slow=slow)
    wait_for(agent.is_ready)  # The pod was serving, so it does not wait for the model that it never had.
    release.set()
    wait_for(lambda: agent.states() == {"kept": "Loaded", "slow": "Loaded"} and folders(pod) == ["kept", "slow"])
    assert [pod.server.predict(name) for name in ("kept", "gone", "slow")] == [1, None, 3]
    assert file_server.downloads(kept) == 1
    assert "Model kept is loaded" not in agent.log()


def test_an_update_cut_short_by_a_crash_is_rolled_back(pod, file_server, running):
    stuck = threading.Event()
    hanging_server = running(Peer(lambda seen: (200, {}, b"{}") if seen.method == "GET" or stuck.wait(120) else None))
    first = pod.start(a=(old := file_server.model(1)))
    wait_for(first.is_ready)
    first.kill()
    second = pod.start(hanging_server.port, a=file_server.model(2))
    wait_for(lambda: any(seen.method == "POST" for seen in hanging_server.seen))
    second.kill()
    stuck.set()

    wait_for(pod.start(a=old).is_ready)
    assert (pod.models / "a/model.joblib").read_bytes() == constant_model(1)
    assert (folders(pod), file_server.downloads(old)) == (["a"], 1)


def test_a_marker_left_by_kserve_spares_the_download(pod, file_server):
    uri = file_server.model(1)
    (pod.models / "a").mkdir()
    (pod.models / "a/model.joblib").write_bytes(constant_model(1))
    marker = {"storageUri": uri, "framework": "sklearn", "memory": "1Mi"}
    (pod.models / f"a/SUCCESS.{os.urandom(32).hex()}").write_text(json.dumps(marker))
    wait_for(pod.start(a=uri).is_ready)
    assert (pod.server.predict("a"), file_server.downloads(uri)) == (1, 0)


def test_a_bad_list_changes_nothing_and_a_bad_name_goes_nowhere(pod, file_server):
    agent = pod.start(**{"a": file_server.model(1), "../escaped": file_server.model(2)})
    wait_for(agent.is_ready)
    assert agent.states() == {"a": "Loaded", "../escaped": "DownloadFailed"}
    assert not (pod.models.parent / "escaped").exists()

    mount(pod.configs, b'[{"modelName": ')
    wait_for(lambda: "Keeping the present models" in agent.log())
    assert pod.server.predict("a") == 1
    mount(pod.configs, b"\xef\xbb\xbf\r\n")
    wait_for(lambda: folders(pod) == [])


def test_a_server_with_only_load_and_unload_is_not_told_twice(pod, file_server, running):
    server = running(Peer(lambda seen: (200 if seen.method == "POST" else 404, {}, b"{}")))
    agent = pod.start(server.port, a=file_server.model(1))
    wait_for(lambda: sum(seen.path == "/v2/models/a/ready" for seen in server.seen) >= 3)
    (load,) = (seen for seen in server.seen if seen.method == "POST")
    assert (load.path, load.body, load.headers["Content-Type"]) == (
        "/v2/repository/models/a/load",
        b"{}",
        "application/json",
    )
    assert agent.states() == {"a": "Loaded"}

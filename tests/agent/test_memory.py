"""Where every pod loads every model, adding one does not leave the others down."""

import pytest

from serving.trained_model.puller.memory import Memory, Need
from tests.harness.model_pods import CRASHES_ON_LOAD, MIB, entry, heavy_model
from tests.harness.waiting import wait_for

FITS = {
    "beside what is measured": (500, Need(64 * MIB), True),
    "not into the margin": (520, Need(64 * MIB), False),
    "not if its files are larger than it declares": (500, Need(MIB, files=90 * MIB), False),
    "not if it is known to take more": (500, Need(MIB, measured=90 * MIB), False),
    "not if it and its files would reach the limit": (500, Need(64 * MIB, files=64 * MIB), False),
    "beside what is allowed for a server that tells nothing": (None, Need(256 * MIB), True),
    "and no further": (None, Need(257 * MIB), False),
}


@pytest.mark.parametrize(("used", "need", "fits"), FITS.values(), ids=list(FITS))
def test_a_model_fits_in_640_mib(used, need, fits):
    memory = Memory(640 * MIB)
    memory.note(used and used * MIB)
    assert memory.fits(need) is fits


@pytest.mark.disruptive
def test_ten_honest_models_do_not_kill_a_server_that_they_would_fill(model_pods, file_server):
    models = [entry(f"m{n}", file_server.put(f"{n}/model.pkl", heavy_model(n, 64)), "64Mi") for n in range(10)]
    models[0]["heldBack"] = True
    model_pods.list(*models)
    (pod,) = model_pods.start("p", limit_mib=640, on_demand=False)
    states = wait_for(lambda: "Loading" not in (states := pod.agent.states()).values() and len(states) == 10 and states)
    loaded = [name for name in states if states[name] == "Loaded"]
    assert (len(loaded) in (7, 8), states["m0"], set(states.values())) == (True, "NoRoom", {"Loaded", "NoRoom"})
    assert [pod.server.predict(name) for name in loaded] == [int(name[1:]) for name in loaded]
    assert pod.server.peak_bytes() < 640 * MIB

    model_pods.list(*(each for each in models if each["modelName"] not in loaded[:4]))
    wait_for(lambda: set(pod.agent.states().values()) == {"Loaded"})


@pytest.mark.disruptive
def test_pods_that_hold_back_different_models_come_to_agree(model_pods, file_server):
    models = [entry(f"m{n}", file_server.put(f"{n}/model.pkl", heavy_model(n, 150)), "150Mi") for n in range(5)]
    model_pods.list(*models[2:])
    (pod,) = model_pods.start("p", limit_mib=640, on_demand=False)
    model_pods.list(*(each | {"heldBack": each is not models[4]} for each in models))
    agreed = {"m0": "Loaded", "m1": "Loaded", "m2": "NoRoom", "m3": "NoRoom", "m4": "Loaded"}
    wait_for(lambda: pod.agent.states() == agreed)
    assert [pod.server.predict(f"m{n}") for n in range(5)] == [0, 1, None, None, 4]


@pytest.mark.disruptive
def test_a_model_that_crashes_the_server_costs_one_restart(model_pods, file_server):
    models = [entry(f"m{n}", file_server.model(n)) for n in range(6)]
    bad = entry("bad", file_server.put("bad/model.pkl", CRASHES_ON_LOAD))
    model_pods.list(*models[:2])
    (pod,) = model_pods.start("p", on_demand=False)
    with pod.restarting() as restarts:
        model_pods.list(*models[:4], bad, *models[4:])
        wait_for(lambda: pod.agent.states() == {f"m{n}": "Loaded" for n in range(6)} | {"bad": "CrashedServer"})
        assert ([pod.server.predict(f"m{n}") for n in range(6)], len(restarts)) == (list(range(6)), 1)

    model_pods.list(*models, bad | {"setAside": {"cause": "as before", "memoryLimit": 1024 * MIB}})
    (new,) = model_pods.start("q", on_demand=False)
    assert new.agent.report()["models"]["bad"]["message"] == "as before"
    model_pods.list(*models, entry("bad", file_server.model(7)))
    wait_for(lambda: (pod.server.predict("bad"), new.server.predict("bad")) == (7, 7))

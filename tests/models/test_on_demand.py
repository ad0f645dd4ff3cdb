"""The pure rules of loading on demand: the pods, the list, what a model's status says, and where a model belongs."""

import json
import time
from collections import Counter
from datetime import UTC, datetime

import pytest

from serving.api.inference_service import InferenceService
from serving.api.validation.service import validate_service
from serving.plan.pod import mutate_pod
from serving.readings import Reading
from serving.trained_model.agent_report import AgentReport, ModelReport, State
from serving.trained_model.allocation import Policy, allocate, listed_version
from serving.trained_model.api import TrainedModel
from serving.trained_model.findings import Replica
from serving.trained_model.list_parts import CONFIG_MAP_BYTES
from serving.trained_model.model_config import digest_of_configs, stored_list
from serving.trained_model.on_demand.placement import Use, busy_models, ranking
from serving.trained_model.on_demand.thrashing import Thrashing
from serving.trained_model.puller import suspicion
from serving.trained_model.puller.mounted_list import MountedList
from serving.trained_model.status import Parent
from serving.trained_model.validation import validate_trained_model
from tests.harness.agent import mount
from tests.harness.models import ON_DEMAND, multi_model_service, settle_list, trained_model, verdicts
from tests.harness.pods import environment_of, inputs
from tests.harness.world import World
from webhooks.annotations import check_own_annotations

READY = {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
HOST = multi_model_service(annotations=ON_DEMAND) | READY


def iris(**annotations):
    return multi_model_service(
        "iris", annotations={f"salver.dev/{k.replace('_', '-')}": v for k, v in annotations.items()}
    )


def test_its_pods_get_the_whole_list_their_siblings_and_their_servers_limit():
    world = World().apply(iris(model_loading="on-demand"))
    template = world.get("Deployment", "iris-predictor")["spec"]["template"]
    pod = mutate_pod(template, inputs())
    agent, siblings = pod["spec"]["containers"][-1], world.get("Service", "iris-predictor-siblings")["spec"]
    assert {"--on-demand", "--siblings=iris-predictor-siblings.team.svc"} <= set(agent["args"])
    assert environment_of(agent)["SALVER_MODEL_SERVER_MEMORY"] == str(2**30)
    (volume,) = (each for each in pod["spec"]["volumes"] if each["name"] == "model-config")
    assert volume["projected"]["sources"][15] == {"configMap": {"name": "modelconfig-iris-15", "optional": True}}
    assert (siblings["clusterIP"], siblings["selector"].items() <= pod["metadata"]["labels"].items()) == ("None", True)

    world.apply(iris(model_loading="on-demand", load_timeout="5s", model_disk="1Gi"))
    assert world.get("Deployment", "iris-predictor")["spec"]["template"] == template


def test_no_request_goes_straight_to_a_server_while_the_mode_changes():
    def ports():
        return [port["targetPort"] for port in world.get("Service", "iris-predictor")["spec"]["ports"]]

    world = World().apply(iris())
    eager = world.make_pod("iris-predictor", phase="Running")
    assert ports() == [8080, 8081]
    world.apply(iris(model_loading="on-demand"))
    assert ports() == [9081, 9081]
    eager["metadata"]["labels"] |= ON_DEMAND | {"salver.dev/access": "counts"}
    world.settle()
    assert ports() == [9500, 9500]
    world.apply(iris())
    assert (ports(), world.names("Service")) == ([9081, 9081], ["iris-predictor"])


def test_keys_leave_the_siblings_open_and_refusals_show_in_status():
    world = World().apply(iris(model_loading="on-demand"))
    before, world.reading = world.get("Service", "iris-predictor-siblings")["spec"], Reading(lacks_room=True)
    world.settle()
    assert (world.verdict("WorkingSetFits"), world.verdict()[0]) == (("False", "NoRoom"), "True")
    world.apply(iris(model_loading="on-demand", auth_secret="team"))
    assert (world.get("Service", "iris-predictor-siblings")["spec"], len(world.plan.urgent)) == (before, 0)


REFUSED = {
    "a mode that does not exist": ({"model_loading": "lazy"}, "model-loading"),
    "a timeout without a unit": ({"model_loading": "on-demand", "load_timeout": "30"}, "load-timeout"),
    "millibytes": ({"model_loading": "on-demand", "model_disk": "512m"}, "model-disk"),
}


def refusals(service):
    problems = validate_service(InferenceService.parse(service), World().config, None, [check_own_annotations])
    return [problem.path for problem in problems if not problem.warning]


@pytest.mark.parametrize(("annotations", "named"), REFUSED.values(), ids=list(REFUSED))
def test_a_bad_setting_is_refused(annotations, named):
    (path,) = refusals(iris(**annotations))
    assert named in path


def test_it_needs_standard_mode_a_multi_model_predictor_and_a_number_of_copies():
    single, knative = iris(model_loading="on-demand"), iris(model_loading="on-demand")
    assert refusals(single) == []
    single["spec"]["predictor"]["model"]["storageUri"] = "gs://models/a"
    knative["metadata"]["annotations"]["serving.kserve.io/deploymentMode"] = "Knative"
    assert (len(refusals(single)), len(refusals(knative))) == (1, 1)
    (problem,) = validate_trained_model(
        TrainedModel.parse(trained_model("a", annotations={"salver.dev/min-copies": "-1"}))
    )
    assert "min-copies" in problem.path


def test_only_a_model_that_is_too_large_by_itself_is_turned_away():
    models = [trained_model("vast", "2Gi"), *(trained_model(f"m{number}", "1Gi") for number in range(3))]
    allocation, configs = settle_list(HOST, models)
    assert (list(stored_list(HOST, configs).entries), allocation.over_memory) == (["m0", "m1", "m2"], {"vast"})
    with_eager_pods = allocate(Policy(2**30, on_demand=True), models, stored_list(HOST, [None]))
    assert list(with_eager_pods.parts[0]) == ["m0"]


def test_a_long_list_goes_on_in_further_config_maps_that_the_agent_reads_as_one(tmp_path):
    def models(length):
        return [trained_model(f"m{number:03}", uri=f"gs://models/{'x' * length}") for number in range(200)]

    service = multi_model_service(annotations=ON_DEMAND | {"salver.dev/load-timeout": "5s"})
    _, configs = settle_list(service, models(4000))
    assert [config["metadata"]["name"] for config in configs if config] == ["modelconfig-host-0", "modelconfig-host-1"]
    allocation, configs = settle_list(service, models(8000), configs)
    assert (allocation.over_size, settle_list(service, models(8000), configs)[1]) == (set(), configs)
    assert all(sum(map(len, config["data"].values())) <= CONFIG_MAP_BYTES for config in configs if config)

    files = {name: text.encode() for config in configs if config for name, text in config["data"].items()}
    mount(tmp_path, files.pop("models.json"), files)
    (mounted := MountedList(tmp_path)).read()
    assert {len(entry.model_spec.storage_uri) for entry in mounted.entries.values()} == {8012}
    assert (len(mounted.entries), mounted.digest, mounted.settings.load_seconds) == (200, digest_of_configs(configs), 5)
    assert settle_list(service, models(8000)[:1], configs)[1][1:] == [None] * 15


class Story:
    """One model through the controller's passes."""

    def __init__(self, service=HOST):
        self.service, self.configs = service, ()
        self.model = trained_model("a", uri="gs://models/1", generation=1, uid="first")

    def change(self, uri):
        self.model = trained_model("a", uri=uri, generation=2, uid="first") | {"status": self.model["status"]}

    def hear(self, *states, limit=100):
        """From a Ready pod for each state. None is one that does not mention the model. Returns Ready."""
        digest = listed_version(self.model, with_uid=self.service is HOST).digest
        reports = ({"a": ModelReport(digest, state, "the cause")} if state else {} for state in states)
        replicas = [Replica(f"p{n}", True, AgentReport("", "", each, limit)) for n, each in enumerate(reports)]
        allocation, self.configs = settle_list(self.service, [self.model], self.configs, replicas)
        entries = stored_list(HOST, self.configs).entries
        parent = Parent(InferenceService.parse(self.service), allocation, entries, "", "v1")
        self.model["status"] = parent.status(self.model, replicas, datetime.now(UTC))
        return verdicts(self.model["status"])["Ready"]

    @property
    def marks(self):
        (entry,) = json.loads(self.configs[0]["data"]["models.json"])
        return {name: value for name, value in entry.items() if not name.startswith("model")}


def test_a_model_is_ready_once_it_has_loaded_and_every_pod_knows_it_and_stays_so():
    story = Story()
    assert [story.hear(State.LISTED, State.LOADING), story.hear(State.LOADED, None)] == ["False Checking"] * 2
    assert (story.hear(State.LOADED, State.LISTED), story.marks) == ("True", {"checked": True})
    settled = (story.configs, story.model["status"])
    for pods in ([None], [], [None] * 3):
        story.hear(*pods)
        assert (story.configs, story.model["status"]) == settled


def test_the_last_good_version_is_listed_until_no_pod_would_answer_with_it():
    story = Story()
    story.hear(State.LOADED)
    story.change("gs://models/2")
    assert story.hear(State.LOAD_FAILED) == "False LoadFailed"
    story.change("gs://models/3")
    story.hear(State.LOADED, State.LOADING)
    assert story.marks["previous"]["storageUri"] == "gs://models/1"
    assert (story.hear(State.LOADED, State.LOADED), story.marks) == ("True", {"checked": True})


def test_a_later_failure_outlasts_the_pod_that_met_it():
    story = Story()
    story.hear(State.LOADED)
    assert [story.hear(*pods) for pods in ([State.DOWNLOAD_FAILED], [], [State.LISTED])] == ["False DownloadFailed"] * 3
    assert story.hear(State.LOADED) == "True"


def test_a_version_that_has_passed_is_still_the_fallback_after_one_pod_fails_with_it():
    story = Story()
    story.hear(State.LOADED)
    story.hear(None, State.DOWNLOAD_FAILED)
    story.change("gs://models/2")
    story.hear(State.LOAD_FAILED)
    assert story.marks["previous"]["storageUri"] == "gs://models/1"


def test_a_new_version_is_not_ready_while_the_service_sleeps_and_a_namesake_inherits_nothing():
    story = Story()
    story.hear(State.LOADED)
    story.model = trained_model("a", uri="gs://models/1", uid="second")
    assert (story.hear(), story.marks) == ("Unknown NotChecked", {})


@pytest.mark.parametrize(("pause", "callers", "thrashes"), [(0, 2, True), (0, 1, False), (0.1, 2, False)])
def test_only_reloads_that_keep_a_pod_busy_and_wait_for_each_other_are_thrashing(pause, callers, thrashes):
    thrashing, now = Thrashing(), 0
    for _ in range(500):
        for _ in range(callers):
            thrashing.begin_miss(now, now - 1, 0.005)
        for _ in range(callers):
            thrashing.end_miss(now := now + 0.005)
        now += pause
    assert thrashing.protects(now, now) is thrashes


def test_a_suspicion_lapses(monkeypatch):
    (suspected := suspicion.Suspicion()).add("a")
    assert "a" in suspected
    monkeypatch.setattr(suspicion, "monotonic", lambda: time.monotonic() + 601)
    assert "a" not in suspected


def test_where_every_pod_loads_every_model_the_list_is_marked_only_for_trouble():
    story = Story(multi_model_service() | READY)
    assert (story.hear(State.LOADED), story.marks) == ("True", {})
    assert (story.hear(State.LOADED, State.NO_ROOM), story.marks) == ("False NoRoom", {"heldBack": True})
    assert (story.hear(State.LOADED, State.LOADED), story.marks) == ("True", {})
    story.hear(State.CRASHED_SERVER)
    assert (story.hear(), story.marks) == (
        "False CrashedServer",
        {"setAside": {"cause": "the cause", "memoryLimit": 100}},
    )
    assert (story.hear(State.LOADED, limit=200), story.marks) == ("True", {})


def test_a_pod_that_joins_takes_its_share_and_moves_no_other_model():
    homes = [(ranking(f"m{n}", "pqr")[0], ranking(f"m{n}", "pqrs")[0]) for n in range(2000)]
    assert all(after in (before, "s") for before, after in homes)
    assert all(430 < count < 570 for count in Counter(after for _, after in homes).values())


def test_a_busy_model_stays_where_it_is_loaded_until_its_home_has_it():
    (home,) = ranking("a", "pq")[:1]
    assert busy_models({"leaving": {"a": Use(5, 0.1), "quiet": Use(0.05)}}, ["p", "q"]) == {
        "a": (5, [home], ["leaving"])
    }
    assert busy_models({"leaving": {"a": Use(5, 0.1)}, home: {"a": Use()}}, ["p", "q"])["a"].served_by == [home]


@pytest.mark.parametrize(("load", "others", "copies"), [(0.9, 0, 1), (2.5, 0, 3), (9, 0, 4), (3, 27, 1)])
def test_copies_follow_a_models_load_and_its_share_of_all(load, others, copies):
    uses = {"p": {"a": Use(100, load), "others": Use(100, others)}}
    assert len(busy_models(uses, list("pqrs"))["a"].wanted_on) == copies

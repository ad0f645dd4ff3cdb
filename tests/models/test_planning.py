"""The pure rules: validation, sharing out memory and room, and what the Loaded condition says."""

from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from serving.api.inference_service import InferenceService
from serving.trained_model.agent_report import AgentReport, ModelReport, State
from serving.trained_model.allocation import listed_version
from serving.trained_model.api import TrainedModel
from serving.trained_model.findings import NoReport, Replica
from serving.trained_model.list_parts import CONFIG_MAP_BYTES
from serving.trained_model.model_config import render_model_configs, stored_list
from serving.trained_model.status import Parent
from serving.trained_model.validation import validate_trained_model
from tests.harness.models import listed, multi_model_service, settle_list, trained_model, verdicts

INVALID = {
    "a dot in the name": (trained_model("a.b"), "metadata.name"),
    "a scheme that the agent lacks": (trained_model("a", uri="pvc://claim/a"), "spec.model.storageUri"),
    "no bucket": (trained_model("a", uri="s3:///a"), "spec.model.storageUri"),
    "negative memory": (trained_model("a", "-1Gi"), "spec.model.memory"),
    "no parent": (trained_model("a", parent=""), "spec.inferenceService"),
    "no spec": ({"metadata": {"name": "a"}}, "spec"),
}


def refusals(model, old=None):
    problems = validate_trained_model(TrainedModel.parse(model), old and TrainedModel.parse(old))
    return [problem.path for problem in problems if not problem.warning]


@pytest.mark.parametrize(("model", "path"), INVALID.values(), ids=list(INVALID))
def test_a_bad_model_is_refused_unless_already_stored(model, path):
    assert (refusals(model), refusals(model, model)) == ([path], [])


@pytest.mark.parametrize("uri", ["file:///srv/a", "/srv/a", "./a", "../a", "~/a"])
def test_a_local_path_is_pointed_to_salver_up(uri):
    (problem,) = validate_trained_model(TrainedModel.parse(trained_model("a", uri=uri)))
    assert "`salver up`" in problem.fix


def test_memory_may_be_respelt_but_not_changed():
    assert refusals(trained_model("a", "1024Mi"), trained_model("a", "1Gi")) == []
    assert refusals(trained_model("a", "2Gi"), trained_model("a", "1Gi")) == ["spec.model.memory"]


def settle(models, config=None, limit="1Gi", **options):
    allocation, (config, *_) = settle_list(multi_model_service(limit=limit), models, [config], **options)
    return allocation, config


def listed_in(config):
    return stored_list(multi_model_service(), [config]).entries


def test_the_list_is_kserves():
    (config,) = render_model_configs(
        multi_model_service(labels={"team": "a"}), [trained_model("m1", "1024Mi", "s3://b/m1")]
    )
    assert config["metadata"] == {
        "name": "modelconfig-host-0",
        "labels": {"team": "a", "salver.dev/model-config": "true"},
    }
    assert config["data"] == {
        "models.json": '[{"modelName":"m1","modelSpec":{"storageUri":"s3://b/m1","framework":"sklearn","memory":"1Gi"}}]'
    }


def test_listed_models_keep_their_place_and_then_the_oldest_go_first():
    _, config = settle([holder := trained_model("z", "512Mi", creationTimestamp="2026-03")])
    waiting = [
        trained_model(name, "512Mi", creationTimestamp=born) for name, born in (("a", "2026-02"), ("b", "2026-01"))
    ]
    allocation, config = settle([*waiting, holder], config)
    assert (listed(config), allocation.over_memory) == (["b", "z"], {"a"})


def test_a_lower_limit_unloads_nothing_and_admits_nothing():
    _, config = settle(models := [trained_model("a", "512Mi"), trained_model("b", "512Mi")])
    allocation, config = settle([*models, trained_model("c")], config, limit="600Mi")
    assert (listed(config), allocation.over_memory) == (["a", "b"], {"b", "c"})


def test_a_parent_that_is_not_ready_takes_updates_but_no_new_models():
    _, config = settle([trained_model("a")])
    _, config = settle([trained_model("a", uri="gs://fixed/a"), trained_model("b")], config, admitting=False)
    assert {name: model.model_spec.storage_uri for name, model in listed_in(config).items()} == {"a": "gs://fixed/a"}


def test_entries_that_came_without_a_model_stay_and_count():
    _, config = settle([trained_model("by-hand", "768Mi"), trained_model("moved-away")])
    del config["metadata"]["labels"]
    allocation, config = settle([trained_model("new", "512Mi")], config, names_in_use={"moved-away", "new"})
    assert (listed(config), allocation.over_memory) == (["by-hand"], {"new"})
    assert settle([], config)[1] == config
    _, config = settle([trained_model("by-hand", "768Mi")], config)
    assert listed(settle([], config)[1]) == []


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.dictionaries(st.sampled_from("abcdef"), st.integers(-100, 700)), max_size=6))
def test_memory_is_never_overcommitted_and_a_second_pass_changes_nothing(history):
    config = None
    for sizes in history:
        models = [trained_model(name, f"{size}Mi") for name, size in sizes.items()]
        allocation, config = settle(models, config)
        used = sum(max(sizes[name], 0) for name in listed(config))
        assert used <= 1024
        assert all(used + sizes[name] > 1024 for name in sizes.keys() - listed(config))
        assert settle(models, config) == (allocation, config)


def status_of(model, replicas=(), others=()):
    service = multi_model_service() | {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
    allocation, config = settle([*others, model])
    parent = Parent(InferenceService.parse(service), allocation, listed_in(config), "", "v1")
    return parent.status(model, replicas, datetime.now(UTC))


def test_a_config_map_never_passes_its_limit():
    models = [trained_model(f"m{number:03}", uri="gs://models/" + "x" * 8000) for number in range(140)]
    assert CONFIG_MAP_BYTES - 8100 < len(settle(models)[1]["data"]["models.json"]) <= CONFIG_MAP_BYTES
    assert verdicts(status_of(models[-1], others=models[:-1]))["Ready"] == "False ModelConfigFull"


MODEL = trained_model("a")


def replica(pod, state, ready=True, digest=None):
    found = {"a": ModelReport(digest or listed_version(MODEL).digest, state, "the cause")}
    return Replica(pod, ready, AgentReport("", "", found))


SILENT = Replica("q", True, NoReport("AgentUnreachable", "is silent"))
LOADED = replica("p", State.LOADED)
REPORTS = {
    "no pod": ([], "Unknown NoReplica", "True", "the service has no running pod to ask"),
    "no answer": ([SILENT], "Unknown AgentUnreachable", "True", "pod q is silent"),
    "some answer": ([LOADED, SILENT], "True", "True", "loaded on 1 of 2 replicas; pod q is silent"),
    "a report on another version": (
        [replica("p", State.LOADED, digest="old")],
        *("False Loading", "False Loading", "loaded on 0 of 1 replicas"),
    ),
    "a replica in service lacks it": (
        [LOADED, replica("q", State.LOADING)],
        *("False Loading", "False Loading", "loaded on 1 of 2 replicas"),
    ),
    "a new replica takes no traffic yet": (
        [LOADED, replica("q", State.LOADING, ready=False)],
        *("True", "True", "loaded on 1 of 2 replicas"),
    ),
    "one replica failed": (
        [LOADED, replica("q", State.LOAD_FAILED)],
        *("False LoadFailed", "False LoadFailed", "loaded on 1 of 2 replicas; pod q: the cause"),
    ),
}


@pytest.mark.parametrize(("replicas", "loaded", "ready", "message"), REPORTS.values(), ids=list(REPORTS))
def test_loaded_and_ready_follow_the_replicas(replicas, loaded, ready, message):
    status = status_of(MODEL, replicas)
    assert (verdicts(status)["Loaded"], verdicts(status)["Ready"]) == (loaded, ready)
    assert next(each["message"] for each in status["conditions"] if each["type"] == "Loaded") == message

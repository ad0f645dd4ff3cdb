import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graph.api import INFERENCE_GRAPH
from salver.files.writing import to_yaml
from serving.api.storage_container import CLUSTER_STORAGE_CONTAINER
from serving.trained_model.api import TRAINED_MODEL
from tests.harness.commands import run_salver
from tests.harness.shared import ROOT
from tests.harness.strategies import damage, resources, runtimes, seeded, services

HEAD = "apiVersion: serving.kserve.io/v1beta1\nkind: InferenceService\nmetadata: {name: iris}\nspec:\n  predictor:\n"
IRIS = HEAD + "    model:\n      modelFormat: {name: sklearn}\n      storageUri: s3://models/iris\n"
MODEL = """apiVersion: serving.kserve.io/v1alpha1
kind: TrainedModel
metadata: {name: m}
spec:
  inferenceService: irs
  model: {storageUri: s3://models/m, framework: sklearn, memory: 1Mi}
"""
GRAPH = """apiVersion: serving.kserve.io/v1alpha1
kind: InferenceGraph
metadata: {name: g}
spec:
  nodes:
    root:
      routerType: Sequence
      steps:
      - serviceName: iris
      - serviceName: iriss
"""
CONFIG = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: inferenceservice-config}\ndata:\n"

FINDINGS = {
    "a misspelt field": (IRIS + "    minReplica: 1\n", r"9:5: error: .*minReplica: .*did you mean minReplicas\?"),
    "a field indented too far": (IRIS + "      minReplicas: 1\n", "9:7: error: .*one level further out"),
    "a field not indented enough": (IRIS + "    runtime: a\n", "9:5: error: .*belongs under model"),
    "labels beside metadata": (IRIS + "labels: {a: b}\n", "9:1: error: .* labels: .*belongs under metadata"),
    "a namespace in the spec": (IRIS + "  namespace: a\n", "9:3: error: .*belongs under metadata"),
    "what is admitted and cannot work": (IRIS + "    timeout: -1\n", "9:5: error: .*timeout: -1 is negative"),
    "a quoted number": (IRIS + '    timeout: "60"\n', "9:5: error: .*must be a whole number.*remove the quotes"),
    "YAML's booleans": (IRIS + "      env: [{name: A, value: no}]\n", "9:23: error: .*but is false; put it in quotes"),
    "a repeated variable": (IRIS + "      env: [{name: A}, {name: A}]\n", "9:24: error: .*another item has the name A"),
    "a misspelt choice": (IRIS + "    logger: {mode: respons}\n", r"9:14: error: .*did you mean response\?"),
    "a webhook's refusal": (IRIS + "    minReplicas: -1\n", "9:5: error: .*-1 is negative"),
    "a bad label": (IRIS.replace("iris}", "iris, labels: {a: b c}}"), "3:33: error: .*cannot be a label's value"),
    "a misspelt kind": (IRIS.replace("InferenceService", "InferenceServce"), "2:1: error: .*mean InferenceService"),
    "the wrong version": (IRIS.replace("v1beta1", "v1"), "1:1: error: .*use serving.kserve.io/v1beta1"),
    "a bad ConfigMap key": (CONFIG + "  deploy: '{\"a\" 1}'\n", "5:3: error: .*line 1, column 6 of this key"),
    "no runtime for the format": (IRIS.replace("sklearn", "sklean"), r"7:7: warning: .*did you mean sklearn\?"),
    "an unknown scheme": (IRIS.replace("s3:", "s4:"), "5:3: warning: .*s4"),
    "a model's parent": (f"{MODEL}---\n{IRIS}", r"5:3: warning: .*no InferenceService irs; did you mean iris\?"),
    "a graph's step": (f"{GRAPH}---\n{IRIS}", "10:9: warning: .*no InferenceService or TrainedModel iriss"),
    "a graph's step that is nearly a model": (
        f"{GRAPH}---\n{IRIS.replace('storageUri: s3://models/iris', 'resources: {limits: {memory: 2Gi}}')}---\n"
        + MODEL.replace("irs", "iris").replace("name: m", "name: irisss"),
        r"10:9: warning: .*TrainedModel iriss; did you mean irisss\?",
    ),
    "the same object twice": (f"{IRIS}---\n{IRIS}", "10:1: warning: .*replaces the one at <stdin>:1:1"),
    "a syntax error": (IRIS + "   timeout: 1\n", "9:4: error: invalid YAML"),
}


@pytest.mark.parametrize(("text", "expected"), FINDINGS.values(), ids=list(FINDINGS))
def test_finding(text, expected):
    result = run_salver("validate", "-f", "-", stdin=text)
    [finding, _] = result.stdout.splitlines()
    assert re.match(f"<stdin>:{expected}", finding)
    assert result.exit_code == ("error" in expected)


def test_strict_fails_on_a_warning():
    assert run_salver("validate", "--strict", "-f", "-", stdin=IRIS.replace("sklearn", "sklean")).exit_code == 1


def test_examples_are_faultless_but_for_shared_names_and_local_models():
    findings = json.loads(run_salver("validate", "-o", "json", ROOT / "examples").stdout)["findings"]
    expected = ("replaces the one at", "is a path on this machine")
    assert [each for each in findings if not each["cause"].startswith(expected)] == []


def test_unreadable_file_hides_nothing_in_the_next(tmp_path):
    (tmp_path / "b.yaml").write_text(IRIS + "    timeout: x\n---\n{apiVersion: a/v1, kind: B, metadata: {name: c}}")

    report = json.loads(run_salver("validate", "-o", "json", tmp_path / "a.yaml", tmp_path / "b.yaml").stdout)

    places = [(each["file"][-6:], each["line"], each["path"]) for each in report["findings"]]
    assert places == [("a.yaml", 0, ""), ("b.yaml", 9, "spec.predictor.timeout")]
    assert (report["valid"], report["checked"], report["skipped"]) == (False, 1, 1)


def test_with_takes_the_place_of_the_stock_runtimes(tmp_path):
    (tmp_path / "cluster.yaml").write_text(
        "apiVersion: serving.kserve.io/v1alpha1\nkind: ClusterServingRuntime\nmetadata: {name: only}\nspec:\n"
        "  supportedModelFormats: [{name: mine, autoSelect: true}]\n"
        "  containers: [{name: kserve-container, image: a}]\n"
    )
    arguments = ("validate", "--strict", "--with", tmp_path / "cluster.yaml", "-f", "-")
    assert run_salver(*arguments, stdin=IRIS.replace("sklearn", "mine")).exit_code == 0
    assert "No runtime can serve the format 'sklearn'" in run_salver(*arguments, stdin=IRIS).stdout


REWRITES = {
    "block": (
        "    sklearn:  # old\n       # where\n       storageUri: 's3://a'  # here\n",
        "    model:  # old\n       modelFormat:\n          name: sklearn\n"
        "       # where\n       storageUri: 's3://a'  # here\n",
    ),
    "flow, with the protocol that the block implies": (
        "    triton: {storageUri: 's3://a'}\n",
        "    model: {modelFormat: {name: triton}, protocolVersion: v2, storageUri: 's3://a'}\n",
    ),
    "JSON": ('    "xgboost": {}\n', '    "model": {"modelFormat": {"name": "xgboost"}}\n'),
    "an anchor is left alone": ("    sklearn: &a {storageUri: 's3://a'}\n",) * 2,
}


@pytest.mark.parametrize(
    ("name", "newline", "encoding"), [("block", "\n", "utf-8"), *((name, "\r\n", "utf-16") for name in REWRITES)]
)
def test_fix_changes_only_the_legacy_block(tmp_path, name, newline, encoding):
    before, after = REWRITES[name]

    def saved(block):
        return f"# é\n---\n{HEAD}{block}    minReplicas:   0x2\n".replace("\n", newline).encode(encoding)

    path = tmp_path / "old.yaml"
    path.write_bytes(saved(before))
    path.chmod(0o640)
    rendered = run_salver("render", path).stdout

    assert run_salver("validate", "--fix", path).exit_code == 0

    assert path.read_bytes() == saved(after)
    assert (list(tmp_path.iterdir()), path.stat().st_mode & 0o777) == ([path], 0o640)
    assert run_salver("render", path).stdout == rendered


OTHERS = st.one_of([resources(kind) for kind in (INFERENCE_GRAPH, TRAINED_MODEL, CLUSTER_STORAGE_CONTAINER)])


@pytest.mark.thorough
@seeded(60)
@given(services(), runtimes(), OTHERS, st.randoms(use_true_random=True))
def test_no_input_gives_a_traceback(service, runtime, other, random):
    text = to_yaml(damage(obj, random) if random.random() < 0.2 else obj for obj in (service, runtime, other))
    report = json.loads(run_salver("validate", "-o", "json", "-f", "-", stdin=text).stdout)
    assert run_salver("render", "-f", "-", stdin=text).exit_code in ((0, 1) if report["valid"] else (1,))

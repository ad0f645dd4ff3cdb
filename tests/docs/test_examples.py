"""The tutorial from end to end, and the example that each task's page opens with."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from salver.local.binaries import CLUSTER
from salver.local.ports import free_port
from tests.harness.local_cluster import EXAMPLES, LocalCluster
from tests.harness.manual import Command, Page, Shell, first_missing
from tests.harness.shared import ROOT
from tests.harness.waiting import wait_for

DOWNLOADS_A_LANGUAGE_MODEL = {"serve-a-language-model"}
TASKS = {path.stem: Page.parse(path.read_text()).opening for path in sorted(ROOT.glob("docs/tasks/*.md"))}
PAGES = {path.stem: Page.parse(path.read_text()) for path in ROOT.glob("docs/tutorial.md")} | TASKS


@pytest.fixture(scope="module")
def own_cluster(tmp_path_factory):
    """Pages use the namespace `default`, and may edit the ConfigMap. SALVER_MANUAL_HOME lends a cluster that runs."""
    if lent := os.environ.get("SALVER_MANUAL_HOME"):
        yield LocalCluster(Path(lent))
        return
    with LocalCluster(tmp_path_factory.mktemp("manual") / "home") as cluster:
        cluster.salver("up", f"--port={free_port()}", check=True)
        yield cluster


@pytest.fixture
def shell(own_cluster, tmp_path):
    own_cluster.connect()
    kube = own_cluster.kube
    [config] = kube.list("ConfigMap", "", fields="metadata.name=inferenceservice-config")
    shutil.copytree(EXAMPLES, tmp_path / "work/examples")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    (programs := tmp_path / "bin").mkdir()
    (programs / "kubectl").symlink_to(CLUSTER.fetch() / "kubectl")
    env = (
        os.environ | own_cluster.env | {"PATH": f"{programs}{os.pathsep}{path}", "KUBECACHEDIR": str(tmp_path / "kube")}
    )

    with Shell(tmp_path / "work", env, own_cluster.home.settings().gateway_port) as shell:
        yield shell

    own_cluster.empty("default")
    wait_for(lambda: not any(kube.list(kind) for kind in ("InferenceService", "TrainedModel", "Deployment")))
    for kind in ("Secret", "ConfigMap", "ServingRuntime"):
        kube.delete(kind, None)
    kube.replace(
        {"apiVersion": "v1", "kind": "ConfigMap", **config, "metadata": config["metadata"] | {"resourceVersion": ""}}
    )


def marked(name):
    return pytest.param(
        name, marks=pytest.mark.language_model if name in DOWNLOADS_A_LANGUAGE_MODEL else pytest.mark.manual
    )


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", [*map(marked, PAGES)])
def test_the_example_does_what_the_page_shows(shell, name):
    for step in PAGES[name].steps:
        step.follow(shell)


def test_each_task_opens_with_a_command_and_what_it_prints():
    def shows_output(page):
        return any(isinstance(step, Command) and step.shown.strip() for step in page.steps)

    assert [name for name, page in TASKS.items() if not shows_output(page)] == []


OUTPUTS = {
    "lines between those shown": ("a\nc", "a\nb\nc", None),
    "columns of another width": ("NAME  AGE\niris  ...", "NAME     AGE\niris     3s", None),
    "another order": ("c\na", "a\nb\nc", "a"),
    "a part of a line": ("[1,0]", '{"predictions":[1,0]}', "[1,0]"),
    "one line shown twice": ("a\na", "a", "a"),
}


@pytest.mark.parametrize(("shown", "output", "missing"), OUTPUTS.values(), ids=list(OUTPUTS))
def test_what_counts_as_the_output_shown(shown, output, missing):
    assert first_missing(shown, output) == missing

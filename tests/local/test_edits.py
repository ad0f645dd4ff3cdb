"""After an edit, `salver up` serves the new code or shows its crash; with `--watch`, after every save."""

import os
import signal
import subprocess
import sys

import pytest

from tests.harness.tiny_models import save_tiny_model, tiny_runtime, tiny_service
from tests.harness.waiting import wait_for

pytestmark = pytest.mark.disruptive

SERVER = """
import http.server, os, pathlib, rules

class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        pathlib.Path("served.log").write_text(self.date_time_string())
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{os.environ['GREETING']} {rules.ANSWER}".encode())

http.server.HTTPServer(("", 8080), Handler).serve_forever()
"""
SETTINGS = "{apiVersion: v1, kind: Secret, metadata: {name: settings}, stringData: {GREETING: hello}}"
SERVICE = """
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata: {name: app}
spec:
  predictor:
    containers:
    - name: kserve-container
      image: python
      command: [python, -m, server]
      workingDir: .
      envFrom: [secretRef: {name: settings}]
"""


@pytest.fixture
def project(tmp_path):
    files = {"server.py": SERVER, "rules.py": "ANSWER = 1", "settings.yaml": SETTINGS, "app.yaml": SERVICE}
    (folder := tmp_path / "project").mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture
def answer(local_cluster, namespace):
    with local_cluster.client("app", namespace) as client:
        yield lambda: client.post("/").text


def test_up_serves_each_edit_or_shows_its_crash(local_cluster, kube, namespace, project, answer):
    def up(name=".", check=True):
        return local_cluster.salver("up", "--yes", "-n", namespace, name, cwd=project, check=check)

    up()
    assert answer() == "hello 1"
    up()
    assert len(kube.list("ReplicaSet")) == 1

    (project / "rules.py").write_text("ANSWER = first_slip")
    assert "first_slip" in up(check=False).stderr
    (project / "rules.py").write_text("ANSWER = second_slip")
    crashed = up(check=False)
    assert (crashed.exit_code, "second_slip" in crashed.stderr, "first_slip" in crashed.stderr) == (1, True, False)
    assert answer() == "hello 1"

    (project / "rules.py").write_text("ANSWER = open('data').read()")
    assert "FileNotFoundError" in up(check=False).stderr
    (project / "data").write_text("2")
    assert "exited" not in up().stderr
    assert answer() == "hello 2"

    (project / "settings.yaml").write_text(SETTINGS.replace("hello", "hi"))
    assert "Restarting app-predictor, since Secret settings changed" in up("settings.yaml").stderr
    assert answer() == "hi 2"


def test_a_runtime_applied_alone_reaches_its_services(local_cluster, namespace, tmp_path, answer):
    runtime = tiny_runtime("sklearn")
    model = {"modelFormat": {"name": "sklearn"}, "storageUri": save_tiny_model(tmp_path, "stored")}
    header = {"apiVersion": "serving.kserve.io/v1beta1", "kind": "InferenceService", "metadata": {"name": "app"}}
    local_cluster.up([runtime, header | {"spec": {"predictor": {"model": model}}}], namespace)

    runtime["spec"]["containers"][0]["command"][-1] = "edited"
    local_cluster.up([runtime], namespace)

    assert answer() == "edited"


def test_a_stable_revision_keeps_the_model_that_its_canary_overwrote(local_cluster, namespace, tmp_path, answer):
    local_cluster.up([tiny_service("app", "stable", tmp_path / "model")], namespace)
    canary = tiny_service("app", "canary", tmp_path / "model")
    canary["spec"]["predictor"]["canaryTrafficPercent"] = 0
    local_cluster.up([canary], namespace)

    local_cluster.kubectl("-n", namespace, "delete", "pods", "--all")
    local_cluster.up([canary], namespace)

    assert answer() == "stable"


def test_a_watch_follows_saves_through_errors_until_interrupted(local_cluster, namespace, project, tmp_path, answer):
    def save(name, text, until):
        """As editors do that write another file and rename it."""
        shown = len(output.read_text())
        (project / ".draft").write_text(text)
        (project / ".draft").replace(project / name)
        wait_for(lambda: until in output.read_text()[shown:], what=until)

    command = [sys.executable, "-m", "salver", "up", "--watch", "--yes", "-n", namespace, "."]
    with (output := tmp_path / "output").open("w") as sink:
        watch = subprocess.Popen(command, cwd=project, env=os.environ | local_cluster.env, stdout=sink, stderr=sink)
    try:
        wait_for(lambda: "Watching for edits" in output.read_text())
        save("app.yaml", "spec: [", until="Error: app.yaml:")
        save("app.yaml", SERVICE, until="is Ready at")
        save("rules.py", "ANSWER = slip", until="NameError")
        save("rules.py", "import time; open('stuck.log', 'w'); time.sleep(600)", until="is starting")
        wait_for((project / "stuck.log").exists)
        save("rules.py", "ANSWER = 2", until="is Ready at")
        assert answer() == "hello 2"

        watch.send_signal(signal.SIGINT)
        assert watch.wait(60) == 130
    finally:
        watch.kill()
    assert output.read_text().count("Edited at") == 5
    assert "The cluster still runs, with " in output.read_text().splitlines()[-1]
    assert answer() == "hello 2"

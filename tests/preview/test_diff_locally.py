"""On the local cluster, `salver diff` foretells what `salver up` does."""

import json

import pytest

from salver.files.writing import to_yaml

APP = "import http.server as h, os; h.test(h.BaseHTTPRequestHandler, port=int(os.environ['PORT']), bind='127.0.0.1')\n"
CONTAINER = {"name": "kserve-container", "image": "python", "workingDir": ".", "command": ["python", "app.py"]}
SERVICE = {
    "apiVersion": "serving.kserve.io/v1beta1",
    "kind": "InferenceService",
    "metadata": {"name": "app"},
    "spec": {"predictor": {"containers": [CONTAINER]}},
}


@pytest.mark.disruptive
def test_only_an_edit_of_the_code_shows_as_a_restart(local_cluster, tmp_path):
    (code := tmp_path / "app.py").write_text(APP)
    (manifest := tmp_path / "app.yaml").write_text(to_yaml([SERVICE]))
    with local_cluster.namespace("diff") as kube:
        local_cluster.salver("up", "--yes", "-n", kube.namespace, manifest, check=True)
        local_cluster.salver("diff", "-n", kube.namespace, manifest, check=True)

        code.write_text(f"# Edited.\n{APP}")
        report = json.loads(local_cluster.salver("diff", "-n", kube.namespace, "-o", "json", manifest).stdout)

    [child] = report["resources"][0]["children"]
    assert (child["name"], child["restarts"], child["edited"]) == ("app-predictor", True, [str(code)])

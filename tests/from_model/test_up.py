"""`salver up MODEL` on the local cluster."""

import shutil
import subprocess

from tests.harness.local_cluster import MODELS


def test_a_file_is_served_as_printed_and_replaces_no_settings(local_cluster, tmp_path):
    shutil.copy(MODELS / "iris-xgboost" / "model.json", tmp_path / "My Iris.json")
    (tmp_path / "other.joblib").write_text("not a model")

    with local_cluster.namespace("from-model") as kube:

        def salver(command, *arguments, **options):
            return local_cluster.salver(command, "-n", kube.namespace, *arguments, cwd=tmp_path, **options)

        curl = salver("up", "My Iris.json", check=True).stdout.splitlines()[2]

        assert curl.endswith(
            """my-iris:predict -H 'Content-Type: application/json' -d '{"instances": [[1.0, 1.0, 1.0, 1.0]]}'"""
        )
        answer = salver("predict", "my-iris", check=True).stdout
        assert answer.startswith('{"predictions":[')
        if shutil.which("curl"):
            assert subprocess.run(curl, shell=True, capture_output=True, text=True).stdout == answer.strip()

        salver("up", "My Iris.json", check=True)
        kept = local_cluster.salver("init", "My Iris.json", cwd=tmp_path).stdout
        salver("up", "-", stdin=kept + "    maxReplicas: 1\n", check=True)
        assert "would drop its spec.predictor.maxReplicas." in salver("up", "My Iris.json").stderr

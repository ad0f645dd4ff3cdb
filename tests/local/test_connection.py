"""Which cluster a command reaches when nothing names one."""

import pytest

from tests.harness.commands import run_salver

OTHER = """
current-context: other
contexts: [{name: other, context: {cluster: absent}}]
"""
CASES = {
    "with no kubeconfig, the local one": (None, "Using the local cluster."),
    "and with no current context": ('current-context: ""\nkind: Config\n', "Using the local cluster."),
    "a current context comes first": (OTHER, "there is no cluster named 'absent'"),
}


@pytest.mark.parametrize(("kubeconfig", "said"), CASES.values(), ids=list(CASES))
def test_rollout_finds_its_cluster(kubeconfig, said, local_cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SALVER_HOME", str(local_cluster.home.root))
    for name in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST"):
        monkeypatch.delenv(name, raising=False)
    if kubeconfig:
        (tmp_path / ".kube").mkdir()
        (tmp_path / ".kube" / "config").write_text(kubeconfig)

    assert said in run_salver("rollout", "status", "absent").stderr

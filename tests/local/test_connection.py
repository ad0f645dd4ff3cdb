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


@pytest.fixture(autouse=True)
def unconfigured(local_cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SALVER_HOME", str(local_cluster.home.root))
    for name in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(("kubeconfig", "said"), CASES.values(), ids=list(CASES))
def test_rollout_finds_its_cluster(kubeconfig, said, tmp_path):
    if kubeconfig:
        (tmp_path / ".kube").mkdir()
        (tmp_path / ".kube" / "config").write_text(kubeconfig)

    assert said in run_salver("rollout", "status", "absent").stderr


@pytest.mark.parametrize("command", ["install", "uninstall", "migrate"])
def test_a_command_for_a_whole_cluster_needs_it_named(command):
    refused = run_salver(command)

    assert refused.exit_code
    assert "there is no kubeconfig" in refused.stderr

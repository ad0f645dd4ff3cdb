"""The node does what a kubelet does, seen through the API server."""

import socket
import textwrap

import httpx
import psutil
import pytest

from tests.harness.kube import KubeError
from tests.harness.waiting import wait_for

pytestmark = pytest.mark.xdist_group("mostly_waiting")

FOREVER = "import time; time.sleep(3600)"


def python(script, name="main", **fields):
    return {"name": name, "image": "python", "command": ["python", "-c", textwrap.dedent(script)], **fields}


def obj(kind, name, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}


@pytest.fixture
def run(local_cluster, kube):
    wait_for(lambda: kube.get("ServiceAccount", "default"))
    return lambda *containers, name="pod", **spec: kube.create(
        obj("Pod", name, spec={"containers": containers, **spec})
    )


def status(kube, name="pod"):
    return kube.get("Pod", name)["status"]


def main(kube, name="pod"):
    return status(kube, name)["containerStatuses"][0]


def logs(kube, name="pod", **params):
    try:
        return kube.request("GET", kube.path("Pod", name, subresource="log"), **params)
    except KubeError:
        return ""


def wait_ready(kube, name="pod", ready="True"):
    wait_for(lambda: kube.condition("Pod", name)["status"] == ready)


def test_a_container_gets_its_variables_and_none_of_the_users(run, kube):
    kube.create(obj("Secret", "keys", stringData={"token": "port=8080"}))
    kube.create(obj("ConfigMap", "settings", data={"COLOUR": "blue"}))
    env = [
        {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "token"}}},
        {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        {"name": "BOTH", "value": "$(POD)-$(MY_COLOUR)"},
    ]
    script = "import os, sys; print(sys.argv[1:], os.environ['TOKEN'], 'PYTEST_VERSION' in os.environ)"
    fields = {"env": env, "envFrom": [{"prefix": "MY_", "configMapRef": {"name": "settings"}}]}
    run(python(script, args=["$(BOTH)", "$$(BOTH)", "$(UNKNOWN)"], **fields), restartPolicy="Never")

    wait_for(lambda: status(kube)["phase"] == "Succeeded")
    assert wait_for(lambda: logs(kube)) == "['pod-blue', '$(BOTH)', '$(UNKNOWN)'] port=8080 False\n"


def test_a_container_is_told_where_the_api_server_is(local_cluster, run, kube):
    script = "from os import environ; print(environ['KUBERNETES_SERVICE_HOST'], environ['KUBERNETES_SERVICE_PORT'])"
    run(python(script), restartPolicy="Never")

    assert wait_for(lambda: logs(kube)) == f"127.0.0.1 {local_cluster.home.settings().api_port}\n"


def test_init_containers_run_first_and_share_volumes(run, kube):
    mounts = [{"name": "work", "mountPath": "/mnt/work"}]
    first = python("open('/mnt/work/note', 'w').write('from init')", "first", volumeMounts=mounts)
    second = python("print(open('/mnt/work/note').read())", volumeMounts=mounts)
    run(second, initContainers=[first], volumes=[{"name": "work", "emptyDir": {}}], restartPolicy="Never")

    assert wait_for(lambda: logs(kube)) == "from init\n"
    assert status(kube)["initContainerStatuses"][0]["state"]["terminated"]["reason"] == "Completed"


def test_a_config_map_volume_waits_for_its_source_and_follows_it(run, kube):
    script = """
        import os, time
        while True:
            print(sorted(name for name in os.listdir('/etc/app') if name[0] != '.'), open('/etc/app/..data/a').read())
            time.sleep(0.1)
    """
    volume = {"name": "config", "configMap": {"name": "app"}}
    run(python(script, volumeMounts=[{"name": "config", "mountPath": "/etc/app"}]), volumes=[volume])
    wait_for(lambda: 'configmap "app" not found' in kube.list("Event", fields="reason=FailedMount")[0]["message"])

    kube.create(obj("ConfigMap", "app", data={"a": "one", "b": ""}))
    wait_for(lambda: logs(kube, tailLines=1) == "['a', 'b'] one\n")
    kube.patch("ConfigMap", "app", {"data": {"a": "two", "b": None}})
    wait_for(lambda: logs(kube, tailLines=1) == "['a'] two\n")


def test_a_missing_secret_is_named_and_waited_for(run, kube):
    run(python(FOREVER, env=[{"name": "A", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "a"}}}]))
    waiting = {"reason": "CreateContainerConfigError", "message": 'secret "keys" not found'}
    wait_for(lambda: main(kube)["state"] == {"waiting": waiting})

    kube.create(obj("Secret", "keys", stringData={"a": "b"}))
    wait_ready(kube)


def test_an_unknown_image_says_what_to_do(run, kube):
    run({"name": "main", "image": "nvcr.io/nvidia/tritonserver:23.05-py3"})

    wait_for(lambda: main(kube)["state"]["waiting"]["reason"] == "ErrImagePull")
    assert 'no stand-in for "nvcr.io/nvidia/tritonserver:23.05-py3"' in main(kube)["state"]["waiting"]["message"]


ENDINGS = {
    "its last lines": (
        python("import sys; print('no such model'); sys.exit(3)", terminationMessagePolicy="FallbackToLogsOnError"),
        {"exitCode": 3, "reason": "Error", "message": "no such model\n"},
    ),
    "its termination log": (
        python("open('/dev/termination-log', 'w').write('last words'); exit(1)"),
        {"exitCode": 1, "reason": "Error", "message": "last words"},
    ),
    "too much memory": (
        python(f"held = b'x' * (200 << 20); {FOREVER}", resources={"limits": {"memory": "64Mi"}}),
        {"exitCode": 137, "reason": "OOMKilled"},
    ),
    "no such program": (
        {"name": "main", "image": "any", "command": ["no-such-program"]},
        {"exitCode": 128, "reason": "StartError"},
    ),
    "a failed liveness probe": (
        python(FOREVER, livenessProbe={"tcpSocket": {"port": 8080}, "periodSeconds": 1, "failureThreshold": 1}),
        {"exitCode": 143, "reason": "Error"},
    ),
}


def test_a_container_that_keeps_ending_backs_off_and_says_why(run, kube):
    for index, (container, _) in enumerate(ENDINGS.values()):
        run(container, name=f"pod-{index}")

    for index, (case, (_, expected)) in enumerate(ENDINGS.items()):
        name = f"pod-{index}"
        wait_for(lambda name=name: main(kube, name)["state"]["waiting"]["reason"] == "CrashLoopBackOff", what=case)
        assert expected.items() <= main(kube, name)["lastState"]["terminated"].items(), case
        assert main(kube, name)["restartCount"] >= 1
    assert wait_for(lambda: logs(kube, "pod-0", previous="true")) == "no such model\n"


def test_replicas_bind_the_same_port_and_answer_only_on_loopback(local_cluster, run, kube):
    script = """
        import http.server, os
        open('name', 'w').write(os.environ['HOSTNAME'])
        http.server.HTTPServer(('', 9000), http.server.SimpleHTTPRequestHandler).serve_forever()
    """
    probe = {"httpGet": {"path": "/name", "port": "web"}, "timeoutSeconds": 30}
    container = python(script, ports=[{"name": "web", "containerPort": 9000}], readinessProbe=probe)
    for pod in [run(container, name=name) for name in ("one", "two")]:
        name = pod["metadata"]["name"]
        wait_ready(kube, name)
        assert httpx.get(f"http://{status(kube, name)['podIP']}:9000/name", timeout=60, trust_env=False).text == name
        sockets = psutil.Process(local_cluster.container_pid(pod, "main")).connections()
        assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}


def test_readiness_follows_the_probe(run, kube, tmp_path):
    probe = {"exec": {"command": ["test", "-e", str(tmp_path / "ready")]}, "periodSeconds": 1, "failureThreshold": 1}
    run(python(FOREVER, readinessProbe=probe | {"timeoutSeconds": 30}))
    wait_for(lambda: "running" in main(kube)["state"])
    assert not main(kube)["ready"]

    (tmp_path / "ready").touch()
    wait_ready(kube)
    (tmp_path / "ready").unlink()
    wait_ready(kube, ready="False")


def test_deletion_asks_first_and_kills_after_the_grace_period(local_cluster, run, kube, tmp_path):
    script = """
        import signal, subprocess, sys, time
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        child = subprocess.Popen(['sleep', '3600'])
        signal.signal(signal.SIGTERM, lambda *_: open(sys.argv[1], 'w').close())
        print(child.pid)
        time.sleep(3600)
    """
    pod = run(python(script, args=[str(tmp_path / "asked")]), terminationGracePeriodSeconds=3)
    processes = [
        psutil.Process(pid) for pid in (local_cluster.container_pid(pod, "main"), int(wait_for(lambda: logs(kube))))
    ]

    kube.delete("Pod", "pod")

    wait_for(lambda: kube.get("Pod", "pod") is None)
    assert (tmp_path / "asked").exists()
    wait_for(lambda: not any(map(is_alive, processes)))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_claim_is_the_folder_of_its_volume(run, kube, namespace, tmp_path):
    (tmp_path / "iris").mkdir()
    (tmp_path / "iris" / "model").write_text("weights")
    size, common = {"storage": "1Gi"}, {"accessModes": ["ReadWriteOnce"], "storageClassName": namespace}
    kube.create(
        obj("PersistentVolume", namespace, spec={"capacity": size, "hostPath": {"path": str(tmp_path)}, **common})
    )
    kube.create(obj("PersistentVolumeClaim", "models", spec={"resources": {"requests": size}, **common}))
    mount = {"name": "models", "mountPath": "/mnt/models", "subPath": "iris"}
    volume = {"name": "models", "persistentVolumeClaim": {"claimName": "models"}}
    run(
        python("print(open('/mnt/models/model').read())", volumeMounts=[mount]), volumes=[volume], restartPolicy="Never"
    )

    assert wait_for(lambda: logs(kube)) == "weights\n"


def test_the_nodes_port_wants_a_client_certificate(local_cluster):
    port = local_cluster.kube.get("Node", "salver")["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"]
    socket.create_connection(("127.0.0.1", port)).close()

    with pytest.raises((httpx.TransportError, OSError)):
        httpx.get(f"https://127.0.0.1:{port}/containerLogs/a/b/c", verify=False, trust_env=False, timeout=60)

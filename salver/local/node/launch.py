"""From a container's spec to a command line, an environment and a folder on this machine."""

import glob
import os
import shutil
import sys
from asyncio.subprocess import Process
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from salver.local.cache import models_folder
from salver.local.model_copies import VERSION_ANNOTATION, ModelCopies
from salver.local.node.code_files import Code, find_code
from salver.local.node.images import Image
from salver.local.node.remap import Remap
from salver.local.node.sources import Lookup
from salver.local.node.variables import expand, variables_of
from salver.local.node.volumes import Volumes
from salver.local.ports import LOOPBACK
from salver.local.processes import spawn
from serving.flags import BIND_ADDRESS
from serving.kube.objects import Manifest, annotations_of
from serving.kube.shapes import Pod
from serving.storage.cache import CACHE_VARIABLE
from serving.storage.progress import PROGRESS_VARIABLE

_HOOK = Path(__file__).with_name("hook")
_SOURCE = Path(__file__).resolve().parents[3]
_PROGRESS = "download"
_SIBLINGS = "--siblings="
_PACKAGES = ("configmap", "serving", "graph", "webhooks", "salver")

# How this machine reaches the network, which a real node would arrange. None of these is a credential for a cloud.
_NETWORK = (
    *("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE"),
    *("HF_ENDPOINT", "HF_HUB_DISABLE_XET", "HF_HUB_DOWNLOAD_TIMEOUT", "HF_HUB_ETAG_TIMEOUT"),
)


@dataclass(frozen=True)
class Sandbox:
    """What the containers of one pod share."""

    folder: Path
    ip: str
    ports: Mapping[int, int]
    """For each of the pod's ports, the free one on 127.0.0.1 that its process listens on."""
    volumes: Volumes
    lookup: Lookup
    resolve: Callable[[str, int], str | None]
    list_endpoints: Callable[[str, Path], None]
    api_port: int
    models: ModelCopies


@dataclass(frozen=True)
class Launch:
    command: list[str]
    env: dict[str, str]
    cwd: Path
    remap: Remap
    termination_log: Path
    image: Image
    code: Code

    async def spawn(self, command: Sequence[str], output: int) -> Process:
        """The program is found on the container's PATH, not on the node's."""
        program = str(self.cwd / command[0]) if "/" in command[0] else shutil.which(command[0], path=self.env["PATH"])
        return await spawn([program or command[0], *command[1:]], env=self.env, cwd=self.cwd, output=output)


def prepare_launch(container: Manifest, pod: Pod, image: Image, python: Path, sandbox: Sandbox) -> Launch:
    """Raises CannotStart if a ConfigMap or Secret is missing."""
    scratch = sandbox.folder / "containers" / container["name"]
    shutil.rmtree(scratch, ignore_errors=True)
    (scratch / "tmp").mkdir(parents=True)
    termination_log = scratch / "termination-log"
    termination_log.touch()

    variables = {**image.env, **variables_of(container, pod, sandbox.lookup)}
    mounts = sandbox.volumes.mounts(container, variables) | {container["terminationMessagePath"]: termination_log}
    remap = Remap(mounts, sandbox.ports, sandbox.resolve)
    # What came from a Secret or ConfigMap is data. Only its Service names need to change.
    literal = {*image.env, *(variable["name"] for variable in container.get("env", ()) if "value" in variable)}
    as_data = Remap({}, {}, sandbox.resolve)
    declared = {name: (remap if name in literal else as_data).value(value, name) for name, value in variables.items()}

    first_port = next((port["containerPort"] for port in container.get("ports", ())), 8080)
    own = {
        "HOSTNAME": pod["metadata"]["name"],
        "PORT": str(sandbox.ports[first_port]),
        # A kubelet gives these to every container, with or without a token, and programs know a pod by them.
        "KUBERNETES_SERVICE_HOST": LOOPBACK,
        "KUBERNETES_SERVICE_PORT": str(sandbox.api_port),
    }
    env = _machine(python, scratch) | own | declared
    env |= {BIND_ADDRESS: LOOPBACK, "SALVER_TERMINATION_LOG": str(termination_log)}
    if container.get("command") or not image.requirements.is_salver:
        env["SALVER_LOCAL_PORTS"] = " ".join(f"{port}={real}" for port, real in sandbox.ports.items())
        env["SALVER_LOCAL_POD_IP"] = sandbox.ip
        env["PYTHONPATH"] = os.pathsep.join(filter(None, (str(_HOOK), env.get("PYTHONPATH"))))
        if image.imports_salver:
            env["PYTHONPATH"] += f"{os.pathsep}{_link_source(scratch / 'source')}"
    elif python != Path(sys.executable):
        env["PYTHONPATH"] = str(_link_source(scratch / "source"))

    words = [*(container.get("command") or image.entry_point), *container.get("args", ()), *image.last_arguments]
    command = remap.arguments(expand(word, variables) for word in words)
    if container in pod["spec"].get("initContainers", ()):
        command = [sandbox.models.uri_of(annotations_of(pod).get(VERSION_ANNOTATION, ""), word) for word in command]
    for index, word in enumerate(command):
        # There is no DNS here to list a headless Service's pods, but the agent also reads them from a file.
        if word.startswith(_SIBLINGS):
            sandbox.list_endpoints(word.removeprefix(_SIBLINGS), listing := scratch / "siblings")
            command[index] = f"{_SIBLINGS}{listing}"
    cwd = Path(remap.paths(container.get("workingDir") or str(scratch)))
    own_command = command if container.get("command") else ()
    code = find_code(own_command, declared, cwd, mounts.values(), pods=sandbox.folder.parent)
    if command[0] == "python":
        command[0] = str(python)
    return Launch(command, env, cwd, remap, termination_log, image, code)


def progress_files(pod_folder: Path) -> Iterator[Path]:
    """One for each of the pod's containers that is downloading a model."""
    # `Path.glob` raises if the pod's folder is deleted meanwhile.
    return (pod_folder / name for name in glob.iglob(f"containers/*/{_PROGRESS}", root_dir=pod_folder))  # noqa: PTH207


def _machine(python: Path, scratch: Path) -> dict[str, str]:
    bypass = ",".join(filter(None, ("localhost", LOOPBACK, os.environ.get("NO_PROXY") or os.environ.get("no_proxy"))))
    return {
        **{name: os.environ[name] for name in _NETWORK if name in os.environ},
        "NO_PROXY": bypass,
        "no_proxy": bypass,
        "PATH": os.pathsep.join((str(python.parent), os.environ.get("PATH", os.defpath))),
        "HOME": str(scratch),
        CACHE_VARIABLE: str(models_folder()),
        PROGRESS_VARIABLE: str(scratch / _PROGRESS),
        "TMPDIR": str(scratch / "tmp"),
        "LANG": "C.UTF-8",
        "PYTHONUNBUFFERED": "1",
        # A pod gets the credentials that its YAML gives it, never those of a cloud machine that it happens to run on.
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_GCE_CHECK": "true",
    }


def _link_source(folder: Path) -> Path:
    """A folder with Salver's packages and nothing else, since a cached environment holds only their dependencies."""
    folder.mkdir()
    for package in _PACKAGES:
        (folder / package).symlink_to(_SOURCE / package)
    return folder

"""The images that the node knows, each with the local command that does the same job."""

import re
import signal
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from salver.local.binaries import LLAMA_CPP, Binaries
from salver.local.node.environments import Requirements
from salver.local.node.errors import CannotPull
from salver.local.node.huggingface.tasks import EMBEDDING_TASKS
from salver.local.ports import LOOPBACK
from serving.api.containers import env_value, flag_value
from serving.kube.objects import Manifest
from serving.pod.server.formats import FORMATS
from serving.render.server_types import MLSERVER_CLASSES


@dataclass(frozen=True)
class Image:
    requirements: Requirements
    entry_point: tuple[str, ...] = ()
    """Spells out the program's default ports and paths, so that they are remapped like any others."""
    env: Mapping[str, str] = field(default_factory=dict)
    loads_models: bool = False
    """A user's own Python environment applies to it."""
    slow_imports: tuple[str, ...] = ()
    shutdown_signal: signal.Signals = signal.SIGTERM
    """For when the whole cluster stops, and there are no late requests to wait for."""
    stops_its_children: bool = False
    """So SIGTERM goes to its first process alone, as on a real node."""
    last_arguments: tuple[str, ...] = ()
    """These outrank the container's own."""
    has_python: bool = True
    imports_salver: bool = False
    """Its entry point is Salver's code, though its requirements are not Salver's."""
    follows_its_files: bool = False
    """It reads its mounted ConfigMaps and Secrets again when they change, so an edit needs no restart."""


def _salver(role: str, *defaults: str) -> tuple[str, ...]:
    return ("python", "-P", "-m", "salver", role, *defaults)


_MODEL_SERVER = Image(
    Requirements(extras=tuple(FORMATS)),
    _salver("model-server", "--model_dir=/mnt/models", "--http_port=8080", "--grpc_port=8081"),
    loads_models=True,
    slow_imports=("sklearn.linear_model",),
    shutdown_signal=signal.SIGINT,
)
# The real image has the kserve SDK for users' own programs. The server has no use for it, and it is slow to install.
_MODEL_SERVER_WITH_SDK = Image(Requirements((*FORMATS, "sdk"), needs_older_python=True), slow_imports=("kserve",))

_MLSERVER_PORTS = {"MLSERVER_HTTP_PORT": "8080", "MLSERVER_GRPC_PORT": "8081"}
_MLSERVER_FOR_MLFLOW = replace(
    _MODEL_SERVER,
    entry_point=_salver(
        "model-server",
        "--model_name=$(MLSERVER_MODEL_NAME)",
        "--model_dir=$(MLSERVER_MODEL_URI)",
        "--http_port=$(MLSERVER_HTTP_PORT)",
        "--grpc_port=$(MLSERVER_GRPC_PORT)",
    ),
    env={"MLSERVER_MODEL_NAME": "model", "MLSERVER_MODEL_URI": "/mnt/models", **_MLSERVER_PORTS},
)

_INITIALIZER = Image(Requirements(extras=("storage",)), _salver("storage-initializer"))
_AGENT = Image(
    Requirements(extras=("agent",)), _salver("agent", "--port=9081", "--component-port=8080"), follows_its_files=True
)
_ROUTER = Image(Requirements(), _salver("router", "--port=8080"), follows_its_files=True)

# PyPI's PyTorch for Linux brings gigabytes of CUDA with it, and conda-forge has one without.
_TRANSFORMERS = (
    "python=3.12",
    "pytorch-cpu",
    "transformers=5.17",
    "accelerate",
    "fastapi>=0.115",
    "httpx>=0.28",
    "httpcore>=1",
    "uvicorn",
    "openai",
    "rich",
    "requests",
)
_HUGGING_FACE = Image(
    Requirements(conda=Binaries("transformers", _TRANSFORMERS)),
    ("python", "-P", "-m", "salver.local.node.huggingface", "--model_dir=/mnt/models", "--http_port=8080"),
    loads_models=True,
    imports_salver=True,
)
# conda-forge's build of this library wants an older transformers.
_HUGGING_FACE_FOR_EMBEDDINGS = replace(
    _HUGGING_FACE, requirements=replace(_HUGGING_FACE.requirements, packages=("sentence-transformers>=6.3,<7",))
)

_LLAMA_CPP = Image(
    Requirements(conda=LLAMA_CPP),
    ("llama-server", "--port", "8080"),
    shutdown_signal=signal.SIGKILL,
    stops_its_children=True,
    last_arguments=("--host", LOOPBACK),
    has_python=False,
)

_IMAGES = {
    "salver/model-server": _MODEL_SERVER,
    "salver/storage-initializer": _INITIALIZER,
    "salver/agent": _AGENT,
    "salver/router": _ROUTER,
    "kserve/sklearnserver": _MODEL_SERVER,
    "kserve/xgbserver": _MODEL_SERVER,
    "kserve/lgbserver": _MODEL_SERVER,
    "kserve/predictiveserver": _MODEL_SERVER,
    "kserve/huggingfaceserver": _HUGGING_FACE,
    "kserve/storage-initializer": _INITIALIZER,
    "kserve/agent": _AGENT,
    "kserve/router": _ROUTER,
    "ggml-org/llama.cpp": _LLAMA_CPP,
}
_REFERENCE = re.compile(r"(?:.*/)?(?P<repository>[^/]+/[^/:@]+)(?::(?P<tag>[^@/]+))?(?:@.*)?")


def image_of(container: Manifest) -> Image:
    """Whatever the registry. A container with a `command` needs no known image: it gets Salver's own Python."""
    has_command = bool(container.get("command"))
    if reference := _REFERENCE.fullmatch(container["image"]):
        if reference["repository"] == "seldonio/mlserver":
            is_mlflow = env_value(container, "MLSERVER_MODEL_IMPLEMENTATION") == MLSERVER_CLASSES["mlflow"]
            return _MLSERVER_FOR_MLFLOW if is_mlflow and not has_command else _mlserver(reference["tag"] or "")
        if image := _IMAGES.get(reference["repository"]):
            if image is _HUGGING_FACE and flag_value(container, "--task") in EMBEDDING_TASKS:
                return _HUGGING_FACE_FOR_EMBEDDINGS
            return _MODEL_SERVER_WITH_SDK if image is _MODEL_SERVER and has_command else image
    if has_command:
        return Image(Requirements())
    raise CannotPull(
        f'The local cluster runs processes, not images, and has no stand-in for "{container["image"]}". '
        "Give the container a `command` that runs on this machine, or choose a runtime whose image is one of: "
        f"{', '.join(sorted([*_IMAGES, 'seldonio/mlserver']))}."
    )


def _mlserver(tag: str) -> Image:
    version = re.match(r"\d+\.\d+\.\d+", tag)
    pin = f"=={version[0]}" if version else ""
    # Its workers crash on a later uvloop, which its own requirements allow.
    packages = (*(f"mlserver{part}{pin}" for part in ("", "-sklearn", "-xgboost", "-lightgbm")), "uvloop<0.22")
    requirements = Requirements(packages=packages, needs_older_python=True)
    env = {"MLSERVER_HOST": "127.0.0.1", "MLSERVER_METRICS_PORT": "8082", **_MLSERVER_PORTS}
    return Image(requirements, ("mlserver", "start", "/mnt/models"), env, loads_models=True)

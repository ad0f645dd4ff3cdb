"""On a first run, making the Python environments of the user's pods while Kubernetes is fetched and started."""

import contextlib
import subprocess
import threading
from collections.abc import Iterator, Sequence

from salver.files.documents import Document
from salver.kinds import PARENTS
from salver.local.node.environments import provide
from salver.local.node.errors import CannotPull
from salver.local.node.images import Image, image_of
from salver.preview.children import render_parent
from salver.preview.offline import apply_offline
from serving.kube.kinds import POD


def prefetch(documents: Sequence[Document]) -> None:
    """Returns at once. The node waits for an environment that is being made, and reports any failure itself."""
    threading.Thread(target=_prepare_all, args=(documents,), daemon=True).start()


def _images_in(documents: Sequence[Document]) -> Iterator[Image]:
    """Those that a fresh install would run for these files: servers first, since they take longest."""
    cluster = apply_offline(documents, [], "default")
    view = cluster.view()
    parents = (admitted.object for admitted in cluster.admitted if admitted.kind in PARENTS)
    pods = [obj for parent in parents for obj in render_parent(parent, view).objects if POD.describes(obj)]
    for part in ("containers", "initContainers"):
        for container in (container for pod in pods for container in pod["spec"].get(part, ())):
            with contextlib.suppress(CannotPull):
                yield image_of({"image": ""} | container)


def _prepare_all(documents: Sequence[Document]) -> None:
    for image in {image.requirements: image for image in _images_in(documents)}.values():
        threading.Thread(target=_prepare, args=(image,), daemon=True).start()


def _prepare(image: Image) -> None:
    with contextlib.suppress(CannotPull, OSError):
        python = provide(image.requirements)
        if image.slow_imports:
            # A first import compiles bytecode. Compiling all that was installed would take three times as long.
            script = f"import {', '.join(image.slow_imports)}"
            subprocess.run([python, "-P", "-c", script], capture_output=True, check=False)

"""Noticing that what `salver up` deployed has been edited.

An event from the disk only says when to look, and a look compares contents. So it does not matter how an editor saves,
and what a server writes beside its code starts nothing.
"""

import asyncio
import contextlib
import os
from collections.abc import Callable, Coroutine, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import watchfiles

from salver.errors import UserError
from salver.files.documents import Document
from salver.files.sources import expand
from salver.local.home import Home
from salver.local.lifecycle import require_alive
from salver.local.local_paths import fingerprint, localize, model_paths
from salver.local.node.inputs import recorded_inputs
from salver.local.restarts import find_restarts, pods_in
from salver.local.scope import Scope
from serving.kube.client import Client
from serving.kube.errors import Unreachable
from serving.kube.objects import Key, Manifest
from serving.yaml.position import FileError

# For what sends no event: a network disk, a new folder, a ConfigMap that kubectl changed.
_LOOK_SECONDS = 2
_QUIET_SECONDS = 0.15
_MOST_WAITS = 20


@dataclass(frozen=True)
class _Look:
    files: Sequence[Manifest] | str
    """What would be applied, with the version of each model; or why it cannot be read."""
    edits: set[tuple[Key, str, str]]
    """Each Deployment with something that its pods are behind, and the digest of that."""
    folders: set[str] = field(compare=False)


class Watch:
    def __init__(
        self,
        home: Home,
        names: Sequence[str],
        read: Callable[[], Sequence[Document]],
        namespace: str | None,
        *,
        recursive: bool,
    ) -> None:
        """`read` gives the documents of the arguments in `names` as they are now, or raises UserError."""
        self._home = home
        self._paths = [Path(os.path.expanduser(name.removeprefix("file://"))) for name in names]  # noqa: PTH111
        self._recursive = recursive
        # Reading may ask a bucket what it holds, so it is repeated only for a new version of the files.
        self._read = lru_cache(maxsize=1)(lambda _version: read())
        self._namespace = namespace
        self._scope = Scope({}, is_everything=not names)
        self._seen = _Look("", set(), set())

    async def begin_round(self, client: Client) -> None:
        """Call it before the files are read for use. It waits a while for a save that is under way to end."""
        for _ in range(_MOST_WAITS):
            await asyncio.sleep(_QUIET_SECONDS)
            before, self._seen = self._seen, await self._look(client)
            if self._seen == before:
                return

    async def until_edited(self, work: Callable[[Client], Coroutine[Any, Any, None]], client: Client) -> None:
        """`work` runs meanwhile. An edit cancels it, so that nobody waits for a version that is already old."""
        working, watching = asyncio.create_task(work(client)), asyncio.create_task(self._next_edit(client))
        try:
            await asyncio.wait((working, watching), return_when=asyncio.FIRST_COMPLETED)
            if working.done():
                working.result()
            await watching
        finally:
            working.cancel()
            watching.cancel()
            await asyncio.wait((working, watching))

    async def _next_edit(self, client: Client) -> None:
        while True:
            before, self._seen = self._seen, await self._look(client)
            # Edits that go away are those that have been deployed.
            if self._seen.files != before.files or self._seen.edits - before.edits:
                return
            await _until_written(self._seen.folders)

    async def _look(self, client: Client) -> _Look:
        require_alive(self._home)
        files, paths = await asyncio.to_thread(self._look_at_files, self._namespace or client.namespace)
        try:
            pods = await pods_in(client, self._scope)
            restarts = await find_restarts(client, self._home, pods)
        except Unreachable:
            return _Look(files, self._seen.edits, self._seen.folders)
        for pod in pods:
            for code, digests in recorded_inputs(self._home.pods / pod["metadata"]["uid"]).values():
                paths += (Path(name) for name in (*code.folders, *digests) if name.startswith("/"))
        edits = {(each.deployment, name, digest) for each in restarts for name, digest in each.edits.items()}
        return _Look(files, edits, await asyncio.to_thread(_folders_of, paths))

    def _look_at_files(self, namespace: str) -> tuple[Sequence[Manifest] | str, list[Path]]:
        paths = [path for path in self._paths if os.path.exists(path.parent)]  # noqa: PTH110 - a URI may be too long
        for folder in filter(os.path.isdir, self._paths):
            with contextlib.suppress(FileError, OSError):
                paths += map(Path, expand([folder], recursive=self._recursive))
        try:
            documents, settings = self._read(fingerprint(paths)), self._home.settings()
            paths += (path for document in documents for path in model_paths(document))
            objects = [localize(document, settings, None).object for document in documents]
        except UserError as error:
            return error.message, paths
        self._scope = Scope.of(objects, namespace)
        return objects, paths


def _folders_of(paths: Iterable[Path]) -> set[str]:
    """A file is watched through its folder, since a save may put another file in its place."""
    real = map(os.path.realpath, set(paths))
    return {path if os.path.isdir(path) else os.path.dirname(path) for path in real}  # noqa: PTH112, PTH120


async def _until_written(folders: set[str]) -> None:
    """Or until it is time to look anyway. Each folder is watched by itself, which keeps out of `.venv` and `.git`."""
    events = watchfiles.awatch(
        *folders,
        watch_filter=watchfiles.DefaultFilter(ignore_dirs=(), ignore_entity_patterns=(r"\.log$", r"\.sw.$")),
        recursive=False,
        debounce=500,
        ignore_permission_denied=True,
    )
    try:
        async with contextlib.aclosing(events):
            await asyncio.wait_for(anext(events), _LOOK_SECONDS)
    except TimeoutError:
        pass
    except (OSError, RuntimeError, UnicodeError):  # A folder has gone, or the system allows no more watches.
        await asyncio.sleep(_LOOK_SECONDS)

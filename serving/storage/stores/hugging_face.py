"""A repository on the Hugging Face Hub. Its own client fetches it, since only that can read Xet storage."""

import re
from typing import Any

from huggingface_hub import get_session, model_info, snapshot_download
from huggingface_hub.utils import filter_repo_objects

from serving.storage.errors import DownloadError
from serving.storage.folder import Folder
from serving.storage.job import READ_SECONDS
from serving.storage.patterns import NONE_CHOSEN, Patterns

_NAME = re.compile(r"(?P<repository>[^/:]+/[^/:]+)/?(?::(?P<revision>.*))?")


def fetch_snapshot(name: str, folder: Folder) -> None:
    parts = _NAME.fullmatch(name)
    if not parts:
        raise DownloadError("a Hugging Face URI is hf://<owner>/<model>, with :<revision> if one is wanted")
    patterns = Patterns.from_environment()
    globs = _with_contents(patterns.allow), _with_contents(patterns.ignore)
    if _limit_waits not in (hooks := get_session().event_hooks["request"]):
        hooks.append(_limit_waits)
    # If the Hub fails or refuses, `snapshot_download` takes any folder that is not empty for the whole model.
    # So the Hub is asked first, which gives its own error, and its list of files is checked afterwards.
    listed = model_info(parts["repository"], revision=parts["revision"] or None)
    names = [file.rfilename for file in listed.siblings or ()]
    chosen = list(filter_repo_objects(names, allow_patterns=globs[0], ignore_patterns=globs[1]))
    if all(name.startswith(".") for name in chosen):
        raise DownloadError(NONE_CHOSEN if any(globs) else "the repository has no files")
    snapshot_download(
        parts["repository"],
        revision=listed.sha,
        local_dir=folder.path,
        allow_patterns=globs[0],
        ignore_patterns=globs[1],
    )
    if missing := next((name for name in chosen if not (folder.path / name).is_file()), None):
        raise DownloadError(f"the Hub lists {missing}, and did not send it")


def _limit_waits(request: Any) -> None:
    """The Hub's client would wait for a listing for ever, and has no setting for that."""
    timeouts = request.extensions["timeout"]
    request.extensions["timeout"] = {phase: seconds or READ_SECONDS for phase, seconds in timeouts.items()}


def _with_contents(globs: tuple[str, ...]) -> list[str] | None:
    return [*globs, *(f"{glob.rstrip('/')}/*" for glob in globs)] or None

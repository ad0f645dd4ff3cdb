"""A repository on the Hugging Face Hub. Its own client fetches it, since only that can read Xet storage."""

import re

from huggingface_hub import snapshot_download

from serving.storage.errors import DownloadError
from serving.storage.folder import Folder
from serving.storage.patterns import NONE_CHOSEN, Patterns

_NAME = re.compile(r"(?P<repository>[^/:]+/[^/:]+)/?(?::(?P<revision>.*))?")


def fetch_snapshot(name: str, folder: Folder) -> None:
    parts = _NAME.fullmatch(name)
    if not parts:
        raise DownloadError("a Hugging Face URI is hf://<owner>/<model>, with :<revision> if one is wanted")
    patterns = Patterns.from_environment()
    snapshot_download(
        parts["repository"],
        revision=parts["revision"] or None,
        local_dir=folder.path,
        allow_patterns=_with_contents(patterns.allow),
        ignore_patterns=_with_contents(patterns.ignore),
    )
    if all(path.name.startswith(".") for path in folder.path.iterdir()):
        raise DownloadError(NONE_CHOSEN if patterns.allow or patterns.ignore else "the repository has no files")


def _with_contents(globs: tuple[str, ...]) -> list[str] | None:
    return [*globs, *(f"{glob.rstrip('/')}/*" for glob in globs)] or None

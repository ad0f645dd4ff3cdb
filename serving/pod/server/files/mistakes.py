"""Files that stand where a model should, and what to do about each."""

import re
import zipfile
from pathlib import Path

from serving.pod.server.files.encodings import start_of
from serving.text import decode_text

_ARCHIVES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".7z", ".rar", ".zst")
_WEB_PAGE = re.compile(r"\s*<(!doctype html|html|head|body|\?xml|error)", re.IGNORECASE)


def cut_off(path: Path) -> str:
    return f"{path.name} is cut off after {path.stat().st_size:,} bytes. Save or upload it again."


def mistake_in(path: Path) -> str | None:
    """The cause and the fix, if the file is one of the usual things that are taken for a model."""
    start = start_of(path)
    text = decode_text(start, "replace")
    if not start:
        return f"{path.name} is empty. Save or upload it again, and close the file before it is copied."
    if text.startswith("version https://git-lfs"):
        return (
            f"{path.name} is a Git LFS pointer, not the file that it stands for. "
            "Run `git lfs pull` in the repository, and copy or upload the file again."
        )
    if _WEB_PAGE.match(text):
        return (
            f"{path.name} is a web page, such as an error, a sign-in form or a preview. "
            "Download it again from the address of the file itself, with the credentials that it needs."
        )
    if path.suffix.lower() == ".json" and re.match(r'\s*\[\s*"?\{\s*\\?"nodeid', text):
        return f"{path.name} is from XGBoost's dump_model, which cannot be loaded again. Save it with save_model."
    if _is_pytorch(path, start):
        return f"{path.name} is a PyTorch model. Export it to ONNX, or use a runtime for PyTorch."
    if _is_archive(path, start):
        return f"{path.name} is an archive or a compressed file. Extract it, and serve what it holds."
    return None


def _is_pytorch(path: Path, start: bytes) -> bool:
    return start.startswith(b"PK\3\4") and b"/data.pkl" in start[:512] and path.suffix.lower() != ".zip"


def _is_archive(path: Path, start: bytes) -> bool:
    if path.suffix.lower() in _ARCHIVES or start[257:262] == b"ustar":
        return True
    if not start.startswith(b"PK\3\4") or path.suffix.lower() == ".skops":
        return False
    return zipfile.is_zipfile(path)

"""One context of a list of kubeconfig files, chosen as kubectl chooses it.

The `kubernetes` package's own merging takes the last file's current-context, fails on an empty file, and quotes tokens
in its errors. Its loader takes an unknown user for no user, a quoted "false" for true, and ignores impersonation.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import msgspec

from serving.kube.errors import CredentialsError
from serving.kube.objects import Manifest
from serving.text import decode_text
from serving.yaml.position import FileError

Headers = tuple[tuple[str, str], ...]

_PATHS = {"certificate-authority", "client-certificate", "client-key", "tokenFile"}
_HeaderValue = Annotated[str, msgspec.Meta(pattern=r"^[^\x00-\x1f\x7f]*\Z")]


class _Impersonation(msgspec.Struct, rename="kebab"):
    user: _HeaderValue = msgspec.field(name="as", default="")
    as_uid: _HeaderValue = ""
    as_groups: list[_HeaderValue] = []
    as_user_extra: dict[str, list[_HeaderValue]] = {}


@dataclass(frozen=True, repr=False)
class Context:
    """Paths in the entries are absolute, and empty fields are left out."""

    name: str
    namespace: str
    cluster: Manifest
    user: Manifest
    impersonation: Headers


def read_context(paths: Sequence[Path], name: str | None) -> Context:
    """With no name, the current context. The first file that has an entry, or a current context, wins."""
    documents = [(path.absolute().parent, _read(path)) for path in paths]

    def find(section: str, name: str) -> Manifest:
        for folder, document in documents:
            for entry in document.get(f"{section}s") or ():
                if entry["name"] == name:
                    return _resolved(entry.get(section) or {}, folder)
        raise CredentialsError(f"there is no {section} named {name!r}")

    current = (name for _, document in documents if (name := document.get("current-context")))
    if not (name := name or next(current, None)):
        raise CredentialsError("current-context is not set")
    context = find("context", name)
    cluster = find("cluster", context["cluster"])
    if "server" not in cluster:
        raise CredentialsError(f"the cluster {context['cluster']!r} has no server")
    if not isinstance(cluster.get("insecure-skip-tls-verify", False), bool):
        raise CredentialsError("insecure-skip-tls-verify must be true or false, without quotes")
    user = find("user", context["user"]) if "user" in context else {}
    if "username" in user:
        user.setdefault("password", "")
    return Context(name, context.get("namespace", "default"), cluster, user, _impersonation(user))


def _resolved(entry: Manifest, folder: Path) -> Manifest:
    values = {key: value for key, value in entry.items() if value not in (None, "", [], {})}
    if "/" in (command := values.get("exec", {}).get("command", "")):
        values["exec"] = values["exec"] | {"command": str(folder / command)}
    return values | {key: str(folder / values[key]) for key in values.keys() & _PATHS}


def _read(path: Path) -> Any:
    text = decode_text(path.read_bytes())
    try:
        return json.loads(text)
    except ValueError:
        from serving.yaml.tree import parse_values  # Only now, since it costs a megabyte.

    try:
        return next(iter(parse_values(str(path), text)), {})
    except FileError as error:
        # The cause may quote part of a token.
        raise CredentialsError(f"not valid YAML at line {error.position.line}") from None


def _impersonation(user: Manifest) -> Headers:
    wanted = msgspec.convert(user, _Impersonation)
    headers = [("Impersonate-Uid", wanted.as_uid)] if wanted.as_uid else []
    headers += [("Impersonate-Group", group) for group in wanted.as_groups]
    for key, values in wanted.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    if headers and not wanted.user:
        raise CredentialsError("as-uid, as-groups and as-user-extra need `as`, the user to act as")
    return (("Impersonate-User", wanted.user), *headers) if wanted.user else ()

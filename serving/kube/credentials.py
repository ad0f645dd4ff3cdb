"""Where the API server is, and how to prove who we are.

Importing the `kubernetes` package takes over a second and doubles the manager's idle memory. So tokens and
certificates that simply stand in a file are read here, and the package is loaded only to run a kubeconfig's exec
plugin or auth provider.
"""

import asyncio
import base64
import json
import logging
import os
import ssl
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from serving.kube.errors import CredentialsError
from serving.kube.objects import Manifest
from serving.kube.tls import load_key_pair

log = logging.getLogger(__name__)

SERVICE_ACCOUNT_FOLDER = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_REFRESH_SECONDS = 60


class Authorization:
    """The Authorization header, fetched again every minute and after the API server has refused it."""

    def __init__(self, fetch: Callable[[bool], Awaitable[str | None]], clock: Callable[[], float] = time.monotonic):
        self._fetch = fetch
        self._clock = clock
        self._lock = asyncio.Lock()
        self._value: str | None = None
        self._due = float("-inf")
        self._refused = False

    def refused(self) -> None:
        self._refused = True
        self._due = float("-inf")

    async def header(self) -> str | None:
        if self._clock() >= self._due:
            async with self._lock:
                if self._clock() >= self._due:
                    await self._refresh()
        return self._value

    async def _refresh(self) -> None:
        try:
            self._value = await self._fetch(self._refused)
        except (OSError, CredentialsError) as error:
            if self._value is None:
                raise CredentialsError(f"cannot get a token for the API server: {error}") from error
            log.warning("Cannot refresh the token for the API server; keeping the old one: %s", error)
        self._refused = False
        self._due = self._clock() + _REFRESH_SECONDS


@dataclass(frozen=True)
class Credentials:
    server: str
    tls: ssl.SSLContext
    authorization: Authorization = field(repr=False)
    namespace: str = "default"
    server_name: str | None = None
    proxy: str | None = None


async def load_credentials(kubeconfig: str | os.PathLike[str] | None = None, context: str | None = None) -> Credentials:
    """From the given file, else `$KUBECONFIG`, else the pod's service account, else `~/.kube/config`."""
    if kubeconfig:
        paths = [Path(kubeconfig)]
    elif listed := os.environ.get("KUBECONFIG"):
        paths = [Path(path) for path in listed.split(os.pathsep) if path]
    elif os.environ.get("KUBERNETES_SERVICE_HOST") and not context:
        return _in_cluster()
    else:
        paths = [Path.home() / ".kube" / "config"]

    source = os.pathsep.join(map(str, paths))
    if not (found := [path for path in paths if path.exists()]):
        raise CredentialsError(f"there is no kubeconfig at {source}; name one with --kubeconfig or $KUBECONFIG")
    try:
        return await _from_kubeconfig(found, context)
    except (CredentialsError, OSError, ValueError) as error:
        raise CredentialsError(f"kubeconfig {source}: {error}") from error
    except (AttributeError, KeyError, TypeError) as error:
        raise CredentialsError(f"kubeconfig {source}: a field is missing or has the wrong type: {error}") from error


def _in_cluster() -> Credentials:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    try:
        tls = ssl.create_default_context(cafile=SERVICE_ACCOUNT_FOLDER / "ca.crt")
        namespace = (SERVICE_ACCOUNT_FOLDER / "namespace").read_text().strip()
    except OSError as error:
        raise CredentialsError(f"no service account is mounted at {SERVICE_ACCOUNT_FOLDER}: {error}") from error
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return Credentials(server, tls, _stored_secret({"tokenFile": SERVICE_ACCOUNT_FOLDER / "token"}), namespace)


async def _from_kubeconfig(paths: list[Path], context_name: str | None) -> Credentials:
    documents = [(path, _read(path)) for path in paths]

    def find(section: str, name: str) -> Manifest:
        """The first entry of that name, with its paths made relative to its own file."""
        for path, document in documents:
            for entry in document.get(f"{section}s") or ():
                if entry["name"] == name:
                    values = entry.get(section) or {}
                    files = values.keys() & {"certificate-authority", "client-certificate", "client-key", "tokenFile"}
                    return values | {key: path.parent / values[key] for key in files if values[key]}
        raise CredentialsError(f"there is no {section} named {name!r}")

    current = (name for _, document in documents if (name := document.get("current-context")))
    if not (context_name := context_name or next(current, None)):
        raise CredentialsError("current-context is not set")
    context = find("context", context_name)
    cluster = find("cluster", context["cluster"])
    user = find("user", context["user"]) if context.get("user") else {}

    tls = _trust(cluster)
    if certificate := _contents(user, "client-certificate"):
        load_key_pair(tls, certificate, _contents(user, "client-key"))
    plugin = user.get("exec") or user.get("auth-provider")
    authorization = _plugin(paths, context_name, tls) if plugin else _stored_secret(user)
    await authorization.header()
    return Credentials(
        server=cluster["server"].rstrip("/"),
        tls=tls,
        authorization=authorization,
        namespace=context.get("namespace") or "default",
        server_name=cluster.get("tls-server-name"),
        proxy=cluster.get("proxy-url"),
    )


def _read(path: Path) -> Any:
    contents = path.read_bytes()
    try:
        return json.loads(contents)
    except ValueError:
        from ruamel.yaml import YAML
        from ruamel.yaml.error import YAMLError

    try:
        return YAML(typ="safe", pure=True).load(contents) or {}
    except YAMLError as error:
        # The parser's own message quotes the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        raise CredentialsError(f"not valid YAML{f' at line {mark.line + 1}' if mark else ''}") from None


def _contents(entry: Manifest, key: str) -> bytes:
    if inline := entry.get(f"{key}-data"):
        return base64.b64decode(inline)
    return Path(entry[key]).read_bytes() if entry.get(key) else b""


def _trust(cluster: Manifest) -> ssl.SSLContext:
    tls = ssl.create_default_context(cadata=_contents(cluster, "certificate-authority").decode() or None)
    if cluster.get("insecure-skip-tls-verify"):
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    return tls


def _stored_secret(user: Manifest) -> Authorization:
    async def fetch(_refused: bool) -> str | None:
        if file := user.get("tokenFile"):
            if not (token := file.read_text().strip()):
                raise CredentialsError(f"{file} is empty")
            return f"Bearer {token}"
        if token := user.get("token"):
            return f"Bearer {token}"
        if user.get("username"):
            return "Basic " + base64.b64encode(f"{user['username']}:{user.get('password', '')}".encode()).decode()
        return None

    return Authorization(fetch)


def _plugin(paths: list[Path], context: str, tls: ssl.SSLContext) -> Authorization:
    from kubernetes.aio.client import Configuration
    from kubernetes.aio.config import load_kube_config

    loader: Any = None

    async def fetch(refused: bool) -> str | None:
        nonlocal loader
        loaded = Configuration()
        try:
            # A loader keeps its token until that expires, so a refused token needs a new loader.
            if loader is None or refused:
                loader = await load_kube_config(os.pathsep.join(map(str, paths)), context, loaded)
            else:
                await loader.load_and_set(loaded)
        except Exception as error:
            raise CredentialsError(f"the credential plugin failed: {error}") from error
        token: str | None = loaded.api_key.get("BearerToken")
        if loaded.cert_file:
            tls.load_cert_chain(loaded.cert_file, loaded.key_file)
        elif not token:
            raise CredentialsError("the credential plugin gave neither a token nor a certificate")
        return token

    return Authorization(fetch)

"""Where the API server is, and how to prove who we are."""

import asyncio
import logging
import os
import ssl
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from serving.kube.errors import CredentialsError
from serving.kube.kubeconfig import Headers, read_context
from serving.kube.kubeconfig_loader import Loader, Settings, trusting
from serving.kube.tls import load_key_pair
from serving.text import decode_text

log = logging.getLogger(__name__)

SERVICE_ACCOUNT_FOLDER = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_REFRESH_SECONDS = 60


class Authorization:
    """The Authorization header, fetched again every minute and after the API server has refused it."""

    def __init__(self, value: str | None, fetch: Callable[[bool], Awaitable[str | None]]) -> None:
        self._fetch = fetch
        self._lock = asyncio.Lock()
        self._value = value
        self._due = time.monotonic() + _REFRESH_SECONDS
        self._refused = False

    def refused(self) -> None:
        self._refused = True
        self._due = float("-inf")

    async def header(self) -> str | None:
        if time.monotonic() >= self._due:
            async with self._lock:
                if time.monotonic() >= self._due:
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
        self._due = time.monotonic() + _REFRESH_SECONDS


@dataclass(frozen=True)
class Credentials:
    server: str
    tls: ssl.SSLContext
    authorization: Authorization = field(repr=False)
    namespace: str = "default"
    server_name: str | None = None
    proxy: str | None = None
    impersonation: Headers = ()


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

    if not (found := [path for path in paths if path.exists()]):
        raise CredentialsError(f"there is no kubeconfig at {_listed(paths)}; name one with --kubeconfig or $KUBECONFIG")
    with _explained(found):
        return await _from_kubeconfig(found, context)


def _listed(paths: list[Path]) -> str:
    return os.pathsep.join(map(str, paths))


@contextmanager
def _explained(paths: list[Path]) -> Iterator[None]:
    try:
        yield
    except (AttributeError, KeyError, TypeError, msgspec.ValidationError) as error:
        cause = f"a field is missing or has the wrong type: {error}"
        raise CredentialsError(f"kubeconfig {_listed(paths)}: {cause}") from error
    except (CredentialsError, OSError, ValueError) as error:
        raise CredentialsError(f"kubeconfig {_listed(paths)}: {error}") from error


def _in_cluster() -> Credentials:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    try:
        tls = ssl.create_default_context(cafile=SERVICE_ACCOUNT_FOLDER / "ca.crt")
        namespace = (SERVICE_ACCOUNT_FOLDER / "namespace").read_text().strip()
    except OSError as error:
        raise CredentialsError(f"no service account is mounted at {SERVICE_ACCOUNT_FOLDER}: {error}") from error
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return Credentials(server, tls, _token_file(SERVICE_ACCOUNT_FOLDER / "token"), namespace)


async def _from_kubeconfig(paths: list[Path], context_name: str | None) -> Credentials:
    context = read_context(paths, context_name)
    has_plugin = "exec" in context.user or "auth-provider" in context.user
    # The loader would prefer `token` to the file, and accept an empty file.
    token_file = None if has_plugin else context.user.pop("tokenFile", None)
    loader = Loader(context.cluster, context.user)
    settings = await loader.load()
    tls = _tls_context(settings)

    def adopt(loaded: Settings) -> str | None:
        if loaded.cert_file:
            load_key_pair(tls, loaded.cert_file, loaded.key_file)
        elif has_plugin and not loaded.authorization:
            raise CredentialsError("the credential plugin gave neither a token nor a certificate")
        return loaded.authorization

    async def fetch(refused: bool) -> str | None:
        nonlocal loader
        if not has_plugin:
            return settings.authorization
        if refused:  # This loader would give the same token again, and kubectl may have saved a newer one.
            with _explained(paths):
                loader = Loader(context.cluster, read_context(paths, context.name).user)
        return adopt(await loader.load())

    first = adopt(settings)
    return Credentials(
        server=settings.host,
        tls=tls,
        authorization=_token_file(Path(token_file)) if token_file else Authorization(first, fetch),
        namespace=context.namespace,
        server_name=settings.tls_server_name,
        proxy=settings.proxy,
        impersonation=context.impersonation,
    )


def _tls_context(settings: Settings) -> ssl.SSLContext:
    tls = trusting(settings.ssl_ca_cert)
    if not settings.verify_ssl:
        if settings.ssl_ca_cert:
            raise CredentialsError("a certificate authority and insecure-skip-tls-verify are both set; remove one")
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    return tls


def _token_file(file: Path) -> Authorization:
    def read() -> str:
        try:
            token = decode_text(file.read_bytes(), "replace").strip()
        except OSError as error:
            raise CredentialsError(f"cannot read the token in {file}: {error.strerror}") from error
        if not token:
            raise CredentialsError(f"{file} is empty")
        return f"Bearer {token}"

    async def fetch(_refused: bool) -> str:
        return read()

    return Authorization(read(), fetch)

"""The `kubernetes` package's kubeconfig loader, without the rest of that package.

A plain import runs the package's `__init__`, which takes 0.4 s and 20 MiB for a client that Salver does not use. So the
loader's module is imported under a name of its own, which also keeps the changes below from its other users.
"""

import base64
import builtins
import ssl
import sys
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import aiohttp

from serving.kube.errors import CredentialsError
from serving.kube.objects import Manifest
from serving.text import decode_text

_PACKAGE = "kubernetes_loader"
# The module needs these only to read files and to build a client.
_NOT_IMPORTED = ("yaml", "kubernetes.aio.client")


@dataclass(repr=False)
class Settings:
    """What the loader sets, by its names. Certificates and keys are their contents, not paths."""

    host: str = ""
    api_key: dict[str, str] = field(default_factory=dict)
    ssl_ca_cert: bytes = b""
    cert_file: bytes = b""
    key_file: bytes = b""
    verify_ssl: bool = True
    tls_server_name: str | None = None
    proxy: str | None = None

    @property
    def authorization(self) -> str | None:
        return self.api_key.get("BearerToken", "").strip() or None


class Loader:
    """Keeps a plugin's token until that expires. It is given no file, so it cannot rewrite one."""

    def __init__(self, cluster: Manifest, user: Manifest) -> None:
        config = {
            "clusters": [{"name": "chosen", "cluster": cluster}],
            "users": [{"name": "chosen", "user": user}],
            "contexts": [{"name": "chosen", "context": {"cluster": "chosen", "user": "chosen"}}],
        }
        self._loader = _library().KubeConfigLoader(config, "chosen")

    async def load(self) -> Settings:
        try:
            await self._loader.load_and_set(settings := Settings())
        except Exception as error:  # Its own, and those of files, programs and identity providers.
            raise CredentialsError(str(error)) from error
        return settings


def trusting(authority: bytes | None) -> ssl.SSLContext:
    """With no authority, the system's roots."""
    return ssl.create_default_context(cadata=decode_text(authority) if authority else None)


@cache
def _library() -> Any:
    library: Any = _import_alone()
    # It would write keys to temporary files, and leave them there until a clean exit.
    library.FileOrData.as_file = _contents
    library._create_temp_file_with_content = lambda contents: contents
    # It would send a refresh token to an OIDC provider without checking the provider's certificate.
    library.OpenIDRequestor._get_connector = lambda self: aiohttp.TCPConnector(ssl=trusting(self._ssl_ca_cert))
    library.KubeConfigLoader._retrieve_oidc_cacert = lambda _, provider: _contents(
        library.FileOrData(provider["config"], "idp-certificate-authority")
    )
    return library


def _contents(file_or_data: Any) -> bytes:
    data: str = file_or_data.as_data() or ""
    return base64.b64decode(data) if file_or_data._base64_file_content else data.encode()


def _import_alone() -> ModuleType:
    def import_most(name: str, *arguments: Any) -> object:
        unused = SimpleNamespace(ApiClient=None, Configuration=None)
        return unused if name in _NOT_IMPORTED else builtins.__import__(name, *arguments)

    root = find_spec("kubernetes")
    assert root and root.origin
    package = sys.modules[_PACKAGE] = ModuleType(_PACKAGE)
    package.__path__ = [str(Path(root.origin).parent / "aio" / "config")]
    spec = find_spec(f"{_PACKAGE}.kube_config")
    assert spec and spec.loader
    module = module_from_spec(spec)
    vars(module)["__builtins__"] = vars(builtins) | {"__import__": import_most}
    spec.loader.exec_module(module)
    return module

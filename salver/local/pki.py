"""The certificates of a local cluster: one authority, what its servers present, and the one client it admits."""

import datetime
import ipaddress
from collections.abc import Sequence
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from serving.certificates import Issued, issue, pem_of

_LIFETIME = datetime.timedelta(days=3650)


class KeyPair:
    """A folder with `tls.crt` and `tls.key`, which is also what the manager's certificate flag expects."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.certificate = folder / "tls.crt"
        self.key = folder / "tls.key"


class Pki:
    """Creates what the folder lacks. `client` belongs to the API server alone, and opens etcd and the node."""

    def __init__(self, folder: Path) -> None:
        self.authority = KeyPair(folder / "authority")
        self.server = KeyPair(folder / "server")
        self.client = KeyPair(folder / "client")
        self.service_accounts = KeyPair(folder / "service-accounts")
        done = folder / ".complete"
        if not done.exists():
            self._create()
            done.touch()

    def _create(self) -> None:
        authority = _issue(self.authority, None)
        loopback = x509.SubjectAlternativeName(
            [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), x509.DNSName("localhost")]
        )
        for pair, extensions in (
            (self.server, [loopback, x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])]),
            (self.client, [x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])]),
            (self.service_accounts, [x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CODE_SIGNING])]),
        ):
            _issue(pair, authority, extensions)


def _issue(pair: KeyPair, authority: Issued | None, extensions: Sequence[x509.ExtensionType] = ()) -> Issued:
    now, key = datetime.datetime.now(datetime.UTC), ec.generate_private_key(ec.SECP256R1())
    valid = now - datetime.timedelta(days=1), now + _LIFETIME
    issued = issue(f"salver-local-{pair.folder.name}", key, authority, valid, extensions)
    pair.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    pair.certificate.write_bytes(pem_of(issued.certificate))
    pair.key.touch(mode=0o600)
    pair.key.write_bytes(issued.key_pem)
    return issued

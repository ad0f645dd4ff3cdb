"""The manager's own authority and serving certificate: what the Secret should hold at a given moment."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.x509.oid import ExtendedKeyUsageOID

from serving.certificates import Issued, issue, pem_of

AUTHORITY_LIFE = timedelta(days=3650)
LEAF_LIFE = timedelta(days=365)
RENEW_AHEAD = timedelta(days=90)
BACKDATE = timedelta(hours=1)
OVERLAP = timedelta(minutes=10)
"""How long a replaced authority stays trusted, which is the time that every replica has to move on from it."""


def renew(data: Mapping[str, bytes], host: str, now: datetime, trusted: bytes = b"") -> dict[str, bytes]:
    """The Secret's data with whatever is missing, wrong or soon to expire replaced.

    `trusted` holds the authorities that the API server knows now. They stay in `ca.crt` for a while after a new one is
    made, behind it, since replicas go on presenting the old certificate until they notice.
    """
    renewed = dict(data)
    authority = _usable(data.get("ca.crt", b""), data.get("ca.key", b""), now)
    if authority is None:
        authority = _issue("salver-webhook-ca", None, now)
        retiring = dict.fromkeys([*_certificates(data.get("ca.crt", b"")), *_certificates(trusted)])
        renewed["ca.crt"] = b"".join(map(pem_of, [authority.certificate, *retiring]))
        renewed["ca.key"] = authority.key_pem
    elif (
        len(_certificates(data["ca.crt"])) > 1 and now > authority.certificate.not_valid_before_utc + BACKDATE + OVERLAP
    ):
        renewed["ca.crt"] = pem_of(authority.certificate)

    leaf = _usable(data.get("tls.crt", b""), data.get("tls.key", b""), now)
    if leaf is None or not _is_valid_for(authority.certificate, leaf.certificate, host):
        leaf = _issue(host, authority, now)
        renewed["tls.crt"], renewed["tls.key"] = pem_of(leaf.certificate), leaf.key_pem
    return renewed


def _certificates(pem: bytes) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(pem)
    except ValueError:
        return []


def _usable(certificates: bytes, key_pem: bytes, now: datetime) -> Issued | None:
    try:
        certificate = x509.load_pem_x509_certificates(certificates)[0]
        key = serialization.load_pem_private_key(key_pem, None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return None
    if not isinstance(key, rsa.RSAPrivateKey) or key.public_key() != certificate.public_key():
        return None
    lasts = certificate.not_valid_before_utc <= now <= certificate.not_valid_after_utc - RENEW_AHEAD
    return Issued(certificate, key) if lasts else None


def _is_valid_for(authority: x509.Certificate, leaf: x509.Certificate, host: str) -> bool:
    try:
        leaf.verify_directly_issued_by(authority)
        names = leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (ValueError, TypeError, InvalidSignature, x509.ExtensionNotFound):
        return False
    return host in names.get_values_for_type(x509.DNSName)


def _issue(name: str, authority: Issued | None, now: datetime) -> Issued:
    """A serving certificate for the host `name`, or with no authority, a new authority."""
    key = rsa.generate_private_key(65537, 2048)
    if authority is None:
        return issue(name, key, None, (now - BACKDATE, now + AUTHORITY_LIFE))
    serves = x509.SubjectAlternativeName([x509.DNSName(name)]), x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
    return issue(name, key, authority, (now - BACKDATE, now + LEAF_LIFE), serves)

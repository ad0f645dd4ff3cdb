"""The manager's own authority and serving certificate: what the Secret should hold at a given moment."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

AUTHORITY_LIFE = timedelta(days=3650)
LEAF_LIFE = timedelta(days=365)
RENEW_AHEAD = timedelta(days=90)
BACKDATE = timedelta(hours=1)
OVERLAP = timedelta(minutes=10)
"""How long a replaced authority stays trusted, which is the time that every replica has to move on from it."""


@dataclass(frozen=True)
class _Pair:
    certificate: x509.Certificate
    key: rsa.RSAPrivateKey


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
        renewed["ca.crt"] = b"".join(map(_pem, [authority.certificate, *retiring]))
        renewed["ca.key"] = _key_pem(authority.key)
    elif (
        len(_certificates(data["ca.crt"])) > 1 and now > authority.certificate.not_valid_before_utc + BACKDATE + OVERLAP
    ):
        renewed["ca.crt"] = _pem(authority.certificate)

    leaf = _usable(data.get("tls.crt", b""), data.get("tls.key", b""), now)
    if leaf is None or not _is_valid_for(authority.certificate, leaf.certificate, host):
        leaf = _issue(host, authority, now)
        renewed["tls.crt"], renewed["tls.key"] = _pem(leaf.certificate), _key_pem(leaf.key)
    return renewed


def _certificates(pem: bytes) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(pem)
    except ValueError:
        return []


def _usable(certificates: bytes, key_pem: bytes, now: datetime) -> _Pair | None:
    try:
        certificate = x509.load_pem_x509_certificates(certificates)[0]
        key = serialization.load_pem_private_key(key_pem, None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return None
    if not isinstance(key, rsa.RSAPrivateKey) or key.public_key() != certificate.public_key():
        return None
    lasts = certificate.not_valid_before_utc <= now <= certificate.not_valid_after_utc - RENEW_AHEAD
    return _Pair(certificate, key) if lasts else None


def _is_valid_for(authority: x509.Certificate, leaf: x509.Certificate, host: str) -> bool:
    try:
        leaf.verify_directly_issued_by(authority)
        names = leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (ValueError, TypeError, InvalidSignature, x509.ExtensionNotFound):
        return False
    return host in names.get_values_for_type(x509.DNSName)


def _issue(name: str, authority: _Pair | None, now: datetime) -> _Pair:
    """A serving certificate for the host `name`, or with no authority, a new authority."""
    key = rsa.generate_private_key(65537, 2048)
    is_authority = authority is None
    signer = authority.key if authority else key
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name[:64])])
    usage = x509.KeyUsage(
        digital_signature=True,
        key_encipherment=not is_authority,
        key_cert_sign=is_authority,
        crl_sign=False,
        content_commitment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    builder = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(authority.certificate.subject if authority else subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - BACKDATE)
        .not_valid_after(now + (AUTHORITY_LIFE if is_authority else LEAF_LIFE))
        .add_extension(x509.BasicConstraints(ca=is_authority, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )
    if not is_authority:
        builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
        builder = builder.add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    return _Pair(builder.sign(signer, hashes.SHA256()), key)


def _pem(certificate: x509.Certificate) -> bytes:
    return certificate.public_bytes(serialization.Encoding.PEM)


def _key_pem(key: rsa.RSAPrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )

"""A cluster's certificate authority, and a certificate for its servers on loopback."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from ipaddress import IPv4Address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class Certificates:
    """Writes new certificates into a folder. They pass the strict checks that Python applies from 3.13."""

    def __init__(self, directory: Path, more_addresses: Sequence[str] = ()) -> None:
        self.authority = directory / "ca.crt"
        self.certificate = directory / "server.crt"
        self.key = directory / "server.key"

        authority_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        signs_certificates = x509.KeyUsage(True, False, False, False, False, True, False, False, False)
        authority = (
            _builder("kubernetes", authority_key, authority_key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
            .add_extension(signs_certificates, critical=True)
        )
        addresses = [x509.IPAddress(IPv4Address(each)) for each in ("127.0.0.1", *more_addresses)]
        names = x509.SubjectAlternativeName(addresses)
        server = _builder("kube-apiserver", key, authority_key).add_extension(names, critical=False)

        pem = serialization.Encoding.PEM
        for path, builder in ((self.authority, authority), (self.certificate, server)):
            path.write_bytes(builder.sign(authority_key, hashes.SHA256()).public_bytes(pem))
        unencrypted = serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        self.key.write_bytes(key.private_bytes(pem, *unencrypted))


def _builder(name: str, key: ec.EllipticCurvePrivateKey, issuer: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(x509.Name.from_rfc4514_string(f"CN={name}"))
        .issuer_name(x509.Name.from_rfc4514_string("CN=kubernetes"))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=365))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer.public_key()), critical=False)
    )

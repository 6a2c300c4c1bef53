"""The public keys and signatures that Go takes: crypto/x509's x509.go."""

from contextlib import suppress
from dataclasses import dataclass

from cryptography.exceptions import InternalError, InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa
from cryptography.hazmat.primitives.serialization import load_der_public_key

from reloader.pki.go import der
from reloader.pki.go.der import NESTED, Malformed, Reader

_RSA, _ECDSA, _DSA = "1.2.840.113549.1.1.1", "1.2.840.10045.2.1", "1.2.840.10040.4.1"
_ED25519, _PSS, _MGF1 = "1.3.101.112", "1.2.840.113549.1.1.10", "1.2.840.113549.1.1.8"
_CURVES: dict[str, ec.EllipticCurve] = {
    "1.3.132.0.33": ec.SECP224R1(),
    "1.2.840.10045.3.1.7": ec.SECP256R1(),
    "1.3.132.0.34": ec.SECP384R1(),
    "1.3.132.0.35": ec.SECP521R1(),
}
_SOUND_DIGESTS = {
    "2.16.840.1.101.3.4.2.1": hashes.SHA256(),
    "2.16.840.1.101.3.4.2.2": hashes.SHA384(),
    "2.16.840.1.101.3.4.2.3": hashes.SHA512(),
}
_SCHEMES: dict[str, tuple[str, hashes.HashAlgorithm]] = {
    "1.2.840.113549.1.1.4": (_RSA, hashes.MD5()),
    "1.2.840.113549.1.1.5": (_RSA, hashes.SHA1()),
    "1.2.840.113549.1.1.14": (_RSA, hashes.SHA224()),
    "1.2.840.113549.1.1.11": (_RSA, hashes.SHA256()),
    "1.2.840.113549.1.1.12": (_RSA, hashes.SHA384()),
    "1.2.840.113549.1.1.13": (_RSA, hashes.SHA512()),
    "1.2.840.10045.4.1": (_ECDSA, hashes.SHA1()),
    "1.2.840.10045.4.3.1": (_ECDSA, hashes.SHA224()),
    "1.2.840.10045.4.3.2": (_ECDSA, hashes.SHA256()),
    "1.2.840.10045.4.3.3": (_ECDSA, hashes.SHA384()),
    "1.2.840.10045.4.3.4": (_ECDSA, hashes.SHA512()),
}
_UNLOADABLE = (ValueError, UnsupportedAlgorithm, InternalError)


@dataclass(frozen=True)
class PublicKeyInfo:
    #: None if cryptography cannot load it.
    key: object
    #: What stops Go from parsing it.
    defect: str | None = None
    #: Whether Go checks signatures with it. It parses certificates with other keys too.
    is_usable: bool = False


@dataclass(frozen=True)
class Scheme:
    """How a certificate is signed."""

    kind: str
    digest: hashes.HashAlgorithm
    salt_length: int | None = None

    @property
    def has_sound_digest(self) -> bool:
        return self.digest.name in ("sha256", "sha384", "sha512")


def read_public_key(info: bytes) -> PublicKeyInfo:
    key, defect = None, None
    try:
        fields = Reader(info).enter()
        if usable := _usable_key(*fields.algorithm(), fields.aligned_bits()):
            return PublicKeyInfo(usable, is_usable=True)
    except Malformed as error:
        defect = str(error)
    with suppress(*_UNLOADABLE):
        key = load_der_public_key(info)
    return PublicKeyInfo(key, defect)


def _usable_key(kind: str, parameters: bytes, value: bytes) -> object:
    """Load a key. Return None if Go parses it and does not use it, and raise Malformed if Go cannot."""
    if kind == _ECDSA:
        return _point(Reader(parameters), value)
    if kind == _ED25519:
        if parameters or len(value) != 32:
            raise Malformed("an Ed25519 key that is not in the standard form")
        return ed25519.Ed25519PublicKey.from_public_bytes(value)
    if kind == _RSA:
        numbers = Reader(value).enter()
        modulus, exponent = numbers.integer(), numbers.int64()
        if parameters != der.NULL or modulus <= 0 or exponent <= 0:
            raise Malformed("an RSA key that is not in the standard form")
        if modulus.bit_length() >= 1024 and exponent < 2**31:
            with suppress(*_UNLOADABLE):
                return rsa.RSAPublicNumbers(exponent, modulus).public_key()
    if kind == _DSA:
        numbers = Reader(parameters).enter()
        if min(Reader(value).integer(), numbers.integer(), numbers.integer(), numbers.integer()) <= 0:
            raise Malformed("a DSA key that is not in the standard form")
    return None


def _point(parameters: Reader, value: bytes) -> ec.EllipticCurvePublicKey:
    if not parameters.has(der.OID):
        raise Malformed("explicit EC parameters in place of a curve's name")
    if (curve := _CURVES.get(parameters.oid())) is None:
        raise Malformed("a key on a curve other than P-224, P-256, P-384 and P-521")
    if value.startswith(b"\x04"):
        with suppress(*_UNLOADABLE):
            return ec.EllipticCurvePublicKey.from_encoded_point(curve, value)
    raise Malformed("an EC key that is compressed, or not on its curve")


def scheme_of(algorithm: bytes) -> Scheme | None:
    """Read a signature algorithm. Return None for one that neither we nor Go know."""
    with suppress(Malformed):
        kind, parameters = Reader(algorithm).algorithm()
        if kind == _ED25519 and not parameters:
            return Scheme(_ED25519, hashes.SHA512())
        if kind == _PSS:
            return _pss(Reader(parameters).enter())
        if kind in _SCHEMES:
            return Scheme(*_SCHEMES[kind])
    return None


def _pss(fields: Reader) -> Scheme | None:
    digest, digest_parameters = fields.enter(NESTED).algorithm()
    mask, mask_parameters = fields.enter(NESTED + 1).algorithm()
    mask_digest, mask_digest_parameters = Reader(mask_parameters).algorithm()
    salt_length = fields.enter(NESTED + 2).int64() if fields.has(NESTED + 2) else 20
    trailer = fields.enter(NESTED + 3).int64() if fields.has(NESTED + 3) else 1
    is_plain = {digest_parameters, mask_digest_parameters} <= {b"", der.NULL}
    if is_plain and digest in _SOUND_DIGESTS and (mask, mask_digest, trailer) == (_MGF1, digest, 1):
        return Scheme(_RSA, _SOUND_DIGESTS[digest], salt_length)
    return None


def has_stray_parameters(algorithm: bytes) -> bool:
    """Whether an ECDSA algorithm has parameters. RFC 5758 forbids them, but Go does not look."""
    scheme = scheme_of(algorithm)
    return scheme is not None and scheme.kind == _ECDSA and bool(Reader(algorithm).algorithm()[1])


def refused_signature(algorithm: bytes) -> str | None:
    """Name the kind of signature if Go refuses that kind, and otherwise return None."""
    scheme = scheme_of(algorithm)
    if scheme is None:
        return "an algorithm that Go does not know"
    if not scheme.has_sound_digest:
        return scheme.digest.name.upper().replace("SHA", "SHA-")
    if scheme.salt_length not in (None, scheme.digest.digest_size):
        return f"RSA-PSS and a salt of {scheme.salt_length} bytes, not {scheme.digest.digest_size}"
    return None


def is_signature_of(key: object, algorithm: bytes, signature: bytes, signed: bytes) -> bool:
    scheme = scheme_of(algorithm)
    if scheme is None:
        return False
    try:
        if scheme.kind == _ECDSA and isinstance(key, ec.EllipticCurvePublicKey):
            key.verify(signature, signed, ec.ECDSA(scheme.digest))
        elif scheme.kind == _ED25519 and isinstance(key, ed25519.Ed25519PublicKey):
            key.verify(signature, signed)
        elif scheme.kind == _RSA and isinstance(key, rsa.RSAPublicKey):
            key.verify(signature, signed, _padding(scheme), scheme.digest)
        else:
            return False
    except (InvalidSignature, OverflowError, *_UNLOADABLE):
        return False
    return True


def _padding(scheme: Scheme) -> padding.AsymmetricPadding:
    if scheme.salt_length is None:
        return padding.PKCS1v15()
    return padding.PSS(padding.MGF1(scheme.digest), scheme.salt_length)

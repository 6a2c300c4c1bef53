"""The kinds of key that both Go and OpenSSL can serve."""

from enum import StrEnum

from cryptography.exceptions import InternalError
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from reloader.errors import CertificateError, Reason
from reloader.pki.go.verify import MAX_RSA_BITS

PrivateKey = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey | ed25519.Ed25519PrivateKey
PublicKey = rsa.RSAPublicKey | ec.EllipticCurvePublicKey | ed25519.Ed25519PublicKey

MIN_RSA_BITS = 2048
_CURVES = {"secp256r1": "ecdsa-p256", "secp384r1": "ecdsa-p384", "secp521r1": "ecdsa-p521"}
_REMEDY = f"use ECDSA P-256, P-384 or P-521, Ed25519, or RSA of {MIN_RSA_BITS} to {MAX_RSA_BITS} bits"


class KeyType(StrEnum):
    """The keys that we generate. The values are what `key_type` returns for them."""

    ECDSA_P256 = "ecdsa-p256"
    ECDSA_P384 = "ecdsa-p384"
    RSA_2048 = "rsa-2048"
    RSA_3072 = "rsa-3072"
    RSA_4096 = "rsa-4096"


def generate_key(kind: KeyType = KeyType.ECDSA_P256) -> PrivateKey:
    """Generate a key. RSA can take seconds, so call this off the event loop."""
    if kind.startswith("rsa-"):
        return rsa.generate_private_key(65537, int(kind.removeprefix("rsa-")))
    return ec.generate_private_key(ec.SECP256R1() if kind is KeyType.ECDSA_P256 else ec.SECP384R1())


def key_type(key: object) -> str:
    """Name a public key's kind and size, such as `rsa-3072`. None is one that cryptography cannot load."""
    if key is None:
        return "unknown"
    if isinstance(key, rsa.RSAPublicKey):
        return f"rsa-{key.key_size}"
    if isinstance(key, ec.EllipticCurvePublicKey):
        return _CURVES.get(key.curve.name, f"ecdsa-{key.curve.name}")
    return type(key).__name__.removesuffix("PublicKey").lower()


def supported(key: object, name: str) -> PrivateKey:
    if not isinstance(key, PrivateKey):
        raise CertificateError(Reason.UNSUPPORTED_KEY, f"{name} holds an unsupported kind of key", _REMEDY)
    return key


def check_strength(key: object, name: str) -> PublicKey:
    """Refuse a public key that is too weak, or that the API server cannot shake hands with."""
    if isinstance(key, ec.EllipticCurvePublicKey):
        if key.curve.name in _CURVES:
            return key
        if key.key_size < 256:
            raise _too_weak(name, f"{key.key_size}-bit ECDSA")
    elif isinstance(key, rsa.RSAPublicKey):
        if key.key_size < MIN_RSA_BITS:
            raise _too_weak(name, f"{key.key_size}-bit RSA")
        if key.key_size <= MAX_RSA_BITS:
            return key
    elif isinstance(key, ed25519.Ed25519PublicKey):
        return key
    raise CertificateError(Reason.UNSUPPORTED_KEY, f"{name} has an unsupported {key_type(key)} key", _REMEDY)


def _too_weak(name: str, kind: str) -> CertificateError:
    return CertificateError(Reason.TOO_WEAK, f"{name} has a {kind} key, which is too weak", _REMEDY)


def is_intact(key: PrivateKey) -> bool:
    """Whether the private part belongs to the public part that the key's file carries.

    Older releases of cryptography do not check that of an ECDSA key as they load it. An Ed25519 key is only
    a seed.
    """
    try:
        if isinstance(key, ec.EllipticCurvePrivateKey):
            derived = ec.derive_private_key(key.private_numbers().private_value, key.curve)
            return derived.public_key() == key.public_key()
        return not isinstance(key, rsa.RSAPrivateKey) or _is_consistent(key.private_numbers())
    except (InternalError, ValueError):
        return False


def _is_consistent(key: rsa.RSAPrivateNumbers) -> bool:
    """Check each value of an RSA key against its modulus, so that damage to any of them shows.

    A trial signature would show less: OpenSSL signs correctly despite one damaged value, where Go refuses
    the key. All that it could add is that the modulus itself was not made of two primes.
    """
    p, q, e = key.p, key.q, key.public_numbers.e
    return (
        min(p, q) > 2
        and p * q == key.public_numbers.n
        and key.iqmp * q % p == 1
        and all(
            exponent == key.d % (prime - 1) and exponent * e % (prime - 1) == 1
            for prime, exponent in ((p, key.dmp1), (q, key.dmq1))
        )
    )

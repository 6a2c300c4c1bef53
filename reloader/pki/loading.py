"""Check that cryptography can read a certificate, and say what it objects to if not."""

import warnings

from cryptography import x509
from cryptography.exceptions import InternalError, UnsupportedAlgorithm

from reloader.errors import CertificateError, Reason
from reloader.pki.certificate import UTF8_STRING, Certificate, attributes
from reloader.pki.go.signatures import has_stray_parameters

#: What cryptography raises for a certificate that it cannot make sense of, some of it lazily.
UNPARSABLE = (
    ValueError,
    TypeError,
    KeyError,
    InternalError,
    UnsupportedAlgorithm,
    x509.InvalidVersion,
    x509.DuplicateExtension,
    x509.UnsupportedGeneralNameType,
)
_ODD_FIELD = "a field that breaks DER, such as a date with a time zone or with no seconds"

# Go takes a serial number of 0, as old kubeadm CAs have, and names of any length. `catch_warnings` would
# be narrower in time, but it is not safe with threads.
warnings.filterwarnings("ignore", "Parsed a serial number|Attribute's length", module=r"reloader\.")


def check_loadable(certificate: Certificate, name: str) -> None:
    """Raise CertificateError unless cryptography and OpenSSL can read a certificate from `name`."""
    try:
        loaded = certificate.as_x509
        _ = loaded.subject, loaded.issuer  # Parsed on first use. Fail here, not in the middle of a decision.
    except UNPARSABLE:
        raise _refusal(certificate, name, otherwise=_ODD_FIELD) from None
    if _has_malformed_extension(certificate):
        raise _refusal(certificate, name, otherwise="an extension that RFC 5280 rules out")


def _has_malformed_extension(certificate: Certificate) -> bool:
    """Whether it has an extension for which OpenSSL will not serve it, even if Go skips that extension."""
    try:
        _ = certificate.as_x509.extensions
    except x509.UnsupportedGeneralNameType:
        return False
    except ValueError:
        return not certificate.extensions.has_needless_field  # Only cryptography minds that.
    except UNPARSABLE:
        return True
    return False


def _refusal(certificate: Certificate, name: str, *, otherwise: str) -> CertificateError:
    """Name what cryptography objects to. Its own errors are not meant for users, and change."""
    if certificate.defect:
        what, how = f"{certificate.defect}, which Go cannot parse", "without that"
    elif has_stray_parameters(certificate.algorithm):
        what = "parameters in its ECDSA signature algorithm, such as the NULL that Mbed TLS writes"
        how = "with a tool that leaves them out, or from a CA with an RSA key"
    elif certificate.extensions.says_not_critical:
        what, how = "a default spelled out, such as `critical FALSE`", "with a tool that writes DER"
    elif _has_unfit_string(certificate.subject) or _has_unfit_string(certificate.issuer):
        what = "a name that its type of string cannot hold, such as `&` or `*` in a PrintableString"
        how = "with UTF8String names, its CA's too (`string_mask = utf8only`)"
    elif certificate.version == 2:
        what, how = "version 2", "as version 3"
    else:
        what, how = otherwise, "with a current tool"
    return CertificateError(
        Reason.MALFORMED, f"the certificate {certificate} in {name} has {what}", f"issue it again {how}"
    )


def _has_unfit_string(name: bytes) -> bool:
    texts = (text for _, tag, text in attributes(name) if tag != UTF8_STRING)
    return any(not text.isascii() or "&" in text or "*" in text for text in texts)

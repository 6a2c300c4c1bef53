"""Hand a certificate to cryptography, or say what it objects to."""

import warnings

from cryptography import x509
from cryptography.exceptions import InternalError, UnsupportedAlgorithm

from reloader.errors import CertificateError, Reason
from reloader.pki.go.certificate import UTF8_STRING, Parsed, attributes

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
#: What only cryptography minds in an extension: `CA:FALSE` with a path length, or spelled out.
_HARMLESS = ("path_length must be None", "EncodedDefault")

# Go takes a serial number of 0, as old kubeadm CAs have, and names of any length. `catch_warnings` would
# be narrower in time, but it is not safe with threads.
warnings.filterwarnings("ignore", "Parsed a serial number|Attribute's length", module=r"reloader\.")


def load(certificate: Parsed, name: str) -> x509.Certificate:
    """As cryptography's object. Use the `extensions` of `Parsed`: these raise for some that Go takes."""
    try:
        loaded = x509.load_der_x509_certificate(certificate.der)
        _ = loaded.subject, loaded.issuer  # Parsed on first use. Fail here, not in the middle of a decision.
        _check_extensions(loaded)
    except UNPARSABLE as error:
        raise _not_standard(certificate, name, error) from None
    return loaded


def _check_extensions(certificate: x509.Certificate) -> None:
    """OpenSSL will not serve a certificate with a malformed extension, even one that Go passes over."""
    try:
        _ = certificate.extensions
    except x509.UnsupportedGeneralNameType:
        pass
    except ValueError as error:
        if not any(words in str(error) for words in _HARMLESS):
            raise


def _not_standard(certificate: Parsed, name: str, error: Exception) -> CertificateError:
    """Name what cryptography objects to in a certificate that is whole."""
    if certificate.defect:
        fault, remedy = f"{certificate.defect}, which Go cannot parse", "without that"
    elif "EncodedDefault" in str(error):
        fault, remedy = "a default spelled out, such as `critical FALSE`", "with a tool that writes DER"
    elif any(
        tag != UTF8_STRING and (not text.isascii() or "&" in text or "*" in text)
        for _, tag, text in attributes(certificate.subject) + attributes(certificate.issuer)
    ):
        fault = "a name that its type of string cannot hold, such as `&` or `*` in a PrintableString"
        remedy = "with UTF8String names, its CA's too (`string_mask = utf8only`)"
    else:
        fault, remedy = "a version, date or extension that RFC 5280 rules out", "with a current tool"
    return CertificateError(
        Reason.MALFORMED, f"the certificate {certificate} in {name} has {fault}", f"issue it again {remedy}"
    )

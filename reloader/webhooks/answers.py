"""What a handshake, or the failure to get one, says of the API server's own calls."""

from dataclasses import replace

from reloader.errors import CertificateError, Fault, Reason
from reloader.kube.failures import ApiError
from reloader.pki.go.der import Malformed
from reloader.pki.loading import UNPARSABLE
from reloader.pki.paths import refused_anywhere
from reloader.tls.probe import TIMEOUT_SECONDS, TOO_MUCH, Handshake
from reloader.trust.chain import Chain
from reloader.webhooks.routes import Endpoint
from reloader.webhooks.served import Answer

IN_A_POD = "run this in a pod"
_FROM_THERE = "run this from where the API server's network is in reach"
_NOT_TLS = "WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG"
#: Go sends the first if it has no certificate, and the second if its GetCertificate fails.
_NO_CERTIFICATE = "UNRECOGNIZED_NAME", "ALERT_INTERNAL_ERROR"
_NOTHING_IN_COMMON = "ALERT_HANDSHAKE_FAILURE", "INSUFFICIENT_SECURITY"
_OLD_VERSION = "PROTOCOL_VERSION", "UNSUPPORTED_PROTOCOL"


def read(handshake: Handshake, endpoint: Endpoint) -> Answer:
    if not handshake.chain:
        return _without_a_chain(handshake.failure or "no certificate", endpoint)
    try:
        chain = Chain(handshake.chain)
        _ = chain.info
    except (CertificateError, Malformed, *UNPARSABLE):
        flaw = refused_anywhere(handshake.chain)
        unread = Fault(Reason.UNVERIFIABLE, "we cannot read its leaf", "see docs/verdict.md")
        return Answer(fault=flaw or unread, is_certain=flaw is not None)
    if handshake.failure is None:
        return Answer(chain, is_finished=True)
    cause = f"it broke off after showing its leaf ({handshake.failure}), as if it wants a client certificate"
    remedy = "check that the API server's admission configuration gives it one"
    return Answer(chain, Fault(Reason.HANDSHAKE_FAILED, cause, remedy), is_finished=handshake.is_finished)


def _without_a_chain(failure: str, endpoint: Endpoint) -> Answer:
    """`failure` is OpenSSL's word. Where OpenSSL and Go differ, the API server may fare better."""

    def failed(cause: str, remedy: str, *, is_certain: bool = True) -> Answer:
        return Answer(fault=Fault(Reason.HANDSHAKE_FAILED, cause, remedy), is_certain=is_certain)

    if failure in _NOT_TLS:
        return failed(f"port {endpoint.port} does not speak TLS", "point the call at the server's TLS port")
    if failure.endswith(_NO_CERTIFICATE):
        cause = f"the server has no certificate to serve ({failure})"
        return Answer(fault=Fault(Reason.MISSING, cause, "see its log for why"), is_certain=True)
    if failure.endswith(_OLD_VERSION):
        return failed(f"the server has no version of TLS from 1.2 on ({failure})", "turn on TLS 1.2 or 1.3")
    # Python 3.11 has no name for this alert, and passes on OpenSSL's text.
    if "no application protocol" in failure.lower().replace("_", " "):
        cause = "the server does not offer HTTP/1.1, and the API server calls a webhook with nothing else"
        return failed(cause, "add `http/1.1` to the server's ALPN protocols")
    if failure in ("EXCESSIVE_MESSAGE_SIZE", TOO_MUCH):
        cause = "its chain is over the 100 KiB that we read, and the API server may read more"
        return Answer(fault=Fault(Reason.UNVERIFIABLE, cause, "serve a shorter chain"))
    if failure.endswith(_NOTHING_IN_COMMON):
        cause = f"the server has no certificate, or no cipher or key exchange in common with us ({failure})"
        remedy = "see its log; if it wants a post-quantum key exchange, the API server may have that"
        return failed(cause, remedy, is_certain=False)
    # A mesh or a firewall may hang up on us, and not on the API server.
    is_hang_up = not failure.isupper() or "EOF" in failure
    return failed(f"the handshake failed ({failure})", "see the server's log", is_certain=not is_hang_up)


def not_forwarded(error: ApiError, endpoint: Endpoint) -> Answer:
    if error.reason is Reason.NOT_LISTENING:
        return replace(_not_listening(endpoint), was_forwarded=True)
    if error.reason is Reason.FORBIDDEN:
        remedy = f'grant the verbs "get" and "create" on "pods/portforward", or {IN_A_POD}'
        return Answer(fault=Fault(error.reason, "you may not port-forward to it", remedy))
    return Answer(fault=replace(error.fault, remedy=f"try `kubectl port-forward`, or {IN_A_POD}"))


def not_reached(error: OSError, endpoint: Endpoint) -> Answer:
    if isinstance(error, ConnectionRefusedError) and not endpoint.is_external:
        return _not_listening(endpoint)
    if isinstance(error, TimeoutError):
        why = f"no handshake in {TIMEOUT_SECONDS:g} s"
    elif isinstance(error, ConnectionRefusedError):
        why = "connection refused"
    else:
        why = error.strerror or str(error)
    remedy = _FROM_THERE if endpoint.is_external else "see whether it hangs, or a NetworkPolicy keeps us out"
    return Answer(fault=Fault(Reason.UNREACHABLE, f"it is out of reach from here ({why})", remedy))


def _not_listening(endpoint: Endpoint) -> Answer:
    remedy = "check the Service's `targetPort`, and that the webhook's server is turned on"
    fault = Fault(Reason.NOT_LISTENING, f"nothing listens on port {endpoint.port}", remedy)
    return Answer(fault=fault, is_certain=True)

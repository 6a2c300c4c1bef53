"""Whether clients would accept what a CA signs. Each check names the CA as `name`."""

from datetime import datetime

from cryptography import x509

from reloader.errors import Fault, Reason
from reloader.pki.go.certificate import parse
from reloader.pki.go.extensions import KEY_CERT_SIGN
from reloader.pki.info import allows, is_ca, rfc3339
from reloader.pki.issue import CLIENT_AUTH, SERVER_AUTH
from reloader.pki.pair import Pair

_PURPOSES = {SERVER_AUTH: "server", CLIENT_AUTH: "client"}


def signing_fault(ca: Pair, name: str, purpose: x509.ObjectIdentifier | None = None) -> Fault | None:
    """Why it can never sign, or never for `purpose`."""
    if not (is_ca(ca.leaf) and parse(ca.leaf).extensions.allows_key_usage(KEY_CERT_SIGN)):
        return Fault(
            Reason.MALFORMED,
            f"{name} is not a CA that may sign certificates",
            "it needs CA:TRUE and keyCertSign",
        )
    if purpose and not all(allows(each, purpose) for each in ca.chain):
        return Fault(
            Reason.MALFORMED,
            f"the extended key usage of {name} rules out {_PURPOSES[purpose]} certificates",
            "use another CA",
        )
    return None


def date_fault(ca: Pair, name: str, now: datetime) -> Fault | None:
    """Why it cannot sign at this time."""
    if now >= ca.info.not_after:
        return Fault(Reason.EXPIRED, f"{name} expired at {rfc3339(ca.info.not_after)}", "renew it")
    if now < ca.info.not_before:
        return Fault(
            Reason.NOT_YET_VALID,
            f"{name} is not valid until {rfc3339(ca.info.not_before)}",
            "wait, or check the clocks",
        )
    return None

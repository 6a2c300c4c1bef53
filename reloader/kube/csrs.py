"""CertificateSigningRequests, as both their signer and their requester read them."""

import base64
import shlex
from datetime import datetime
from enum import StrEnum

from reloader.kube.resources import Object, Resource, is_object_name
from reloader.pki.info import rfc3339

CSRS = Resource("certificates.k8s.io", "certificatesigningrequests", "CertificateSigningRequest")


class CsrState(StrEnum):
    """The state of a request. `Approved`, `Denied` and `Failed` are also the types of its conditions."""

    PENDING = "Pending"
    APPROVED = "Approved"
    DENIED = "Denied"
    FAILED = "Failed"
    ISSUED = "Issued"

    @property
    def is_final(self) -> bool:
        return self not in (CsrState.PENDING, CsrState.APPROVED)


def state_of(csr: Object) -> CsrState:
    """Return the request's state. Denied and Failed come first, since a Failed request is Approved too."""
    for refusal in (CsrState.DENIED, CsrState.FAILED):
        if condition(csr, refusal):
            return refusal
    if not condition(csr, CsrState.APPROVED):
        return CsrState.PENDING
    return CsrState.ISSUED if _status(csr).get("certificate") else CsrState.APPROVED


def condition(csr: Object, kind: CsrState) -> Object | None:
    """Return the condition of this type if its status is True. It may have no `reason` or `message`."""
    return next(
        (each for each in _conditions(csr) if each["type"] == kind and each["status"] == "True"), None
    )


def certificate_of(csr: Object) -> bytes:
    """Return the issued chain as PEM, which is empty until the request is signed."""
    return base64.b64decode(_status(csr).get("certificate") or "")


def with_condition(csr: Object, kind: CsrState, reason: str, message: str, now: datetime) -> Object:
    added = {
        "type": kind.value,
        "status": "True",
        "reason": reason,
        "message": message,
        "lastUpdateTime": rfc3339(now),
    }
    return csr | {"status": _status(csr) | {"conditions": [*_conditions(csr), added]}}


def with_certificate(csr: Object, pem: bytes) -> Object:
    """Return the body for an update of `/status`. It has no spec, which that subresource ignores."""
    status = _status(csr) | {"certificate": base64.b64encode(pem).decode()}
    return {"metadata": csr["metadata"], "status": status}


def approve_command(name: str) -> str:
    """Return a command that is safe to show between backticks. A request's name can be almost any text."""
    if "`" in name or not name.isprintable():  # Even in quotes, it could pass for the end of the command.
        name = "NAME"
    return shlex.join(["kubectl", "certificate", "approve", *(["--"] if name.startswith("-") else []), name])


def parse_signer_name(text: str) -> str:
    """Return the name, or raise ValueError if the API server would refuse it as a `signerName`."""
    domain, _, path = text.partition("/")
    is_valid = "." in domain and is_object_name(domain) and all(map(is_object_name, path.split(".")))
    if not is_valid or len(text) > 571:
        raise ValueError(f"{text!r} is not a signer name; write it like example.com/nodes, in lower case")
    return text


def _status(csr: Object) -> Object:
    return csr.get("status") or {}


def _conditions(csr: Object) -> list[Object]:
    return _status(csr).get("conditions") or []

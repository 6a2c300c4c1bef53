"""Why the API server refuses a chain. Its own error is the same for several causes with different fixes."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto

from reloader.errors import Fault, Reason
from reloader.pki.certificate import Certificate
from reloader.pki.info import rfc3339
from reloader.trust.chain import Chain

_NAMES_SHOWN = 4


class Lack(Enum):
    """What has to change."""

    #: A certificate that Go accepts at all.
    SOUND_CERTIFICATE = auto()
    HOST = auto()
    #: A leaf, or a CA above it, that has not expired.
    RENEWAL = auto()
    #: Time, or a correct clock.
    START = auto()
    #: The intermediate in what the server sends.
    INTERMEDIATE = auto()
    #: The leaf's CA in the caBundle.
    CA = auto()


@dataclass(frozen=True)
class Diagnosis:
    lack: Lack
    fault: Fault


def why_refused(
    chain: Chain, host: str, cas: Sequence[Certificate], skipped: str | None, now: datetime
) -> Diagnosis:
    """Explain a refusal. `skipped` is what the API server passes over in the caBundle."""
    info, paths = chain.info, chain.paths_to(tuple(cas))
    if chain.flaw:
        return Diagnosis(Lack.SOUND_CERTIFICATE, chain.flaw)
    if not chain.covers(host):
        names = ", ".join(info.names[:_NAMES_SHOWN]) + (" and more" if info.names[_NAMES_SHOWN:] else "")
        cause = f"the leaf is for {names}, not {host}"
        return Diagnosis(Lack.HOST, Fault(Reason.WRONG_NAMES, cause, "issue it with that name"))
    if info.not_after < now:
        cause = f"the leaf expired at {rfc3339(info.not_after)}"
        return Diagnosis(Lack.RENEWAL, Fault(Reason.EXPIRED, cause, "renew it"))
    if starts := [path.not_before for path in paths.found if now < path.not_before]:
        cause = f"the chain is not valid until {rfc3339(min(starts))}"
        return Diagnosis(Lack.START, Fault(Reason.NOT_YET_VALID, cause, "check the clocks"))
    if paths.found:
        ended = max(path.not_after for path in paths.found)
        cause = f"the leaf is in date, but a CA above it expired at {rfc3339(ended)}"
        return Diagnosis(Lack.RENEWAL, Fault(Reason.EXPIRED, cause, "renew that certificate"))
    if paths.obstacle:
        remedy = "issue that again, or correct the caBundle"
        return Diagnosis(Lack.SOUND_CERTIFICATE, Fault(Reason.UNTRUSTED, paths.obstacle, remedy))
    if fault := missing_intermediate(chain, chain.ca, cas, now):
        return Diagnosis(Lack.INTERMEDIATE, fault)
    cause = f"the leaf's CA, {info.issuer}, is not in the caBundle"
    if skipped:
        cause += f" ({skipped})"
    elif any(ca.subject == chain.certificates[-1].issuer for ca in cas):
        cause += ", which has one of that name with another key"
    return Diagnosis(Lack.CA, Fault(Reason.UNTRUSTED, cause, "add its CA"))


def missing_intermediate(
    chain: Chain, unsent: Sequence[Certificate], cas: Sequence[Certificate], now: datetime
) -> Fault | None:
    """Say so if a refused chain would pass with the `unsent` certificates, such as those in `ca.crt`."""
    if unsent and Chain([*chain.certificates, *unsent]).paths_to(tuple(cas)).valid_at(now):
        cause = "the server does not send the intermediate between its leaf and the caBundle's CA"
        return Fault(Reason.UNTRUSTED, cause, "serve the leaf and its intermediates from one file")
    return None

"""Which pair to use, when to renew it, and when to give up. Pure."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from cryptography import x509

from reloader.durations import brief_duration
from reloader.errors import Fault, Reason
from reloader.kube.csrs import approve_command
from reloader.pki.certificate import CLIENT_AUTH
from reloader.pki.info import CertInfo, rfc3339
from reloader.pki.pair import Pair
from reloader.text import shortened

#: Renewal comes at a random point in this part of the lifetime, so that clients do not come all at once.
RENEWAL_WINDOW = (0.7, 0.9)
SHORTEST_WAIT = timedelta(seconds=1)
#: A new certificate that begins within this time is waited for. A later one is refused.
LONGEST_WAIT = timedelta(minutes=5)


@dataclass(frozen=True, kw_only=True)
class Facts:
    directory: str
    #: Whom to enroll as. With None, something else rotates the directory, and we only follow it.
    subject: x509.Name | None
    on_disk: Pair | None = None
    in_use: Pair | None = None
    renew_at: datetime | None = None
    #: Whether `exit_after` has passed since there was last a valid certificate.
    is_overdue: bool = False
    exit_after: timedelta = timedelta(0)
    #: The name of the request that is known to await a decision.
    pending: str | None = None
    #: How the latest renewal failed, unless that was an outage.
    refusal: Fault | None = None
    #: Asked only when we follow a directory and are overdue.
    server_answers: bool = False


@dataclass(frozen=True, kw_only=True)
class Decision:
    #: A pair from the directory that takes the place of the one in use.
    adopt: Pair | None = None
    #: The pair in use, if it has to be put back into the directory.
    restore: Pair | None = None
    #: Why the pair in the directory is not taken.
    refused: Fault | None = None
    renew: bool = False
    give_up: Fault | None = None
    #: Why we wait on, although we are overdue.
    warning: str | None = None


def decide(facts: Facts, now: datetime) -> Decision:
    is_ours, differs = facts.subject is not None, facts.on_disk != facts.in_use
    refused = give_up = warning = None
    if differs and facts.on_disk and not (refused := _stored_fault(facts.on_disk, facts, now)):
        return Decision(adopt=facts.on_disk)
    if facts.is_overdue and not is_valid(facts.in_use, now):
        give_up, warning = _when_overdue(facts)
    return Decision(
        restore=facts.in_use if is_ours and differs else None,
        refused=refused,
        renew=is_ours and not is_fresh(facts.in_use, facts.renew_at, now),
        give_up=give_up,
        warning=warning,
    )


def is_valid(pair: Pair | None, now: datetime) -> bool:
    return pair is not None and now <= pair.leaf.not_after


def is_fresh(pair: Pair | None, renew_at: datetime | None, now: datetime) -> bool:
    return is_valid(pair, now) and (renew_at is None or now < renew_at)


def renewal_time(info: CertInfo, share: float, received: datetime | None = None) -> datetime:
    """Return when to renew. `received` is when the certificate arrived, if it is fresh.

    Backdating, a skewed clock or a CA near its end can put a fresh one past its renewal time already.
    It is then kept for half of what it has left, and never renewed in a busy loop.
    """
    due = info.not_before + (info.not_after - info.not_before) * share
    if received is None:
        return due
    return max(due, received + max((info.not_after - received) / 2, SHORTEST_WAIT))


def issued_fault(pair: Pair, subject: x509.Name, server_now: datetime) -> Fault | None:
    """Say why a signer's certificate cannot be used. Kubernetes reads only the CN and O of a subject."""
    needed = {*subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)}
    needed |= {*subject.get_attributes_for_oid(x509.NameOID.ORGANIZATION_NAME)}
    return _fault(pair, needed, server_now, begins_by=server_now + LONGEST_WAIT)


def _stored_fault(pair: Pair, facts: Facts, now: datetime) -> Fault | None:
    # With nothing that works, an early pair is worth a try: it may be our own clock that is behind.
    works = facts.in_use is not None and facts.in_use.leaf.not_before <= now <= facts.in_use.leaf.not_after
    return _fault(pair, set(facts.subject or ()), now, begins_by=now if works else None)


def _fault(
    pair: Pair, needed: "set[x509.NameAttribute[str | bytes]]", now: datetime, begins_by: datetime | None
) -> Fault | None:
    info, subject = pair.info, pair.leaf.as_x509.subject
    is_one_user = len(subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)) == 1
    if needed and not (is_one_user and needed <= set(subject)):
        cause = f"it is for {shortened(info.subject, 300)!r}, which is not the subject that we ask for"
        return Fault(Reason.WRONG_NAMES, cause, "have it issued with that CN and each O")
    if not pair.leaf.allows(CLIENT_AUTH):
        return Fault(Reason.MALFORMED, "it is not for clients", "have it issued with the usage `client auth`")
    if now >= info.not_after:
        return Fault(Reason.EXPIRED, f"it expired at {rfc3339(info.not_after)}", "check the clocks")
    if begins_by and info.not_before > begins_by:
        cause = f"it is not valid until {rfc3339(info.not_before)}"
        return Fault(Reason.NOT_YET_VALID, cause, "check the clocks")
    return None


def _when_overdue(facts: Facts) -> tuple[Fault | None, str | None]:
    """Give up after a refusal, where a restart may help. In an outage, or with a request pending, warn."""
    lacking = f"no valid client certificate in {facts.directory} for {brief_duration(facts.exit_after)}"
    if facts.subject is None and facts.server_answers:
        return Fault(Reason.MISSING, lacking, "check whatever rotates that directory"), None
    if facts.refusal:
        return facts.refusal.about(lacking), None
    awaited = f"`{approve_command(facts.pending)}`, or its signer" if facts.pending else "the API server"
    return None, f"{lacking}; still waiting for {awaited}"

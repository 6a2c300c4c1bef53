"""Which pair to use, when to renew it, and when to give up. Pure."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from cryptography import x509

from reloader.durations import format_duration
from reloader.errors import Fault, Reason
from reloader.pki.info import CertInfo
from reloader.pki.pair import Pair

#: Renewal comes at a random point in this part of the lifetime, so that clients do not come all at once.
RENEWAL_WINDOW = (0.7, 0.9)
SHORTEST_WAIT = timedelta(seconds=1)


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
    renew: bool = False
    give_up: Fault | None = None
    #: Why we wait on, although we are overdue.
    warning: str | None = None


def decide(facts: Facts, now: datetime) -> Decision:
    is_ours, differs = facts.subject is not None, facts.on_disk != facts.in_use
    if differs and facts.on_disk and _can_adopt(facts.on_disk, facts.subject, now):
        return Decision(adopt=facts.on_disk)
    give_up = warning = None
    if facts.is_overdue and not is_valid(facts.in_use, now):
        give_up, warning = _when_overdue(facts)
    return Decision(
        restore=facts.in_use if is_ours and differs else None,
        renew=is_ours and not is_fresh(facts.in_use, facts.renew_at, now),
        give_up=give_up,
        warning=warning,
    )


def is_valid(pair: Pair | None, now: datetime) -> bool:
    return pair is not None and now <= pair.info.not_after


def is_fresh(pair: Pair | None, renew_at: datetime | None, now: datetime) -> bool:
    return is_valid(pair, now) and (renew_at is None or now < renew_at)


def renewal_time(info: CertInfo, share: float, received: datetime | None = None) -> datetime:
    """`received` is when a fresh certificate arrived.

    Backdating, a skewed clock or a CA near its end can put a fresh one past its renewal time already.
    It is then kept for half of what it has left, and never renewed in a busy loop.
    """
    due = info.not_before + (info.not_after - info.not_before) * share
    if received is None:
        return due
    return max(due, received + max((info.not_after - received) / 2, SHORTEST_WAIT))


def _can_adopt(pair: Pair, subject: x509.Name | None, now: datetime) -> bool:
    return now < pair.info.not_after and set(subject or ()) <= set(pair.leaf.subject)


def _when_overdue(facts: Facts) -> tuple[Fault | None, str | None]:
    """A restart may help after a refusal. It cannot in an outage, or with a request pending."""
    lacking = f"no valid client certificate in {facts.directory} for {format_duration(facts.exit_after)}"
    if facts.subject is None and facts.server_answers:
        return Fault(Reason.MISSING, lacking, "check whatever rotates that directory"), None
    if facts.refusal:
        return facts.refusal.about(lacking), None
    approval = f"`kubectl certificate approve {facts.pending}`, or its signer"
    return None, f"{lacking}; still waiting for {approval if facts.pending else 'the API server'}"

"""Which pair belongs in the directory. Pure: a function of what was gathered, and the time.

Every pair that can be served competes, the one on disk among them. The one of best standing wins, and
`_break_tie` chooses among equals. Nothing else decides.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from reloader.errors import CertificateError, Fault, Reason
from reloader.pki.pair import Pair
from reloader.pki.paths import same_signer
from reloader.sidecar.candidates import Candidate
from reloader.sidecar.facts import Facts
from reloader.sidecar.standing import Assessment, Standing, assess

#: The last pair that was vouched for is mostly the one on disk. A caBundle's rollback needs the one before.
KEPT_IN_MEMORY = 2
_JUST_AFTER = timedelta(milliseconds=1)


@dataclass(frozen=True, kw_only=True)
class Decision:
    #: What belongs in the directory. None if nothing can be served, which leaves it as it is.
    chosen: Candidate | None = None
    newest: Candidate | None = None
    #: How the newest Secret fared.
    reason: Reason
    #: Why it is not published, or may not work.
    fault: Fault | None = None
    rejected: bool = False
    held: bool = False
    #: The latest pairs that were published and vouched for, each from another CA.
    vouched: Sequence[Candidate] = ()
    #: The next date at which the same facts could give another decision.
    look_again: datetime | None = None


def decide(facts: Facts, now: datetime) -> Decision:
    secrets = sorted(facts.secrets or [], key=lambda each: each.recency, reverse=True)
    candidates = _newest_first(secrets, facts)
    refused = {each: error for each in candidates if (error := each.refusal(now, facts.hostnames))}
    contenders = [assess(each, facts, now) for each in candidates if each not in refused]

    best = max((each.rank for each in contenders), default=None)
    winner = _break_tie([each for each in contenders if each.rank == best], facts) if contenders else None

    newest = secrets[0] if secrets else None
    held = False
    if newest is None:
        outcome = Fault(Reason.WAITING if facts.secrets is None else Reason.NO_MATCH, "")
    elif newest in refused:
        outcome = refused[newest].fault
    else:
        held = contenders[0] is not winner
        outcome = _why_held(contenders[0], facts) if held else _warning(contenders[0])
    return Decision(
        chosen=winner.candidate if winner else None,
        newest=newest,
        reason=outcome.reason,
        fault=outcome if outcome.cause else None,
        rejected=newest in refused,
        held=held,
        vouched=_remember(winner, [each for each in facts.vouched if each not in refused], facts),
        look_again=next_date(_dates(candidates, contenders), now),
    )


def refusals(facts: Facts, now: datetime) -> dict[Candidate, CertificateError]:
    """The unusable Secrets worth reporting: any of those made in the newest's second may be the latest."""
    secrets = facts.secrets or []
    latest = max((each.created for each in secrets), default=None)
    recent = [each for each in secrets if each.created == latest]
    return {each: error for each in recent if (error := each.refusal(now, facts.hostnames))}


def next_date(dates: Iterable[datetime], now: datetime) -> datetime | None:
    """A certificate is still valid at the instant of its notAfter, so this looks just after each date."""
    coming = [date for date in dates if date >= now]
    return min(coming) + _JUST_AFTER if coming else None


def _newest_first(secrets: Sequence[Candidate], facts: Facts) -> list[Candidate]:
    """A pair on disk whose Secret is gone or spoiled comes second, so that a bad Secret changes nothing."""
    on_disk = facts.on_disk
    orphan = [on_disk] if on_disk and not any(on_disk.is_like(each) for each in secrets) else []
    return list(dict.fromkeys([*secrets[:1], *orphan, *secrets[1:], *facts.vouched]))


def _break_tie(equals: Sequence[Assessment], facts: Facts) -> Assessment:
    """The newest, unless the gate has cause to think that a change of CA could do harm."""
    standing = equals[0].standing
    on_disk = next((each for each in equals if each.candidate.is_like(facts.on_disk)), None)
    is_unsure = facts.unanswered or (facts.bundles and standing in (Standing.SETTLING, Standing.UNTRUSTED))
    if on_disk and is_unsure:
        return next(each for each in equals if _renews(each.candidate, on_disk.candidate, facts))
    if standing is Standing.SETTLING:
        # The oldest pair's CA has probably been in the caBundle the longest.
        return next(each for each in equals if _share_a_ca(each.candidate, equals[-1].candidate, facts))
    return equals[0]


def _renews(new: Candidate, old: Candidate, facts: Facts) -> bool:
    """Whoever accepts a pair accepts its renewal too."""
    names = new.pair.info.names
    keeps_names = all(name in names or new.chain.covers(name) for name in old.pair.info.names)
    return keeps_names and _share_a_ca(new, old, facts)


def _share_a_ca(one: Candidate, other: Candidate, facts: Facts) -> bool:
    cas = tuple(dict.fromkeys(ca for bundle in facts.bundles for ca in bundle.cas))
    return same_signer(one.pair, other.pair, cas)


def _why_held(newest: Assessment, facts: Facts) -> Fault:
    if newest.fault:
        return newest.fault
    if facts.unanswered:
        cause = f"the API server has yet to answer for {', '.join(facts.unanswered)}"
        return Fault(Reason.BUNDLE_UNREADABLE, cause, "if this lasts, see the warnings in the log")
    return Fault(Reason.BUNDLE_EMPTY, "the caBundles of the hosts that it covers hold no CA", "add its CA")


def _warning(published: Assessment) -> Fault:
    fault = published.fault
    return (
        fault
        if fault and fault.reason in (Reason.UNTRUSTED, Reason.WRONG_NAMES)
        else Fault(Reason.UP_TO_DATE, "")
    )


def _remember(winner: Assessment | None, vouched: list[Candidate], facts: Facts) -> list[Candidate]:
    """A pair takes the place of the earlier one from its CA, whose key may have been replaced for a cause."""
    if winner is None or not winner.vouchers or winner.candidate in vouched[:1]:
        return vouched
    others = [each for each in vouched if not _share_a_ca(each, winner.candidate, facts)]
    return [winner.candidate, *others][:KEPT_IN_MEMORY]


def _dates(candidates: Iterable[Candidate], contenders: Iterable[Assessment]) -> list[datetime]:
    dates = [date for contender in contenders for date in contender.dates]
    for candidate in candidates:
        for each in candidate.content.parsed if isinstance(candidate.content, Pair) else ():
            dates += each.not_before, each.not_after
    return dates

"""Which pair belongs in the directory. Pure: a function of what was gathered, and the time."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from reloader.errors import CertificateError, Reason
from reloader.pki.pair import Pair
from reloader.sidecar.candidates import Candidate, servable
from reloader.sidecar.trust import Doubt, Trust

#: The longest hold on account of a caBundle that cannot be read.
BLIND_HOLD = timedelta(minutes=10)
#: A hold can end by the clock alone, as a CA settles or a certificate expires.
RECHECK = timedelta(seconds=1)


@dataclass(frozen=True)
class Facts:
    candidates: Sequence[Candidate]
    #: The pair in the directory.
    current: Pair | None = None
    hostnames: Sequence[str] = ()
    trust: Trust = field(default_factory=Trust)
    #: When the present hold for an unreadable caBundle began.
    blind_since: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class Decision:
    """`reason` and `message` say how the newest Secret fared."""

    reason: Reason
    message: str = ""
    newest: Candidate | None = None
    #: The Secret whose pair belongs in the directory. None leaves the directory as it is.
    chosen: Candidate | None = None
    rejected: bool = False
    held: bool = False
    look_again: datetime | None = None


def refusals(facts: Facts, now: datetime) -> dict[Candidate, CertificateError]:
    """The unusable Secrets worth reporting: any of those made in the newest's second may be the latest."""
    latest = max((candidate.created for candidate in facts.candidates), default=None)
    verdicts = {
        each: each.usable(now, facts.hostnames) for each in facts.candidates if each.created == latest
    }
    return {each: verdict for each, verdict in verdicts.items() if isinstance(verdict, CertificateError)}


def decide(facts: Facts, now: datetime) -> Decision:
    if not facts.candidates:
        return Decision(reason=Reason.NO_MATCH)
    ranked = sorted(facts.candidates, key=lambda candidate: candidate.rank, reverse=True)
    newest = ranked[0]
    pair = newest.usable(now, facts.hostnames)
    doubt = facts.trust.doubt(pair, now, facts.current) if isinstance(pair, Pair) else None
    if isinstance(pair, Pair) and doubt is None:
        return Decision(reason=Reason.UP_TO_DATE, newest=newest, chosen=newest)

    # The newest Secret is unusable or doubtful. A pair that works stays; failing that, take the best.
    protected = _works(facts, now) and not _blind_hold_is_over(facts, doubt, now)
    chosen = None if protected else _best(ranked, facts, now)
    if isinstance(pair, CertificateError):
        return Decision(
            reason=pair.reason,
            message=str(pair),
            newest=newest,
            chosen=chosen,
            rejected=True,
            look_again=_next_date(ranked, facts.current, now),
        )
    assert doubt is not None
    # A new ca.crt or the same leaf under a new Secret's name changes nothing that the API server sees.
    if facts.current and protected and pair.chain == facts.current.chain:
        chosen = newest
    if chosen is newest:
        settled = Reason.UP_TO_DATE if not doubt.is_certain else doubt.reason
        message = doubt.message if doubt.is_certain else ""
        return Decision(reason=settled, message=message, newest=newest, chosen=newest)
    return Decision(
        reason=doubt.reason,
        message=doubt.message,
        newest=newest,
        chosen=chosen,
        held=True,
        look_again=now + RECHECK,
    )


def _works(facts: Facts, now: datetime) -> bool:
    """Whether the current pair is trusted, as far as we know, and will still be valid at the next look."""
    if facts.current is None or not isinstance(servable(facts.current, now, facts.hostnames), Pair):
        return False
    doubt = facts.trust.doubt(facts.current, now)
    return not (doubt and doubt.is_certain) and facts.current.info.not_after > now + RECHECK


def _blind_hold_is_over(facts: Facts, doubt: Doubt | None, now: datetime) -> bool:
    blind = doubt is not None and doubt.reason is Reason.BUNDLE_UNREADABLE
    return blind and facts.blind_since is not None and now - facts.blind_since >= BLIND_HOLD


def _best(ranked: Sequence[Candidate], facts: Facts, now: datetime) -> Candidate | None:
    """The newest of the usable pairs that are least in doubt."""
    scored = []
    for candidate in ranked:
        if isinstance(pair := candidate.usable(now, facts.hostnames), Pair):
            doubt = facts.trust.doubt(pair, now, facts.current)
            untrusted = doubt is not None and doubt.is_certain
            expiring = pair.info.not_after <= now + RECHECK
            settling = doubt is not None and doubt.reason is Reason.SETTLING
            scored.append(((untrusted, expiring, settling), candidate))
    return min(scored, key=lambda each: each[0])[1] if scored else None


def _next_date(ranked: Sequence[Candidate], current: Pair | None, now: datetime) -> datetime | None:
    """When a leaf next becomes valid, or the current one is about to expire."""
    dates = [each.content.info.not_before for each in ranked if isinstance(each.content, Pair)]
    dates += [current.info.not_after - RECHECK] if current else []
    return min((date for date in dates if date > now), default=None)

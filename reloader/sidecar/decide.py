"""Which pair belongs in the directory. Pure: a function of what was gathered, and the time.

Every pair that can be served competes, the published one among them. The one of best standing wins, and
`_break_tie` chooses among equals. Nothing else decides.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from reloader.errors import Fault, Reason
from reloader.pki.pair import Pair
from reloader.sidecar.candidates import Candidate
from reloader.sidecar.entries import our_entries, with_a_say
from reloader.sidecar.facts import Facts
from reloader.sidecar.standing import SEARCHING, Assessment, Standing, assess, needs_search
from reloader.trust.bundle import Bundle, covered_by

#: The last trusted pair is mostly the published one. A caBundle's rollback needs the one before.
KEPT_IN_MEMORY = 2
#: How long a first pair waits for the caBundles, which tell the best of several Secrets.
FIRST_PAIR_WAIT = timedelta(seconds=2)
_JUST_AFTER = timedelta(milliseconds=1)


@dataclass(frozen=True, kw_only=True)
class Decision:
    #: What belongs in the directory. None if nothing can be served, which leaves it as it is.
    chosen: Candidate | None = None
    #: The newest Secret, which the next four fields are about.
    newest: Candidate | None = None
    reason: Reason
    #: Why it is not chosen, or may not work.
    fault: Fault | None = None
    #: It cannot be served.
    rejected: bool = False
    #: It can be served, but another pair stands higher.
    held: bool = False
    #: The latest pairs that were chosen and trusted, each from another CA.
    remembered: Sequence[Candidate] = ()
    #: The entries that call this directory's server, those that have no say included.
    entries: Sequence[Bundle] = ()
    #: The keys of those that have trusted a published leaf.
    proven: frozenset[tuple[str, ...]] = frozenset()
    #: The Secrets that wait for a search for callers.
    to_search: Sequence[Candidate] = ()
    #: The next date at which the same facts could give another decision.
    look_again: datetime | None = None


def decide(facts: Facts, now: datetime) -> Decision:
    secrets = sorted(facts.secrets or [], key=lambda secret: secret.recency, reverse=True)
    candidates = _newest_first(secrets, facts)
    refused = _refused(candidates, facts, now)
    usable = [candidate for candidate in candidates if candidate not in refused]
    newest = secrets[0] if secrets else None
    if now < (deadline := _end_of_first_wait(usable, facts, now)):
        return Decision(
            newest=newest, reason=Reason.WAITING, fault=SEARCHING, to_search=usable, look_again=deadline
        )

    chains = [candidate.chain for candidate in usable]
    entries = our_entries(chains, facts, now)
    facts = replace(facts, bundles=with_a_say(entries, chains, now) if facts.auto else entries)
    contenders = [assess(candidate, facts, now) for candidate in usable]
    winner = _winner(contenders, facts)

    fault, held = None, False
    if newest in refused:
        fault = refused[newest]
    elif newest:
        held = contenders[0] is not winner
        fault = _why_held(contenders[0], facts) if held else _why_it_may_fail(contenders[0])
    still_usable = [candidate for candidate in facts.remembered if candidate not in refused]
    return Decision(
        chosen=winner.candidate if winner else None,
        newest=newest,
        reason=fault.reason if fault else _reason_without_fault(facts),
        fault=fault,
        rejected=newest in refused,
        held=held,
        remembered=_remember(winner, still_usable, facts),
        entries=entries,
        proven=_proven(entries, winner, facts, now),
        to_search=[candidate for candidate in usable if needs_search(candidate, facts)],
        look_again=next_date(_dates(candidates, contenders, entries), now),
    )


def refusals(facts: Facts, now: datetime) -> dict[Candidate, Fault]:
    """The unusable Secrets worth reporting: any of those made in the newest's second may be the latest."""
    secrets = facts.secrets or []
    latest = max((secret.created for secret in secrets), default=None)
    return _refused((secret for secret in secrets if secret.created == latest), facts, now)


def next_date(dates: Iterable[datetime], now: datetime) -> datetime | None:
    """A certificate is still valid at the instant of its notAfter, so this looks just after each date."""
    coming = [date for date in dates if date >= now]
    return min(coming) + _JUST_AFTER if coming else None


def _newest_first(secrets: Sequence[Candidate], facts: Facts) -> list[Candidate]:
    """A published pair whose Secret is gone or spoiled comes second, so that a bad Secret changes nothing."""
    candidates = list(secrets)
    if facts.published and not any(map(facts.published.has_same_pair, secrets)):
        candidates.insert(1, facts.published)
    return candidates + [candidate for candidate in facts.remembered if candidate not in candidates]


def _refused(candidates: Iterable[Candidate], facts: Facts, now: datetime) -> dict[Candidate, Fault]:
    faults = {candidate: candidate.refusal(now, facts.hostnames) for candidate in candidates}
    return {candidate: fault for candidate, fault in faults.items() if fault}


def _end_of_first_wait(usable: Sequence[Candidate], facts: Facts, now: datetime) -> datetime:
    """With no pair in service, only a choice between CAs is worth a wait for the search."""
    if not facts.auto or any(candidate.has_same_pair(facts.published) for candidate in usable):
        return now
    is_searched = not any(candidate in facts.auto.unsearched for candidate in usable)
    if is_searched or all(usable[0].has_same_ca(other, facts.bundles) is not False for other in usable):
        return now
    return min(candidate.seen_at for candidate in usable) + FIRST_PAIR_WAIT


def _winner(contenders: Sequence[Assessment], facts: Facts) -> Assessment | None:
    if not contenders:
        return None
    best = max(contender.rank for contender in contenders)
    return _break_tie([contender for contender in contenders if contender.rank == best], facts)


def _break_tie(equals: Sequence[Assessment], facts: Facts) -> Assessment:
    """The newest, unless the gate has cause to think that a change of CA could do harm."""
    standing, published = equals[0].standing, facts.published
    is_unsure = facts.unanswered or (facts.bundles and standing in (Standing.SETTLING, Standing.UNTRUSTED))
    if is_unsure and published and any(equal.candidate.has_same_pair(published) for equal in equals):
        return next(equal for equal in equals if _renews(equal.candidate, published, facts))
    if standing is Standing.SETTLING:
        oldest = equals[-1].candidate  # Its CA has probably been in the caBundle the longest.
        return next(equal for equal in equals if _share_a_ca(equal.candidate, oldest, facts))
    return equals[0]


def _renews(new: Candidate, old: Candidate, facts: Facts) -> bool:
    """Whoever accepts a pair accepts its renewal too."""
    return new.has_names_of(old) and _share_a_ca(new, old, facts)


def _share_a_ca(one: Candidate, other: Candidate, facts: Facts) -> bool:
    """An issuer's name alone proves nothing."""
    return one.has_same_ca(other, facts.bundles) is True


def _reason_without_fault(facts: Facts) -> Reason:
    if facts.secrets is None:
        return Reason.WAITING
    return Reason.UP_TO_DATE if facts.secrets else Reason.NO_MATCH


def _why_held(newest: Assessment, facts: Facts) -> Fault:
    if newest.fault:
        return newest.fault
    if facts.unanswered:
        cause = f"the API server has yet to answer for {', '.join(facts.unanswered)}"
        return Fault(Reason.BUNDLE_UNREADABLE, cause, "if this lasts, see the warnings in the log")
    return Fault(Reason.BUNDLE_EMPTY, "the caBundles of the hosts that it covers hold no CA", "add its CA")


def _why_it_may_fail(winner: Assessment) -> Fault | None:
    """The other doubts, such as a CA that is settling, pass by themselves."""
    if winner.fault and winner.fault.reason in (Reason.UNTRUSTED, Reason.WRONG_NAMES):
        return winner.fault
    return None


def _remember(winner: Assessment | None, earlier: list[Candidate], facts: Facts) -> list[Candidate]:
    """A pair takes the place of the earlier one from its CA, whose key may have been replaced for a cause."""
    if winner is None or not winner.trusted_by or winner.candidate in earlier[:1]:
        return earlier
    others = [candidate for candidate in earlier if not _share_a_ca(candidate, winner.candidate, facts)]
    return [winner.candidate, *others][:KEPT_IN_MEMORY]


def _proven(
    entries: Iterable[Bundle], winner: Assessment | None, facts: Facts, now: datetime
) -> frozenset[tuple[str, ...]]:
    if not facts.auto:
        return frozenset()
    ours = [each.chain for each in (facts.published, winner.candidate if winner else None) if each]
    return frozenset(
        entry.key
        for entry in entries
        if entry.key in facts.auto.proven or any(entry.trusts(chain, now) for chain in ours)
    )


def _dates(
    candidates: Iterable[Candidate], contenders: Iterable[Assessment], entries: Sequence[Bundle]
) -> Iterator[datetime]:
    for contender in contenders:
        yield from contender.dates
        for entry in covered_by(contender.candidate.chain, entries):
            yield from entry.dates(contender.candidate.chain)
    for candidate in candidates:
        if isinstance(candidate.content, Pair):
            for certificate in candidate.content.parsed:
                yield from (certificate.not_before, certificate.not_after)

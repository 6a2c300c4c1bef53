"""Which pair belongs in the directory. Pure: a function of what was gathered, and the time.

Every pair that can be served competes, the published one among them. The one of best standing wins, and
`_break_tie` chooses among equals. Nothing else decides.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from reloader.errors import Fault, Reason
from reloader.pki.pair import Pair
from reloader.sidecar.facts import Candidate, Facts
from reloader.sidecar.standing import SEARCHING, Assessment, Standing, assess, our_entries, with_a_say
from reloader.trust.bundle import Bundle, covered_by

#: The last trusted pair is mostly the published one. A caBundle's rollback needs the one before.
KEPT_IN_MEMORY = 2
#: How long a first pair waits for the caBundles, which tell the best of several Secrets.
FIRST_PAIR_WAIT = timedelta(seconds=2)
_JUST_AFTER = timedelta(milliseconds=1)


@dataclass(frozen=True)
class Decision:
    """The fields are what it takes to choose a pair. The properties can wait until that is published."""

    #: The facts, with only those entries that have a say.
    facts: Facts
    now: datetime
    #: The newest Secret, which `fault`, `reason`, `rejected` and `held` are about.
    newest: Candidate | None
    #: The pairs that can be served, newest first.
    usable: Sequence[Candidate]
    refused: Mapping[Candidate, Fault]
    #: The entries that call this directory's server, those that have no say included.
    entries: Sequence[Bundle] = ()
    contenders: Sequence[Assessment] = ()
    winner: Assessment | None = None
    #: If a first pair waits for the search for callers, this is when that wait ends.
    waits_until: datetime | None = None

    @property
    def chosen(self) -> Candidate | None:
        """The pair that belongs in the directory. With None, the directory stays as it is."""
        return self.winner.candidate if self.winner else None

    @property
    def rejected(self) -> bool:
        return self.newest in self.refused

    @property
    def held(self) -> bool:
        """Whether the newest Secret can be served, but another pair stands higher."""
        return self.newest in self.usable and self.chosen not in (None, self.newest)

    @property
    def fault(self) -> Fault | None:
        """Why the newest Secret is not chosen, or may not work."""
        if self.waits_until:
            return SEARCHING
        if self.newest is None:
            return None
        if self.rejected:
            return self.refused[self.newest]
        newest = self.contenders[0]
        return _why_held(newest, self.facts) if self.held else _why_it_may_fail(newest)

    @property
    def reason(self) -> Reason:
        if fault := self.fault:
            return fault.reason
        if self.facts.secrets is None:
            return Reason.WAITING
        return Reason.UP_TO_DATE if self.facts.secrets else Reason.NO_MATCH

    @property
    def refusals(self) -> dict[Candidate, Fault]:
        """The unusable Secrets to report. Any that was made in the newest's second may be the latest."""
        latest = self.newest and self.newest.created
        secrets = (secret for secret in self.facts.secrets or [] if secret.created == latest)
        return {secret: self.refused[secret] for secret in secrets if secret in self.refused}

    @property
    def to_search(self) -> Sequence[Candidate]:
        """The Secrets that wait for a search for callers."""
        if self.waits_until:
            return self.usable
        return [each.candidate for each in self.contenders if each.needs_search]

    @property
    def remembered(self) -> list[Candidate]:
        """The latest pairs that were chosen and trusted, each from another CA."""
        earlier = [candidate for candidate in self.facts.remembered if candidate not in self.refused]
        if not (self.winner and self.winner.trusted_by) or self.chosen in earlier[:1]:
            return earlier
        # A pair replaces the earlier one from its CA, since that one's key may have leaked.
        latest = self.winner.candidate
        others = [candidate for candidate in earlier if not _share_a_ca(candidate, latest, self.facts)]
        return [latest, *others][:KEPT_IN_MEMORY]

    @property
    def proven(self) -> frozenset[tuple[str, ...]]:
        """The keys of the entries that a search found, and that have trusted a published leaf."""
        if not (auto := self.facts.auto):
            return frozenset()
        ours = [each.chain for each in (self.facts.published, self.chosen) if each]
        return frozenset(
            entry.key
            for entry in self.entries
            if entry.key in auto.proven or any(entry.trusts(chain, self.now) for chain in ours)
        )

    @property
    def look_again(self) -> datetime | None:
        """The next date at which the same facts could give another decision."""
        return self.waits_until or next_date(self._dates(), self.now)

    def _dates(self) -> Iterator[datetime]:
        for contender in self.contenders:
            yield from contender.dates
            for entry in covered_by(contender.candidate.chain, self.entries):
                yield from entry.dates(contender.candidate.chain)
        for candidate in (*self.usable, *self.refused):
            if isinstance(candidate.content, Pair):
                for certificate in candidate.content.chain:
                    yield from (certificate.not_before, certificate.not_after)


def decide(facts: Facts, now: datetime) -> Decision:
    secrets = sorted(facts.secrets or [], key=lambda secret: secret.recency, reverse=True)
    faults = {each: each.refusal(now, facts.hostnames) for each in _newest_first(secrets, facts)}
    refused = {candidate: fault for candidate, fault in faults.items() if fault}
    usable = [candidate for candidate in faults if candidate not in refused]
    newest = secrets[0] if secrets else None
    if now < (deadline := _end_of_first_wait(usable, facts, now)):
        return Decision(facts, now, newest, usable, refused, waits_until=deadline)

    chains = [candidate.chain for candidate in usable]
    entries = our_entries(chains, facts, now)
    facts = replace(facts, bundles=with_a_say(entries, chains, now) if facts.auto else entries)
    contenders = [assess(candidate, facts, now) for candidate in usable]
    return Decision(facts, now, newest, usable, refused, entries, contenders, _winner(contenders, facts))


def next_date(dates: Iterable[datetime], now: datetime) -> datetime | None:
    """Return a moment just after the next date, since a certificate is still valid at its notAfter."""
    coming = [date for date in dates if date >= now]
    return min(coming) + _JUST_AFTER if coming else None


def _newest_first(secrets: Sequence[Candidate], facts: Facts) -> list[Candidate]:
    candidates = list(secrets)
    # A published pair whose Secret is gone or spoiled comes second, so that a bad Secret changes nothing.
    if facts.published and not any(map(facts.published.has_same_pair, secrets)):
        candidates.insert(1, facts.published)
    return candidates + [candidate for candidate in facts.remembered if candidate not in candidates]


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
    """Return the newest, unless the gate has cause to think that a change of CA could do harm."""
    standing, published = equals[0].standing, facts.published
    is_unsure = facts.unanswered or (facts.bundles and standing in (Standing.SETTLING, Standing.UNTRUSTED))
    if is_unsure and published and any(equal.candidate.has_same_pair(published) for equal in equals):
        return next(equal for equal in equals if _renews(equal.candidate, published, facts))
    if standing is Standing.SETTLING:
        oldest = equals[-1].candidate  # Its CA has probably been in the caBundle the longest.
        return next(equal for equal in equals if _share_a_ca(equal.candidate, oldest, facts))
    return equals[0]


def _renews(new: Candidate, old: Candidate, facts: Facts) -> bool:
    """Return whether every caller that accepts `old` accepts `new` too."""
    return new.covers_hosts_of(old) and _share_a_ca(new, old, facts)


def _share_a_ca(one: Candidate, other: Candidate, facts: Facts) -> bool:
    """Return whether one key signed both leaves. An issuer's name alone proves nothing."""
    return one.has_same_ca(other, facts.bundles) is True


def _why_held(newest: Assessment, facts: Facts) -> Fault:
    if newest.fault:
        return newest.fault
    if facts.unanswered:
        cause = f"the API server has yet to answer for {', '.join(facts.unanswered)}"
        return Fault(Reason.BUNDLE_UNREADABLE, cause, "if this lasts, see the warnings in the log")
    return Fault(Reason.BUNDLE_EMPTY, "the caBundles of the hosts that it covers hold no CA", "add its CA")


def _why_it_may_fail(winner: Assessment) -> Fault | None:
    """Return the winner's fault, unless it passes by itself, as a CA that is settling does."""
    if winner.fault and winner.fault.reason in (Reason.UNTRUSTED, Reason.WRONG_NAMES):
        return winner.fault
    return None

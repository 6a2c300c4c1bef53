"""Which entries judge a pair, and how likely they are to accept it. This module is pure.

The user vouches for the objects that they list. An entry that the search found only calls one of our hosts,
so it may be a leftover, or belong to another server. A pair stands as low as the gravest doubt about it.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from enum import IntEnum, auto
from typing import NamedTuple

from reloader.errors import Fault, Reason
from reloader.pki.info import rfc3339
from reloader.sidecar.facts import Candidate, Facts
from reloader.sidecar.setting_names import setting
from reloader.trust.bundle import Bundle, Ruling, covered_by
from reloader.trust.chain import Chain

#: A pair gives way this long before its end, or a tenth of its life if that is less.
LAST_STRETCH = timedelta(minutes=1)
LAST_SECOND = timedelta(seconds=1)
SEARCHING = Fault(Reason.WAITING, "the search for its callers has not ended", "if this lasts, see the log")


class Standing(IntEnum):
    """The standings of a pair, from the worst to the best."""

    #: It is in its last second. An untrusted pair may come right, but an expired one never does.
    EXPIRING = auto()
    #: A caBundle does not trust it, or Go refuses it whatever the caBundle.
    UNTRUSTED = auto()
    #: It has begun on our clock, but perhaps not on the API server's.
    EARLY = auto()
    #: It, or the CA that it is trusted by, is in its last stretch.
    ENDING = auto()
    #: It is no renewal, and waits for a search for callers or, if none is known, for its caBundle.
    WAITING = auto()
    #: There is no gate, no CA or no entry of ours, or we cannot verify the chain.
    UNKNOWN = auto()
    #: It is trusted, but by a CA so new that another API server may not know it yet.
    SETTLING = auto()
    #: It is trusted by a settled CA, in each of our entries that holds CAs.
    TRUSTED = auto()


class Doubt(NamedTuple):
    standing: Standing
    fault: Fault | None = None


class Life(NamedTuple):
    """The dates of a leaf, cut to those of the CAs that it is trusted by."""

    start: datetime
    #: When the API server's clock has reached `start`.
    begun: datetime
    last_stretch: datetime
    last_second: datetime
    end: datetime


class Assessment(NamedTuple):
    candidate: Candidate
    standing: Standing
    #: Why it stands no higher, if there is anything to say.
    fault: Fault | None
    #: How many of our entries trust it.
    trusted_by: int
    #: Whether a search for callers must end before it replaces the published pair.
    needs_search: bool
    #: The dates at which the assessment may change.
    dates: Sequence[datetime]

    @property
    def rank(self) -> tuple[Standing, int]:
        """A sort key. Of two untrusted pairs, the one that fails fewer webhooks is better."""
        return self.standing, self.trusted_by if self.standing is Standing.UNTRUSTED else 0


def our_entries(usable: Sequence[Chain], facts: Facts, now: datetime) -> list[Bundle]:
    """Return the entries that call this directory's server. `usable` are the pairs that compete."""
    published = [facts.published.chain] if facts.published else []
    if facts.auto:
        ours = _callers(published, published, facts, now)
        if any(entry.trusts(chain, now) for entry in ours for chain in published):
            return ours
        # Nobody accepts the published leaf, so trust in any other pair of ours must do as proof.
        proof = [*published, *usable]
        return _callers(published, proof, facts, now) or _callers(usable, proof, facts, now)
    is_called = any(covered_by(chain, facts.bundles) for chain in [*published, *usable])
    if not is_called and any(covered_by(chain, facts.bundles) for chain in facts.other_names):
        return []  # Such as a metrics certificate beside the webhook's.
    return list(facts.bundles)


def with_a_say(callers: Sequence[Bundle], newest_first: Sequence[Chain], now: datetime) -> list[Bundle]:
    """Leave out the callers that would block every pair.

    A caller that refuses every pair has no say, if another caller trusts one. If no pair suits all the rest,
    only the callers that trust the newest trusted pair have a say.
    """
    trusting = [[caller for caller in callers if caller.trusts(chain, now)] for chain in newest_first]
    keys = {caller.key for some in trusting for caller in some}
    if not keys:
        return list(callers)
    suit_all = (some for some in trusting if len(some) == len(keys))
    return next(suit_all, None) or next(filter(None, trusting))


def _callers(called: Sequence[Chain], proof: Sequence[Chain], facts: Facts, now: datetime) -> list[Bundle]:
    """Return the entries that call a host of the `called` chains.

    An entry that may be another server's counts only if it trusts a chain in `proof`, or has trusted ours.
    """
    assert facts.auto
    proven = facts.auto.proven

    def is_ours(entry: Bundle) -> bool:
        covering = [chain for chain in called if chain.covers(entry.host)]
        if not covering:
            return False
        if entry.key in proven or any(entry.trusts(chain, now) for chain in proof):
            return True
        is_named = any(entry.host.lower() in map(str.lower, chain.info.names) for chain in covering)
        trusts_other_name = any(entry.trusts(chain, now) for chain in facts.other_names)
        return is_named and not entry.calls_url and not trusts_other_name

    return list(filter(is_ours, facts.bundles))


def assess(candidate: Candidate, facts: Facts, now: datetime) -> Assessment:
    """Find the standing of a candidate that can be served."""
    chain = candidate.chain
    # The published leaf's entries judge, so that no leaf escapes an entry by lacking its host.
    ours = covered_by(facts.published.chain, facts.bundles) if facts.published else []
    ours = ours or covered_by(chain, facts.bundles)
    rulings = [(bundle, bundle.rule_on(chain, now)) for bundle in ours if bundle.cas]
    trusting = [ruling for _, ruling in rulings if ruling.paths]
    life = _life(chain, trusting, facts.skew)
    # The skew is known only to a second. If it counted against the published pair, that could come and go.
    may_be_early = not candidate.has_same_pair(facts.published)
    needs_search = _needs_search(candidate, facts)

    doubts = [
        *_doubts_of_trust(chain, facts, ours, rulings, now),
        *([Doubt(Standing.WAITING, SEARCHING)] if needs_search else []),
        *([] if rulings else _doubts_with_no_caller(candidate, facts, now)),
        *_doubts_of_time(life, may_be_early, now),
    ]
    gravest = min(doubts, key=lambda doubt: doubt.standing, default=Doubt(Standing.TRUSTED))

    dates = [life.last_stretch, life.last_second, _end_of_blind_wait(candidate, facts)]
    if may_be_early:
        dates.append(life.begun)
    return Assessment(candidate, gravest.standing, gravest.fault, len(trusting), needs_search, dates)


def _doubts_of_trust(
    chain: Chain,
    facts: Facts,
    ours: Sequence[Bundle],
    rulings: Sequence[tuple[Bundle, Ruling]],
    now: datetime,
) -> Iterator[Doubt]:
    if chain.flaw:
        yield Doubt(Standing.UNTRUSTED, chain.flaw)
    if facts.bundles and not ours:
        first = facts.bundles[0]
        cause = f"the leaf covers none of the hosts that {first.where} calls, such as {first.host}"
        remedy = f"issue it with that name, or correct {setting('trust')}"
        yield Doubt(Standing.UNKNOWN, Fault(Reason.WRONG_NAMES, cause, remedy))
    if not rulings:
        yield Doubt(Standing.UNKNOWN)
    for bundle, ruling in rulings:
        if ruling.fault:
            yield Doubt(Standing.UNTRUSTED if ruling.refuses else Standing.UNKNOWN, ruling.fault)
        elif now < (settled_at := min(bundle.settled_at[path.ca] for path in ruling.paths)):
            cause = f"its CA may be new in {bundle.where}, and settles at {rfc3339(settled_at)}"
            yield Doubt(Standing.SETTLING, Fault(Reason.SETTLING, cause))


def _needs_search(candidate: Candidate, facts: Facts) -> bool:
    if not (facts.auto and facts.published) or candidate not in facts.auto.unsearched:
        return False
    has_same_ca = candidate.has_same_ca(facts.published, facts.bundles) is not False
    is_renewal = has_same_ca and candidate.covers_hosts_of(facts.published)
    return not is_renewal


def _doubts_with_no_caller(candidate: Candidate, facts: Facts, now: datetime) -> Iterator[Doubt]:
    if not facts.published or now >= (end := _end_of_blind_wait(candidate, facts)):
        return
    if candidate.has_same_ca(facts.published, facts.bundles) is False:
        cause = f"its CA is new and no caller is known, so it waits for its caBundle until {rfc3339(end)}"
        yield Doubt(Standing.WAITING, Fault(Reason.SETTLING, cause))


def _end_of_blind_wait(candidate: Candidate, facts: Facts) -> datetime:
    wait = min(candidate.longest_blind_wait, facts.auto.settle) if facts.auto else timedelta(0)
    return candidate.seen_at + wait


def _doubts_of_time(life: Life, may_be_early: bool, now: datetime) -> Iterator[Doubt]:
    if now >= min(life.last_stretch, life.last_second):
        standing = Standing.EXPIRING if now >= life.last_second else Standing.ENDING
        yield Doubt(standing, Fault(Reason.ENDING, f"its chain ends at {rfc3339(life.end)}", "renew it"))
    if may_be_early and now < life.begun:
        cause = f"it begins at {rfc3339(life.start)}, which the API server's clock may not have reached"
        yield Doubt(Standing.EARLY, Fault(Reason.NOT_YET_VALID, cause, "if this lasts, check the clocks"))


def _life(chain: Chain, trusting: Sequence[Ruling], skew: timedelta) -> Life:
    leaf = chain.leaf
    start, end = leaf.not_before, leaf.not_after
    stretch = min(LAST_STRETCH, (end - start) / 10)
    for ruling in trusting:
        start = max(start, min(path.not_before for path in ruling.paths))
        end = min(end, max(path.not_after for path in ruling.paths))
    return Life(
        start=start,
        begun=start + skew,
        last_stretch=end - stretch,
        last_second=leaf.not_after - LAST_SECOND,
        end=end,
    )

"""How likely the API server is to accept a pair. A pair stands as low as the gravest doubt about it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import IntEnum, auto

from reloader.errors import Fault, Reason
from reloader.pki.info import CertInfo, rfc3339
from reloader.sidecar.candidates import Candidate
from reloader.sidecar.facts import Facts
from reloader.trust.bundle import Bundle, Ruling, covered_by
from reloader.trust.chain import Chain

#: A pair gives way this long before its end, or a tenth of its life if that is less.
LAST_STRETCH = timedelta(minutes=1)
LAST_SECOND = timedelta(seconds=1)
SEARCHING = Fault(Reason.WAITING, "the search for its callers has not ended", "if this lasts, see the log")


class Standing(IntEnum):
    """Worst first."""

    #: In its last second. An untrusted pair may come right, but an expired one never does.
    EXPIRING = auto()
    #: A caBundle does not trust it, or Go refuses it whatever the caBundle.
    UNTRUSTED = auto()
    #: It has begun on our clock, but perhaps not on the API server's.
    EARLY = auto()
    #: It, or the CA that it is trusted by, is in its last stretch.
    ENDING = auto()
    #: It is no renewal, and waits for a search for callers or, if none is known, for its caBundle.
    WAITING = auto()
    #: Nothing tells: no gate, no CA to go by, no entry of ours, or a chain that we cannot verify.
    UNKNOWN = auto()
    #: Trusted, but by a CA so new that another API server may not know it yet.
    SETTLING = auto()
    #: Trusted by a settled CA, in each of our entries that holds CAs.
    TRUSTED = auto()


@dataclass(frozen=True)
class Doubt:
    standing: Standing
    fault: Fault | None = None


@dataclass(frozen=True, kw_only=True)
class Life:
    """The dates of a leaf, cut to those of the CAs that it is trusted by."""

    start: datetime
    #: When the API server's clock has reached `start`.
    begun: datetime
    last_stretch: datetime
    last_second: datetime
    end: datetime


@dataclass(frozen=True)
class Assessment:
    candidate: Candidate
    standing: Standing
    #: Why it stands no higher, if there is anything to say.
    fault: Fault | None
    #: How many of our entries trust it.
    trusted_by: int
    #: When any of this may change.
    dates: Sequence[datetime]

    @property
    def rank(self) -> tuple[Standing, int]:
        """Of two untrusted pairs, the better fails fewer webhooks, as when one of two objects is stale."""
        if self.standing is Standing.UNTRUSTED:
            return self.standing, self.trusted_by
        return self.standing, 0


def assess(candidate: Candidate, facts: Facts, now: datetime) -> Assessment:
    """For a candidate that can be served."""
    chain = candidate.chain
    ours = _our_entries(chain, facts)
    rulings = [(bundle, bundle.rule_on(chain, now)) for bundle in ours if bundle.cas]
    trusting = [ruling for _, ruling in rulings if ruling.paths]
    life = _life(chain.info, trusting, facts.skew)
    # The skew is known to a second only. Were the published pair to be doubted for it, it could come and go.
    may_be_early = not candidate.has_same_pair(facts.published)

    doubts = [
        *_doubts_of_trust(chain, facts, ours, rulings, now),
        *_doubts_of_callers(candidate, facts, bool(rulings), now),
        *_doubts_of_time(life, may_be_early, now),
    ]
    gravest = min(doubts, key=lambda doubt: doubt.standing, default=Doubt(Standing.TRUSTED))

    dates = [life.last_stretch, life.last_second, _end_of_blind_wait(candidate, facts)]
    if may_be_early:
        dates.append(life.begun)
    return Assessment(candidate, gravest.standing, gravest.fault, len(trusting), dates)


def _our_entries(chain: Chain, facts: Facts) -> list[Bundle]:
    """The published pair tells which they are, so that a leaf cannot escape an entry by lacking its host."""
    if facts.published and (covered := covered_by(facts.published.chain, facts.bundles)):
        return covered
    return covered_by(chain, facts.bundles)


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
        remedy = f"issue it with that name, or correct {facts.wording.trust}"
        yield Doubt(Standing.UNKNOWN, Fault(Reason.WRONG_NAMES, cause, remedy))
    if not rulings:
        yield Doubt(Standing.UNKNOWN)
    for bundle, ruling in rulings:
        if ruling.fault:
            yield Doubt(Standing.UNTRUSTED if ruling.refuses else Standing.UNKNOWN, ruling.fault)
        elif now < (settled_at := min(bundle.settled_at[path.ca] for path in ruling.paths)):
            cause = f"its CA may be new in {bundle.where}, and settles at {rfc3339(settled_at)}"
            yield Doubt(Standing.SETTLING, Fault(Reason.SETTLING, cause))


def needs_search(candidate: Candidate, facts: Facts) -> bool:
    """Whether a search must end before it replaces the published pair. A renewal needs none."""
    if not (facts.auto and facts.published) or candidate not in facts.auto.unsearched:
        return False
    is_from_its_ca = candidate.has_same_ca(facts.published, facts.bundles) is not False
    return not (is_from_its_ca and candidate.has_names_of(facts.published))


def _doubts_of_callers(candidate: Candidate, facts: Facts, is_judged: bool, now: datetime) -> Iterator[Doubt]:
    if needs_search(candidate, facts):
        yield Doubt(Standing.WAITING, SEARCHING)
    if is_judged or not facts.published or now >= (end := _end_of_blind_wait(candidate, facts)):
        return
    if candidate.has_same_ca(facts.published, facts.bundles) is False:
        cause = f"its CA is new and no caller is known, so it waits for its caBundle until {rfc3339(end)}"
        yield Doubt(Standing.WAITING, Fault(Reason.SETTLING, cause))


def _end_of_blind_wait(candidate: Candidate, facts: Facts) -> datetime:
    wait = min(candidate.longest_blind_wait, facts.auto.settle) if facts.auto else timedelta(0)
    return candidate.seen_at + wait


def _doubts_of_time(life: Life, may_be_early: bool, now: datetime) -> Iterator[Doubt]:
    ending = Fault(Reason.ENDING, f"its chain ends at {rfc3339(life.end)}", "renew it")
    if now >= life.last_second:
        yield Doubt(Standing.EXPIRING, ending)
    if now >= life.last_stretch:
        yield Doubt(Standing.ENDING, ending)
    if may_be_early and now < life.begun:
        cause = f"it begins at {rfc3339(life.start)}, which the API server's clock may not have reached"
        yield Doubt(Standing.EARLY, Fault(Reason.NOT_YET_VALID, cause, "if this lasts, check the clocks"))


def _life(leaf: CertInfo, trusting: Sequence[Ruling], skew: timedelta) -> Life:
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

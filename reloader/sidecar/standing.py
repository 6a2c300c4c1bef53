"""How likely the API server is to accept a pair. A pair stands as low as the gravest doubt about it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import IntEnum, auto

from reloader.errors import Fault, Reason
from reloader.pki.info import rfc3339
from reloader.sidecar.candidates import Candidate
from reloader.sidecar.facts import Facts
from reloader.trust.bundle import Bundle, Ruling, covered_by

#: A pair gives way this long before its end, or a tenth of its life if that is less.
LAST_STRETCH = timedelta(minutes=1)
LAST_SECOND = timedelta(seconds=1)


class Standing(IntEnum):
    """Worst first."""

    #: In its last second. An untrusted pair may come right, but an expired one never does.
    EXPIRING = auto()
    #: A caBundle does not vouch for it, or Go refuses it whatever the caBundle.
    UNTRUSTED = auto()
    #: It has begun on our clock, but perhaps not on the API server's.
    EARLY = auto()
    #: It, or the CA that vouches for it, is in its last stretch.
    ENDING = auto()
    #: Nothing judges it: no gate, no CA to go by, no entry of ours, or a chain that we cannot judge.
    UNKNOWN = auto()
    #: Vouched for, but by a CA so new that another API server may not know it yet.
    SETTLING = auto()
    #: A settled CA vouches for it in each of our entries that holds CAs.
    TRUSTED = auto()


@dataclass(frozen=True)
class Doubt:
    standing: Standing
    fault: Fault | None = None
    #: It applies from `since`, and before `until`.
    since: datetime | None = None
    until: datetime | None = None

    def applies(self, now: datetime) -> bool:
        return (self.since is None or self.since <= now) and (self.until is None or now < self.until)


@dataclass(frozen=True)
class Assessment:
    candidate: Candidate
    standing: Standing
    #: Why it stands no higher, if there is anything to say.
    fault: Fault | None
    #: How many of our entries vouch for it.
    vouchers: int
    #: When any of this may change.
    dates: frozenset[datetime]

    @property
    def rank(self) -> tuple[Standing, int]:
        """Of two untrusted pairs, the better fails fewer webhooks, as when one of two objects is stale."""
        return self.standing, self.vouchers if self.standing is Standing.UNTRUSTED else 0


def assess(candidate: Candidate, facts: Facts, now: datetime) -> Assessment:
    """For a candidate that can be served."""
    on_disk = facts.on_disk.chain if facts.on_disk else None
    ours = covered_by(on_disk, facts.bundles) or covered_by(candidate.chain, facts.bundles)
    rulings = [(bundle, bundle.rule_on(candidate.chain, now)) for bundle in ours if bundle.cas]
    doubts = [
        *_doubts_of_trust(candidate, facts, ours, rulings),
        *_doubts_of_time(candidate, facts, [ruling for _, ruling in rulings if ruling.paths]),
    ]
    gravest = min(
        (doubt for doubt in doubts if doubt.applies(now)),
        key=lambda doubt: doubt.standing,
        default=Doubt(Standing.TRUSTED),
    )
    dates = {date for doubt in doubts for date in (doubt.since, doubt.until) if date}
    dates.update(date for bundle, _ in rulings for date in bundle.dates(candidate.chain))
    vouchers = sum(bool(ruling.paths) for _, ruling in rulings)
    return Assessment(candidate, gravest.standing, gravest.fault, vouchers, frozenset(dates))


def _doubts_of_trust(
    candidate: Candidate, facts: Facts, ours: Sequence[Bundle], rulings: Sequence[tuple[Bundle, Ruling]]
) -> Iterator[Doubt]:
    if candidate.chain.flaw:
        yield Doubt(Standing.UNTRUSTED, candidate.chain.flaw)
    if facts.bundles and not ours:
        first = facts.bundles[0]
        cause = f"the leaf covers none of the hosts that {first.where} calls, such as {first.host}"
        remedy = "issue it with that name, or correct RELOADER_TRUST"
        yield Doubt(Standing.UNKNOWN, Fault(Reason.WRONG_NAMES, cause, remedy))
    if not rulings:
        yield Doubt(Standing.UNKNOWN)
    for bundle, ruling in rulings:
        if ruling.fault:
            yield Doubt(Standing.UNTRUSTED if ruling.refuses else Standing.UNKNOWN, ruling.fault)
        else:
            settled_at = min(bundle.settled_at[path.ca] for path in ruling.paths)
            cause = f"its CA may be new in {bundle.where}, and settles at {rfc3339(settled_at)}"
            yield Doubt(Standing.SETTLING, Fault(Reason.SETTLING, cause), until=settled_at)


def _doubts_of_time(candidate: Candidate, facts: Facts, vouching: Sequence[Ruling]) -> Iterator[Doubt]:
    leaf = candidate.chain.certificates[0]
    start = max([leaf.not_before, *(min(path.not_before for path in each.paths) for each in vouching)])
    end = min([leaf.not_after, *(max(path.not_after for path in each.paths) for each in vouching)])

    ending = Fault(Reason.ENDING, f"its chain ends at {rfc3339(end)}", "renew it")
    yield Doubt(Standing.EXPIRING, ending, since=leaf.not_after - LAST_SECOND)
    yield Doubt(
        Standing.ENDING, ending, since=end - min(LAST_STRETCH, (leaf.not_after - leaf.not_before) / 10)
    )
    # The skew is known to a second only. Were the pair on disk to be doubted too, it could come and go.
    if not candidate.is_like(facts.on_disk):
        cause = f"it begins at {rfc3339(start)}, which the API server's clock may not have reached"
        early = Fault(Reason.NOT_YET_VALID, cause, "if this lasts, check the clocks")
        yield Doubt(Standing.EARLY, early, until=start + facts.skew)

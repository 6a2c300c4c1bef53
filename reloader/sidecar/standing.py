"""How likely the API server is to accept a pair. A pair stands as low as the gravest doubt about it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import IntEnum, auto
from typing import NamedTuple

from reloader.errors import Fault, Reason
from reloader.pki.go.certificate import Parsed
from reloader.pki.info import rfc3339
from reloader.sidecar.candidates import Candidate
from reloader.sidecar.facts import Facts
from reloader.trust.bundle import Bundle, Ruling, covered_by
from reloader.trust.chain import Chain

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


class Doubt(NamedTuple):
    standing: Standing
    fault: Fault | None = None


class Life(NamedTuple):
    """The dates of a leaf, cut to those of the CAs that vouch for it."""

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
    #: How many of our entries vouch for it.
    vouchers: int
    #: When any of this may change.
    dates: Sequence[datetime]

    @property
    def rank(self) -> tuple[Standing, int]:
        """Of two untrusted pairs, the better fails fewer webhooks, as when one of two objects is stale."""
        return self.standing, self.vouchers if self.standing is Standing.UNTRUSTED else 0


def assess(candidate: Candidate, facts: Facts, now: datetime) -> Assessment:
    """For a candidate that can be served."""
    chain, on_disk = candidate.chain, facts.on_disk.chain if facts.on_disk else None
    ours = facts.bundles and (covered_by(on_disk, facts.bundles) or covered_by(chain, facts.bundles))
    rulings = [(bundle, bundle.rule_on(chain, now)) for bundle in ours if bundle.cas]
    vouching = [ruling for _, ruling in rulings if ruling.paths]
    life = _life(chain.certificates[0], vouching, facts.skew)
    # The skew is known to a second only. Were the pair on disk to be doubted for it, it could come and go.
    may_be_early = not candidate.is_like(facts.on_disk)
    doubts = [*_doubts_of_trust(chain, facts, ours, rulings, now), *_doubts_of_time(life, may_be_early, now)]
    standing, fault = min(doubts, key=lambda doubt: doubt.standing) if doubts else Doubt(Standing.TRUSTED)
    dates = [life.last_stretch, life.last_second, *([life.begun] if may_be_early else [])]
    for bundle, _ in rulings:
        dates += bundle.dates(chain)
    return Assessment(candidate, standing, fault, len(vouching), dates)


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
        remedy = "issue it with that name, or correct RELOADER_TRUST"
        yield Doubt(Standing.UNKNOWN, Fault(Reason.WRONG_NAMES, cause, remedy))
    if not rulings:
        yield Doubt(Standing.UNKNOWN)
    for bundle, ruling in rulings:
        if ruling.fault:
            yield Doubt(Standing.UNTRUSTED if ruling.refuses else Standing.UNKNOWN, ruling.fault)
        elif now < (settled_at := min(bundle.settled_at[path.ca] for path in ruling.paths)):
            cause = f"its CA may be new in {bundle.where}, and settles at {rfc3339(settled_at)}"
            yield Doubt(Standing.SETTLING, Fault(Reason.SETTLING, cause))


def _doubts_of_time(life: Life, may_be_early: bool, now: datetime) -> Iterator[Doubt]:
    for standing, since in ((Standing.EXPIRING, life.last_second), (Standing.ENDING, life.last_stretch)):
        if now >= since:
            yield Doubt(standing, Fault(Reason.ENDING, f"its chain ends at {rfc3339(life.end)}", "renew it"))
    if may_be_early and now < life.begun:
        cause = f"it begins at {rfc3339(life.start)}, which the API server's clock may not have reached"
        yield Doubt(Standing.EARLY, Fault(Reason.NOT_YET_VALID, cause, "if this lasts, check the clocks"))


def _life(leaf: Parsed, vouching: Sequence[Ruling], skew: timedelta) -> Life:
    start, end = leaf.not_before, leaf.not_after
    stretch = min(LAST_STRETCH, (end - start) / 10)
    for ruling in vouching:
        start = max(start, min(path.not_before for path in ruling.paths))
        end = min(end, max(path.not_after for path in ruling.paths))
    return Life(start, start + skew, end - stretch, leaf.not_after - LAST_SECOND, end)

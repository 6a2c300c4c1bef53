"""How the leaf that is in service stands with the caBundles."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from reloader.errors import Fault
from reloader.pki.paths import Validity
from reloader.trust.bundle import Bundle, covered_by
from reloader.trust.chain import Chain


@dataclass(frozen=True, kw_only=True)
class Health:
    #: None with nothing to judge by.
    trusted: bool | None
    #: Why it is not trusted, or why we cannot tell.
    fault: Fault | None
    #: Whether every caBundle that holds CAs refuses it, so that the server is of no use to anyone.
    is_useless: bool
    #: When trust ends by the dates alone.
    validity: Validity
    #: When any of this may change.
    dates: frozenset[datetime]


def check_health(served: Chain, published: Chain, bundles: Sequence[Bundle], now: datetime) -> Health:
    """`published` tells which entries are the server's own, even if it serves something else."""
    ours = covered_by(published, bundles) or covered_by(served, bundles) or (bundles if served.flaw else [])
    judges = [bundle for bundle in ours if bundle.cas]
    rulings = [bundle.rule_on(served, now) for bundle in judges]
    refusals = [ruling.fault for ruling in rulings if ruling.refuses]
    faults = refusals + [bundle.fault for bundle in ours if bundle.fault]
    doubts = [ruling.fault for ruling in rulings if ruling.fault]
    ends = [served.paths_to(bundle.cas).longest_lived for bundle in judges]
    return Health(
        trusted=False if faults else True if judges and not doubts else None,
        fault=next(iter(faults + doubts), None),
        is_useless=bool(judges) and len(refusals) == len(judges),
        validity=min(filter(None, ends), default=None) or served.own_validity,
        dates=frozenset(date for bundle in judges for date in bundle.dates(served)),
    )

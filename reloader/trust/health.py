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
    #: None if no caBundle tells.
    trusted: bool | None
    #: Why it is not trusted, or why we cannot tell.
    fault: Fault | None
    #: Whether every caBundle that holds CAs refuses it, so that the server is of no use to anyone.
    is_useless: bool
    #: When trust ends by the dates alone.
    validity: Validity
    #: When any of this may change.
    dates: frozenset[datetime]

    def is_worse_than(self, earlier: "Health | None") -> bool:
        """Whether trust has been lost since then, or lost with the last caBundle that had it."""
        if earlier is None or earlier.trusted is not False:
            return self.trusted is False
        return self.is_useless and not earlier.is_useless


def check_health(served: Chain, published: Chain, bundles: Sequence[Bundle], now: datetime) -> Health:
    """Verify the served chain against the entries that `published` covers, which are the server's own."""
    ours = _own_entries(served, published, bundles)
    with_cas = [bundle for bundle in ours if bundle.cas]
    rulings = [bundle.rule_on(served, now) for bundle in with_cas]
    refusals = [ruling.fault for ruling in rulings if ruling.refuses]
    emptied = [bundle.fault for bundle in ours if bundle.fault]
    doubts = [ruling.fault for ruling in rulings if ruling.fault and not ruling.refuses]

    if refusals or emptied:
        trusted = False
    elif with_cas and not doubts:
        trusted = True
    else:
        trusted = None
    ends = [served.paths_to(bundle.cas).longest_lived for bundle in with_cas]
    return Health(
        trusted=trusted,
        fault=next(iter(refusals + emptied + doubts), None),
        is_useless=bool(with_cas) and len(refusals) == len(with_cas),
        validity=min(filter(None, ends), default=None) or served.own_validity,
        dates=frozenset(date for bundle in with_cas for date in bundle.dates(served)),
    )


def _own_entries(served: Chain, published: Chain, bundles: Sequence[Bundle]) -> Sequence[Bundle]:
    if covered := covered_by(published, bundles) or covered_by(served, bundles):
        return covered
    # A leaf with no names covers no entry, but it fails in whichever is its own.
    return bundles if served.flaw else []

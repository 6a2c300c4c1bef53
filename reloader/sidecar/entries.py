"""Which entries judge a directory's pairs. This module is pure.

The user vouches for the objects that they list. An entry that the search found only calls one of our hosts,
so it may be a leftover, or belong to another server.
"""

from collections.abc import Sequence
from datetime import datetime

from reloader.sidecar.facts import Facts
from reloader.trust.bundle import Bundle, covered_by
from reloader.trust.chain import Chain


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

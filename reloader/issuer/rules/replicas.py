"""What a round of handshakes showed of the replicas behind the injected objects."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property

from reloader.errors import Fault
from reloader.issuer.config.definitions import Address, Place
from reloader.issuer.rules.objects import BundleObject, TargetObject
from reloader.pki.go.certificate import Parsed
from reloader.pki.info import rfc3339
from reloader.trust.chain import Chain
from reloader.webhooks.served import Served

CURE = "restart it, and have it follow its Secret: with our sidecar, or a restarter such as stakater/Reloader"

#: While a replica lags, rounds start this often, and then ever less often, down to one in each sync period.
SHORTEST_PAUSE = timedelta(seconds=1)


@dataclass(frozen=True)
class Replica:
    """A ready endpoint that finished a handshake for one entry's host."""

    name: str
    host: str
    place: Place
    chain: Chain
    #: Since when it has been seen on another leaf than its target's.
    behind_since: datetime | None = None

    def trusted_until(self, cas: Iterable[Parsed], now: datetime) -> datetime | None:
        """None if these CAs do not trust it now."""
        if not self.chain.covers(self.host):
            return None
        paths = self.chain.paths_to(tuple(ca.der for ca in cas)).valid_at(now)
        return max((path.not_after for path in paths), default=None)

    def needs_one_of(self, cas: Iterable[Parsed], besides: Iterable[Parsed], now: datetime) -> bool:
        return not self.trusted_until(besides, now) and bool(self.trusted_until(cas, now))


@dataclass(frozen=True)
class Round:
    began: datetime
    replicas: tuple[Replica, ...] = ()
    #: Why these are not all the ready replicas, if they are not.
    gap: Fault | None = None

    @classmethod
    def of(
        cls,
        began: datetime,
        served: Mapping[tuple[object, ...], Served],
        bundles: Iterable[BundleObject],
        targets: Mapping[Address, TargetObject],
        earlier: "Round | None",
    ) -> "Round | None":
        """`served` is by each entry's `server`. None if an entry has come to call another since `began`."""
        replicas, gaps = [], []
        for bundle in bundles:
            gaps.append(bundle.unreadable)
            for entry in bundle.covered:
                if (found := served.get(entry.server)) is None:
                    return None
                gaps.append(found.gap)
                own = [targets[Address.of(one.secret)] for one in bundle.definition.targets_for(entry.host)]
                for endpoint, chain in found.chains.items():
                    name = f"pod {endpoint.pod}" if endpoint.pod else str(endpoint)
                    replica = Replica(name, entry.host, bundle.place, chain)
                    if any(one.leaf for one in own) and all(one.leaf != chain.certificates[0] for one in own):
                        since = earlier._behind_since(replica, own) if earlier else None
                        replica = replace(replica, behind_since=since or began)
                    replicas.append(replica)
        return cls(began, tuple(replicas), next(filter(None, gaps), None))

    @cached_property
    def _by_name_and_host(self) -> dict[tuple[str, str], Replica]:
        return {(replica.name, replica.host): replica for replica in self.replicas}

    def _behind_since(self, later: Replica, targets: Iterable[TargetObject]) -> datetime | None:
        """None if it was not behind in this round, or has since moved on as its target has."""
        before = self._by_name_and_host.get((later.name, later.host))
        if before is None:
            return None
        has_a_new_leaf = any(one.leaf_since and one.leaf_since > self.began for one in targets)
        return None if has_a_new_leaf and later.chain.leaf != before.chain.leaf else before.behind_since

    def next_poll(self, since: datetime) -> datetime:
        """When to look again for a change that has been awaited since then."""
        return self.began + max((self.began - since) / 5, SHORTEST_PAUSE)


@dataclass(frozen=True)
class StaleReplica:
    name: str
    host: str
    #: When the API server will stop trusting its leaf. None if it has.
    fails_at: datetime | None

    def __str__(self) -> str:
        when = f"will fail at {rfc3339(self.fails_at)}" if self.fails_at else "is refused already"
        return f"{self.name} still serves an earlier leaf for {self.host}, which {when}; {CURE}"


def stale_replicas(
    seen: Round, bundles: Mapping[Address, BundleObject], follow_within: timedelta
) -> list[StaleReplica]:
    """Each once, and those that fail soonest first."""
    stale = []
    for replica in seen.replicas:
        if replica.behind_since and seen.began - replica.behind_since >= follow_within:
            cas = bundles[Address.of(replica.place)].cas
            stale.append(StaleReplica(replica.name, replica.host, replica.trusted_until(cas, seen.began)))
    stale.sort(key=lambda replica: replica.fails_at or seen.began)
    soonest: dict[str, StaleReplica] = {}
    for found in stale:
        soonest.setdefault(found.name, found)
    return list(soonest.values())

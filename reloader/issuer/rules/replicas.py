"""What a round of handshakes showed of the replicas behind the callers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property

from reloader.errors import Fault
from reloader.issuer.config.definitions import Definition, ObjectKey
from reloader.issuer.rules.cluster_objects import BundleObject, Slot, TargetObject
from reloader.kube.cabundles import Entry
from reloader.pki.certificate import Certificate
from reloader.pki.info import rfc3339
from reloader.trust.chain import Chain
from reloader.webhooks.served import Served

CURE = "restart it, and have it follow its Secret: with our sidecar, or a restarter such as stakater/Reloader"

#: While a replica lags, rounds start this often, and then ever less often, down to one in each sync period.
SHORTEST_PAUSE = timedelta(seconds=1)

Calls = Sequence[tuple[BundleObject, Slot]]


@dataclass(frozen=True)
class Replica:
    """A ready endpoint that finished a handshake for one entry's host."""

    name: str
    host: str
    chain: Chain
    #: Since when it has been seen to serve another leaf than its target's.
    behind_since: datetime | None = None

    def trusted_until(self, cas: Iterable[Certificate], now: datetime) -> datetime | None:
        """Return until when these CAs trust the replica's chain, or None if they do not."""
        if not self.chain.covers(self.host):
            return None
        paths = self.chain.paths_to(tuple(cas)).valid_at(now)
        return max((path.not_after for path in paths), default=None)

    def accepted_until(self, calls: Calls, now: datetime) -> datetime | None:
        """Return until when every entry that calls the replica accepts it, or None if one refuses it."""
        ends = [self.trusted_until(slot.cas, now) for _, slot in calls if slot.host == self.host]
        return min(filter(None, ends), default=None) if all(ends) else None


@dataclass(frozen=True)
class Round:
    began: datetime
    #: The `server` of each entry that was dialled.
    servers: frozenset[tuple[object, ...]]
    replicas: tuple[Replica, ...]
    #: Why some of the ready replicas are missing from `replicas`, if any are.
    gap: Fault | None

    @classmethod
    def of(
        cls,
        began: datetime,
        served: Mapping[Entry, Served],
        definition: Definition,
        targets: Mapping[ObjectKey, TargetObject],
        earlier: "Round | None",
    ) -> "Round":
        by_server, replicas = {entry.server: entry for entry in served}, []
        for entry in by_server.values():
            own = [targets[ObjectKey.of(one.secret)] for one in definition.targets_for(entry.host)]
            for endpoint, chain in served[entry].chains.items():
                replica = Replica(f"pod {endpoint.pod}" if endpoint.pod else str(endpoint), entry.host, chain)
                if any(one.leaf for one in own) and all(one.leaf != chain.leaf for one in own):
                    since = earlier._behind_since(replica, own) if earlier else None
                    replica = replace(replica, behind_since=since or began)
                replicas.append(replica)
        gap = next(filter(None, (found.gap for found in served.values())), None)
        return cls(began, frozenset(by_server), tuple(replicas), gap)

    def has_dialled(self, entries: Iterable[Entry]) -> bool:
        return all(entry.server in self.servers for entry in entries)

    def replica_that_needs(self, cas: Iterable[Certificate], now: datetime) -> Replica | None:
        """What a replica sends can keep a CA that is in a store or on record, but can never add one."""
        cas = tuple(cas)
        return next((replica for replica in self.replicas if replica.trusted_until(cas, now)), None)

    @cached_property
    def _by_name_and_host(self) -> dict[tuple[str, str], Replica]:
        return {(replica.name, replica.host): replica for replica in self.replicas}

    def _behind_since(self, later: Replica, targets: Iterable[TargetObject]) -> datetime | None:
        """A replica that was behind in this round still is, unless both it and its target have moved on."""
        before = self._by_name_and_host.get((later.name, later.host))
        if before is None:
            return None
        has_a_new_leaf = any(one.leaf_since and one.leaf_since > self.began for one in targets)
        return None if has_a_new_leaf and later.chain.leaf != before.chain.leaf else before.behind_since

    def next_poll(self, since: datetime) -> datetime:
        """Return when to look again for a change that has been awaited `since` then."""
        return self.began + max((self.began - since) / 5, SHORTEST_PAUSE)


@dataclass(frozen=True)
class StaleReplica:
    name: str
    host: str
    #: When the API server will stop trusting its leaf. None means that it has stopped.
    fails_at: datetime | None

    def __str__(self) -> str:
        when = f"will fail at {rfc3339(self.fails_at)}" if self.fails_at else "is refused already"
        return f"{self.name} still serves an earlier leaf for {self.host}, which {when}; {CURE}"


def stale_replicas(seen: Round, calls: Calls, follow_within: timedelta) -> list[StaleReplica]:
    """Return each replica that has been behind for too long, once. Those that fail soonest come first."""
    stale = []
    for replica in seen.replicas:
        if replica.behind_since and seen.began - replica.behind_since >= follow_within:
            stale.append(StaleReplica(replica.name, replica.host, replica.accepted_until(calls, seen.began)))
    stale.sort(key=lambda replica: replica.fails_at or seen.began)
    soonest: dict[str, StaleReplica] = {}
    for found in stale:
        soonest.setdefault(found.name, found)
    return list(soonest.values())

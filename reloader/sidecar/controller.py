"""The controller of one directory gathers the facts, decides, publishes and reports."""

import logging
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from reloader.errors import Fault, Reason, ReloaderError
from reloader.kube.clock import ServerClock
from reloader.kube.resources import Object, Query, same_version
from reloader.kube.view import View
from reloader.pki.checks import serving_fault
from reloader.pki.info import describe
from reloader.pki.pair import Pair
from reloader.runtime.loop import SyncLoop
from reloader.sidecar.decide import Decision, decide, next_date
from reloader.sidecar.facts import Auto, Candidate, Facts
from reloader.sidecar.gate import Gate
from reloader.sidecar.metrics import Metrics
from reloader.sidecar.near_misses import no_match
from reloader.sidecar.probe import Probe
from reloader.sidecar.report import PodEvents, Reporter, trust_status
from reloader.sidecar.settings import Settings
from reloader.sidecar.store import DirectoryStore, PairStore
from reloader.trust.bundle import covered_by
from reloader.trust.chain import Chain
from reloader.trust.health import Health, check_health

log = logging.getLogger(__name__)


class Source(NamedTuple):
    """Where a controller's facts come from."""

    secrets: View
    gate: Gate
    #: The clock of the API server that calls the webhook, if a leaf is to wait for it.
    clock: ServerClock | None
    probe: Probe | None
    #: Returns what all the sidecar's directories have published.
    published: Callable[[], Sequence[Chain]]


class Controller:
    def __init__(
        self,
        name: str,
        settings: Settings,
        source: Source,
        metrics: Metrics,
        events: PodEvents,
        on_sync: Callable[[bool], object],
        store: PairStore | None = None,
    ) -> None:
        """`on_sync` is called after each sync, with whether it wrote. `store` replaces the directory."""
        self.name = name
        self.directory = settings.directory(name)
        self.loop = SyncLoop(self.reconcile, settings.sync_period)
        self.store = store or DirectoryStore(self.directory)
        #: What we last put in the store, or found there. We protect it even if another tool spoils it.
        self.published: Candidate | None = None
        #: Whether a sync has run on the outcome of a list, good or bad.
        self.has_tried = False
        #: Whether a sync has run on the outcome of the first search for callers.
        self.knows_callers = False
        #: The Secrets that were probably meant, if none matches.
        self.near_misses: list[str] = []
        self._settings = settings
        self._source = source
        self._metrics = metrics
        self._report = Reporter(name, str(store or "the directory"), settings.settle, metrics, events)
        self._on_sync = on_sync
        self._decision = decide(Facts(None), datetime.now(UTC))
        #: These two are taken from each decision after its publish, so that they delay none.
        self._remembered, self._proven = self._decision.remembered, self._decision.proven
        self._health: Health | None = None
        #: When the probe was asked to confirm a loss of trust, on the monotonic clock.
        self._probe_asked_at: float | None = None
        self._publish_fault: Fault | None = None
        self._secrets: dict[str, tuple[Object, Candidate]] = {}
        #: The search for callers that each Secret's pair waits for. It is 0 once the pair has been published.
        self._searches: dict[Pair | Fault, int] = {}
        metrics.ready.labels(name).set_function(self.is_ready)

    @property
    def query(self) -> Query:
        return self._settings.query(self._source.secrets.query.namespace or "", [self.name])

    def is_ready(self) -> bool:
        return self._can_serve(self.store.pair)

    def is_trustworthy(self) -> bool:
        return self.is_ready() and not (self._health and self._health.is_useless)

    @property
    def is_called(self) -> bool:
        """Whether an entry calls a host of the published leaf."""
        return bool(self.published and covered_by(self.published.chain, self._decision.entries))

    @property
    def is_synced(self) -> bool:
        """Whether the directory reflects a successful list."""
        return self._decision.reason is not Reason.WAITING and not self._publish_fault

    @property
    def has_verified(self) -> bool:
        """Whether the published pair, if there is one, has been verified against the caBundles."""
        return self.published is None or self._health is not None

    def reasons_to_relist(self) -> Iterator[Hashable]:
        """Yield one value for each state in which a stale fact could fail admissions."""
        if self._decision.held:
            yield self._decision.newest, self._decision.reason
        if self._health and self._health.trusted is False:
            yield self.name, self._health.fault
        # While a start waits for its first pair, its watch is too new to have died.
        has_fresh_watch = self.published is None and self._settings.watch
        if not (self.is_ready() or has_fresh_watch):
            yield self.name, Reason.MISSING

    def follows(self, key: str) -> bool:
        """Return whether a change to this Secret concerns this directory."""
        if key in self._secrets:
            return True
        secret = self._source.secrets.items.get(key)
        return secret is not None and self._settings.name_of(secret) == self.name

    def explain(self) -> Fault:
        """Return the directory's state as a reason and a message, even if all is well."""
        decision, secrets = self._decision, self._source.secrets
        if self._publish_fault:
            return self._publish_fault
        if decision.newest:
            fault = decision.fault or Fault(decision.reason, "published")
            return fault.about(f"Secret {decision.newest.secret}")
        if decision.reason is Reason.NO_MATCH:
            return no_match(self.query, self.near_misses)
        if secrets.error:
            return secrets.error.fault
        return Fault(decision.reason, f"the API server has not yet listed the {self.query}")

    def status(self) -> dict[str, object]:
        state = self.explain()
        return {
            "directory": str(self.store),
            "ready": self.is_ready(),
            "reason": state.reason,
            "message": str(state),
            "held": self._decision.held,
            "trust": trust_status(self._health),
            "certificate": describe(self.store.pair.info) if self.store.pair else None,
        }

    async def load(self) -> None:
        """Read the store. A pair that we find there counts as published, unless ours can still be served."""
        await self.store.read()
        found, ours = self.store.pair, self.published.pair if self.published else None
        if found and found != ours and not self._can_serve(ours):
            self.published = Candidate(found)

    async def reconcile(self, now: datetime) -> datetime | None:
        gate = self._source.gate
        has_listed, has_searched = self._source.secrets.tried.is_set(), gate.has_searched()
        facts = self._gather(now)
        decision, has_written = decide(facts, now), False
        try:
            has_written = await self._apply(decision.chosen)
            self._publish_fault = None
        finally:
            # Nothing here waits, so /status, /trustz and the metrics all change at once.
            self._decision, self._remembered, self._proven = decision, decision.remembered, decision.proven
            self._ask_for_search(decision)
            awaits_search = decision.to_search and not (decision.chosen and gate.is_search_failing)
            self.has_tried = has_listed and not awaits_search
            self._report.decision(decision, self.explain(), self.store.pair)
            self._check_health(now)
            self.knows_callers = has_searched
            is_uncalled = bool(self.published) and has_searched and not self.is_called
            gate.decided(self.name, self.published.chain if self.published else None, is_uncalled=is_uncalled)
            self._on_sync(has_written)
        if self.published and not self.published.has_same_pair(facts.published) and len(facts.bundles) > 1:
            return now  # The published pair tells which entries are ours, so the facts have changed.
        health_changes = next_date(self._health.dates, now) if self._health else None
        return min(filter(None, (decision.look_again, health_changes)), default=None)

    def _gather(self, now: datetime) -> Facts:
        source, ours = self._source, self.published.chain if self.published else None
        server_now = source.clock.now() if source.clock else None
        secrets = self._candidates(now) if source.secrets.synced else None
        auto = self._follow_callers(secrets or []) if self._settings.trust.is_auto else None
        return Facts(
            secrets=secrets,
            published=self.published,
            remembered=self._remembered,
            hostnames=self._settings.hostnames,
            bundles=source.gate.bundles,
            unanswered=source.gate.unanswered,
            skew=max(now - (server_now or now), timedelta(0)),
            other_names=[chain for chain in source.published() if chain is not ours],
            auto=auto,
        )

    def _candidates(self, now: datetime) -> Sequence[Candidate]:
        """Read each version of a Secret once, so that it is also reported once."""
        settings, known, self._secrets = self._settings, self._secrets, {}
        for key, secret in self._source.secrets.items.items():
            if settings.name_of(secret) != self.name:
                continue
            version, candidate = known.get(key, (None, None))
            if candidate is None or not same_version(version, secret):
                candidate = Candidate.read(secret, settings.keys_to_read, now, candidate)
            self._secrets[key] = secret, candidate
        return [candidate for _, candidate in self._secrets.values()]

    def _follow_callers(self, secrets: Sequence[Candidate]) -> Auto:
        gate, searches = self._source.gate, self._searches
        pairs = [each for each in (self.published, *secrets) if each and isinstance(each.content, Pair)]
        gate.follow_callers(self.name, pairs)
        self._searches = {each.content: searches[each.content] for each in pairs if each.content in searches}
        searched = [content for content, search in self._searches.items() if gate.has_searched(search)]
        unsearched = [each for each in secrets if each.content not in searched]
        return Auto(self._settings.settle, unsearched, self._proven)

    def _ask_for_search(self, decision: Decision) -> None:
        if new := [each.content for each in decision.to_search if each.content not in self._searches]:
            self._searches |= dict.fromkeys(new, self._source.gate.ask_for_search())
            self.loop.wake()  # If the gate cannot search, nothing else would wake the loop.
        if self.published:
            self._searches[self.published.content] = 0

    async def _apply(self, chosen: Candidate | None) -> bool:
        """Put the chosen pair in the store, and return whether that took a write."""
        if chosen is None:
            await self.load()
            return False
        if chosen.pair == self.store.pair:
            await self.load()  # Another tool may have changed the files since.
            # Files that we found are not rewritten until a Secret has the same pair.
            is_in_good_form = self.store.is_intact or chosen.secret is None
            if chosen.pair == self.store.pair and is_in_good_form:
                self.published = chosen
                return False
        await self._publish(chosen)
        return True

    async def _publish(self, chosen: Candidate) -> None:
        try:
            await self.store.publish(chosen.pair)
        except ReloaderError as error:
            self._publish_fault = error.fault
            self._metrics.publish_errors.labels(self.name).inc()
            raise
        if any(candidate is chosen for _, candidate in self._secrets.values()):
            origin = f"from Secret {chosen.secret}"
        elif chosen.has_same_pair(self.published):
            origin = "again, since its files were changed,"
        else:
            origin = "from memory, since no Secret's pair is as good,"
        self.published = chosen
        self._metrics.publishes.labels(self.name).inc()
        fields = {"secret": chosen.secret, "fingerprint": chosen.pair.info.fingerprint}
        log.info("published %s %s to %s", chosen.pair.info, origin, self.store, extra=fields)

    def _check_health(self, now: datetime) -> None:
        if self.published is None:
            return
        published, probe = self.published.chain, self._source.probe
        served = probe.served_as(published) if probe else published
        health = check_health(served, published, self._decision.entries, now)
        # The server may have reloaded since the probe saw that other leaf, so bad news needs a new look.
        if probe and served is not published and health.is_worse_than(self._health):
            if self._probe_asked_at is None:
                self._probe_asked_at = time.monotonic()
                probe.wake()
            if not probe.has_looked_since(self._probe_asked_at):
                return
        self._health, self._probe_asked_at = health, None
        self._report.health(health, served, now)

    def _can_serve(self, pair: Pair | None) -> bool:
        return pair is not None and not serving_fault(pair, datetime.now(UTC), self._settings.hostnames)

"""Keep one directory right: gather, decide, apply, and say what happened."""

import logging
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from reloader.errors import Reason, ReloaderError
from reloader.kube.clock import ServerClock
from reloader.kube.resources import Object, same_version
from reloader.kube.view import View
from reloader.pki.info import describe
from reloader.pki.pair import Pair
from reloader.runtime.loop import SyncLoop
from reloader.sidecar.alarms import Alarms
from reloader.sidecar.candidates import Candidate, refusal_of
from reloader.sidecar.decide import Decision, decide, next_date, refusals
from reloader.sidecar.facts import Facts
from reloader.sidecar.gate import Gate
from reloader.sidecar.metrics import Metrics
from reloader.sidecar.probe import Probe
from reloader.sidecar.report import Report
from reloader.sidecar.settings import Settings
from reloader.sidecar.store import DirectoryStore, Store
from reloader.trust.health import Health, check_health

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    """Where a controller's facts come from."""

    secrets: View
    gate: Gate
    #: The clock of the API server that calls the webhook, if a leaf is to wait for it.
    clock: ServerClock | None
    probe: Probe | None


class Controller:
    def __init__(
        self,
        name: str,
        settings: Settings,
        source: Source,
        metrics: Metrics,
        alarms: Alarms,
        on_sync: Callable[[bool], object],
        store: Store | None = None,
    ) -> None:
        """`on_sync` is called after each sync, with whether it wrote. `store` replaces the directory."""
        self.name = name
        self.directory = settings.directory(name)
        self.loop = SyncLoop(self.reconcile, settings.sync_period)
        #: The pair in the directory.
        self.current: Pair | None = None
        #: What we last put there, or found. It is the pair to protect, even if another tool spoils the files.
        self.published: Candidate | None = None
        #: Whether a sync has run on the outcome of a list, good or bad.
        self.has_tried = False
        self._settings = settings
        self._store = store or DirectoryStore(self.directory)
        self._source = source
        self._metrics = metrics
        self._report = Report(name, metrics, alarms, str(store or "the directory"))
        self._on_sync = on_sync
        self._decision = Decision(reason=Reason.WAITING)
        self._health: Health | None = None
        self._disk_error: ReloaderError | None = None
        self._parsed: dict[str, tuple[Object, Candidate]] = {}

    def is_ready(self) -> bool:
        return self._is_valid(self.current)

    def is_trustworthy(self) -> bool:
        return self.is_ready() and not (self._health and self._health.is_useless)

    @property
    def is_synced(self) -> bool:
        """Whether the directory reflects a successful list."""
        return self._decision.reason is not Reason.WAITING and not self._disk_error

    @property
    def has_judged(self) -> bool:
        """Whether the pair in the directory, if there is one, has been put to the caBundles."""
        return self.published is None or self._health is not None

    @property
    def worry(self) -> Hashable:
        """What makes stale facts costly just now, or None. A new value is a new cause to look afresh."""
        held = (self._decision.newest, self._decision.reason) if self._decision.held else None
        distrust = self._health.fault if self._health and self._health.trusted is False else None
        # A start that waits for its first pair has a watch that was only just opened, unless it has none.
        lacks_a_pair = not self.is_ready() and (self.published is not None or not self._settings.watch)
        return (held, distrust, lacks_a_pair) if held or distrust or lacks_a_pair else None

    def follows(self, key: str) -> bool:
        """Whether a change to this Secret concerns this name."""
        secret = self._source.secrets.items.get(key)
        return key in self._parsed or (secret is not None and self._settings.name_of(secret) == self.name)

    def explain(self) -> tuple[Reason, str]:
        """The state of this name in a word and a sentence."""
        decision, secrets = self._decision, self._source.secrets
        if self._disk_error:
            return self._disk_error.reason, str(self._disk_error)
        if decision.newest:
            return decision.reason, f"Secret {decision.newest.secret}: {decision.fault or 'published'}"
        query = self._settings.query(secrets.query.namespace or "", [self.name])
        if decision.reason is Reason.NO_MATCH:
            return decision.reason, f"there are no {query}; check the labels, the name and the namespace"
        if secrets.error:
            return secrets.error.reason, str(secrets.error)
        return decision.reason, f"the API server has not yet listed the {query}"

    def status(self) -> dict[str, object]:
        reason, message = self.explain()
        trusted, fault = (self._health.trusted, self._health.fault) if self._health else (None, None)
        plain = "the caBundles trust the leaf in service" if trusted else "there is no caBundle to judge by"
        return {
            "directory": str(self._store),
            "ready": self.is_ready(),
            "reason": reason,
            "message": message,
            "held": self._decision.held,
            "trust": {"trusted": trusted, "message": str(fault or plain)},
            "certificate": describe(self.current.info) if self.current else None,
        }

    async def load(self) -> bool:
        """Read the pair on disk. Returns whether its files are as we write them."""
        self.current, intact = await self._store.read(self.current)
        ours = self.published.pair if self.published else None
        if self.current and self.current != ours and not self._is_valid(ours):
            self.published = Candidate(self.current)
        return intact

    async def reconcile(self, now: datetime) -> datetime | None:
        tried, written = self._source.secrets.tried.is_set(), False
        facts = self._gather(now)
        decision = decide(facts, now)
        try:
            written = await self._apply(decision)
            self._disk_error = None
        finally:
            self._decision, self.has_tried = decision, tried
            self._report.refusals(refusals(facts, now), self.current)
            self._report.decision(decision, self.explain()[1], self.current, now)
            self._check_health(now)
            self._on_sync(written)
        if self.published and not self.published.is_like(facts.on_disk) and len(facts.bundles) > 1:
            return now  # The pair on disk tells which entries are ours, so the facts have changed.
        dates = [decision.look_again, next_date(self._health.dates, now) if self._health else None]
        return min(filter(None, dates), default=None)

    def _gather(self, now: datetime) -> Facts:
        source = self._source
        server_now = source.clock.now() if source.clock else None
        return Facts(
            secrets=self._candidates() if source.secrets.synced else None,
            on_disk=self.published,
            vouched=self._decision.vouched,
            hostnames=self._settings.hostnames,
            bundles=source.gate.bundles,
            unanswered=source.gate.unanswered,
            skew=max(now - (server_now or now), timedelta(0)),
        )

    def _candidates(self) -> Sequence[Candidate]:
        """Each version of a Secret is parsed once."""
        known, self._parsed = self._parsed, {}
        for key, secret in self._source.secrets.items.items():
            if self._settings.name_of(secret) == self.name:
                unchanged = key in known and same_version(known[key][0], secret)
                self._parsed[key] = (
                    secret,
                    known[key][1] if unchanged else Candidate.read(secret, self._settings.keys_to_read),
                )
        return [candidate for _, candidate in self._parsed.values()]

    async def _apply(self, decision: Decision) -> bool:
        """A new pair goes out at once. Otherwise the directory is read, in case it needs repair."""
        chosen = decision.chosen
        if chosen is None or chosen.pair == self.current:
            # Files that we found and that no Secret has confirmed are left in the form that they have.
            intact = await self.load() or chosen is None or chosen.secret is None
            if chosen is None or (intact and chosen.pair == self.current):
                self.published = chosen or self.published
                return False
        await self._publish(chosen)
        return True

    async def _publish(self, chosen: Candidate) -> None:
        try:
            await self._store.publish(chosen.pair)
        except ReloaderError as error:
            self._disk_error = error
            self._metrics.publish_errors.labels(self.name).inc()
            raise
        if chosen.secret in self._parsed and self._parsed[chosen.secret][1] is chosen:
            origin = f"from Secret {chosen.secret}"
        elif chosen.is_like(self.published):
            origin = "again, since its files were changed,"
        else:
            origin = "from memory, since no Secret's pair is as good,"
        self.current, self.published = chosen.pair, chosen
        self._metrics.publishes.labels(self.name).inc()
        fields = {"secret": chosen.secret, "fingerprint": chosen.pair.info.fingerprint}
        log.info("published %s %s to %s", chosen.pair.info, origin, self._store, extra=fields)

    def _check_health(self, now: datetime) -> None:
        if self.published:
            published, probe = self.published.chain, self._source.probe
            served = (probe.served_instead_of(published) if probe else None) or published
            self._health = check_health(served, published, self._source.gate.bundles, now)
            self._report.health(self._health, served, now)

    def _is_valid(self, pair: Pair | None) -> bool:
        return pair is not None and not refusal_of(pair, datetime.now(UTC), self._settings.hostnames)

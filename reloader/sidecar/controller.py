"""Keep one directory right: gather, decide, apply, and say what happened."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from aiofiles.base import wrap as in_thread

from reloader.errors import CertificateError, Reason, ReloaderError
from reloader.kube.resources import Object, same_version
from reloader.kube.view import View
from reloader.pki.info import describe
from reloader.pki.pair import Pair, read_pair
from reloader.runtime.loop import SyncLoop
from reloader.sidecar.candidates import Candidate, servable
from reloader.sidecar.decision import BLIND_HOLD, Decision, Facts, decide, refusals
from reloader.sidecar.metrics import Metrics
from reloader.sidecar.settings import Settings
from reloader.sidecar.trust import Trust

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    """Where a publisher's facts come from."""

    secrets: View
    trust: Callable[[], Trust]


class Publisher:
    def __init__(
        self,
        name: str,
        settings: Settings,
        source: Source,
        metrics: Metrics,
        on_sync: Callable[[bool], object],
    ) -> None:
        """`on_sync` is called after each sync, with whether it wrote to the directory."""
        self.name = name
        self.directory = settings.directory(name)
        self.loop = SyncLoop(self._sync, settings.sync_period)
        #: The pair in the directory.
        self.current: Pair | None = None
        #: Whether a sync has run on the outcome of a list, good or bad.
        self.has_tried = False
        self._settings = settings
        self._source = source
        self._metrics = metrics
        self._on_sync = on_sync
        self._decision = Decision(reason=Reason.WAITING)
        self._disk_error: ReloaderError | None = None
        self._last_good: Pair | None = None
        self._blind_since: datetime | None = None
        self._refused: set[tuple[Candidate, Reason]] = set()
        self._parsed: dict[str, tuple[Object, Candidate]] = {}

    def is_ready(self) -> bool:
        return self._is_valid(self.current, datetime.now(UTC))

    @property
    def is_synced(self) -> bool:
        """Whether the directory reflects a successful list."""
        return self._decision.reason is not Reason.WAITING and not self._disk_error

    def explain(self) -> tuple[Reason, str]:
        """The state of this name in a word and a sentence."""
        decision, secrets = self._decision, self._source.secrets
        if self._disk_error:
            return self._disk_error.reason, str(self._disk_error)
        if decision.newest:
            return decision.reason, f"Secret {decision.newest.secret}: {decision.message or 'published'}"
        query = self._settings.query(secrets.query.namespace or "", self.name)
        if decision.reason is Reason.NO_MATCH:
            return decision.reason, f"there are no {query}; check the labels, the name and the namespace"
        if secrets.error:
            return secrets.error.reason, str(secrets.error)
        return decision.reason, f"the API server has not yet listed the {query}"

    def status(self) -> dict[str, object]:
        reason, message = self.explain()
        return {
            "directory": str(self.directory.path),
            "ready": self.is_ready(),
            "reason": reason,
            "message": message,
            "held": self._decision.held,
            "certificate": describe(self.current.info) if self.current else None,
        }

    async def load(self) -> bool:
        """Read the pair on disk. Returns whether its files are as we write them."""
        self.current, intact = await in_thread(self._read_directory)()
        now = datetime.now(UTC)
        if not self._is_valid(self._last_good, now):
            self._last_good = self.current if self._is_valid(self.current, now) else None
        return bool(intact)

    async def _sync(self, now: datetime) -> datetime | None:
        secrets, settings = self._source.secrets, self._settings
        tried, written = secrets.tried.is_set(), False
        # Even if another tool has spoiled the directory, what we last published is the pair to protect.
        facts = Facts(
            self._candidates(), self._last_good, settings.hostnames, self._source.trust(), self._blind_since
        )
        decision = decide(facts, now) if secrets.synced else self._decision
        try:
            if wanted := await self._pair_to_write(decision):
                await self._publish(wanted, decision.chosen)
                written = True
            self._disk_error = None
        finally:
            self._report_refusals(refusals(facts, now))
            self._report(decision, now)
            self.has_tried = tried
            self._on_sync(written)
        return decision.look_again

    async def _pair_to_write(self, decision: Decision) -> Pair | None:
        """A new pair goes out at once. Otherwise the directory is read, in case it needs repair."""
        chosen = decision.chosen.content if decision.chosen else None
        if isinstance(chosen, Pair):
            if chosen != self.current:
                return chosen
            intact = await self.load()
            return None if intact and chosen == self.current else chosen
        await self.load()
        return self._last_good if self._last_good != self.current else None

    def _read_directory(self) -> tuple[Pair | None, bool]:
        try:
            files = self.directory.read_files()
            pair = self.current if self.current and files == self.current.files else read_pair(files)
        except CertificateError:
            return None, False
        return pair, files == pair.files and self.directory.is_tidy(pair)

    def _candidates(self) -> Sequence[Candidate]:
        """Each version of a Secret is parsed once."""
        known, self._parsed = self._parsed, {}
        for key, secret in self._source.secrets.items.items():
            if self._settings.name_of(secret) == self.name:
                unchanged = key in known and same_version(known[key][0], secret)
                self._parsed[key] = (secret, known[key][1] if unchanged else Candidate.read(secret))
        return [candidate for _, candidate in self._parsed.values()]

    async def _publish(self, pair: Pair, chosen: Candidate | None) -> None:
        try:
            await in_thread(self.directory.publish)(pair)
        except ReloaderError as error:
            self._disk_error = error
            self._metrics.publish_errors.labels(self.name).inc()
            raise
        self.current = self._last_good = pair
        self._metrics.publishes.labels(self.name).inc()
        origin = f"from Secret {chosen.secret}" if chosen else "again, since its files were changed,"
        fields = {"secret": chosen.secret if chosen else None, "fingerprint": pair.info.fingerprint}
        log.info("published %s %s to %s", pair.info, origin, self.directory.path, extra=fields)

    def _report(self, decision: Decision, now: datetime) -> None:
        before, self._decision = self._decision, decision
        blind = decision.held and decision.reason is Reason.BUNDLE_UNREADABLE
        self._blind_since = min(self._blind_since or now, now) if blind else None

        self._metrics.held.labels(self.name).set(decision.held)
        self._metrics.rejected.labels(self.name).set(decision.rejected or decision.reason is Reason.NO_MATCH)
        if self.current:
            self._metrics.expiration.labels(self.name).set(self.current.info.not_after.timestamp())
            self._metrics.not_before.labels(self.name).set(self.current.info.not_before.timestamp())

        is_news = decision.reason != before.reason or decision.newest is not before.newest
        if is_news and not decision.rejected and decision.reason is not Reason.UP_TO_DATE:
            message = ("holding " if decision.held else "") + self.explain()[1]
            limit = f"; the hold ends in {BLIND_HOLD.seconds // 60} minutes at most" if blind else ""
            self._log(decision.reason, message + limit, decision.newest)

    def _report_refusals(self, refused: Mapping[Candidate, CertificateError]) -> None:
        """Each Secret is logged and counted once for each fault, not at every sync."""
        for candidate, error in refused.items():
            if (candidate, error.reason) not in self._refused:
                self._metrics.rejections.labels(error.reason).inc()
                self._log(error.reason, f"rejected Secret {candidate.secret}: {error}", candidate)
        self._refused = {(candidate, error.reason) for candidate, error in refused.items()}

    def _log(self, reason: Reason, message: str, about: Candidate | None) -> None:
        level = logging.INFO if reason is Reason.SETTLING else logging.WARNING
        fields = {"reason": reason, "secret": about.secret if about else None}
        kept = self.current.info if self.current else "no pair"
        log.log(level, "%s; the directory has %s", message, kept, extra=fields)

    def _is_valid(self, pair: Pair | None, now: datetime) -> bool:
        return pair is not None and isinstance(servable(pair, now, self._settings.hostnames), Pair)

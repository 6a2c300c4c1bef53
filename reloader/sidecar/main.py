"""The sidecar process: wire the parts together, wait for the first pair, and run."""

import asyncio
import logging
from collections.abc import Callable, Hashable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from prometheus_client import CollectorRegistry

from reloader import progress
from reloader.durations import brief_duration
from reloader.errors import ConfigError, Reason, ReloaderError
from reloader.kube.failures import ApiError
from reloader.kube.view import View
from reloader.runtime.endpoints import serve_endpoints
from reloader.runtime.loop import SyncLoop
from reloader.runtime.metrics import SyncMetrics, new_registry
from reloader.runtime.process import StoppedBeforeStart
from reloader.sidecar.clusters import Clusters, connect_all
from reloader.sidecar.controller import Controller, Source
from reloader.sidecar.decide import FIRST_PAIR_WAIT
from reloader.sidecar.gate import Gate
from reloader.sidecar.metrics import Metrics
from reloader.sidecar.near_misses import near_misses
from reloader.sidecar.notify import notifiers
from reloader.sidecar.probe import Probe
from reloader.sidecar.report import Muted, PodEvents
from reloader.sidecar.setting_names import setting
from reloader.sidecar.settings import Settings
from reloader.sidecar.store import PairStore
from reloader.tasks import Background, forever
from reloader.trust.chain import Chain

log = logging.getLogger(__name__)

#: How long `/trustz` waits for the first search for callers. A readinessProbe should wait a little longer.
FIRST_SEARCH_SECONDS = 4.0
_NEAR_MISS_SECONDS = 5.0
_FASTEST_RELIST, _SLOWEST_RELIST = timedelta(seconds=1), timedelta(seconds=20)


async def run(settings: Settings, *, once: bool = False) -> None:
    registry = new_registry()
    async with AsyncExitStack() as stack:
        sidecar = Sidecar(
            settings, await stack.enter_async_context(connect_all(settings)), registry, once=once
        )
        for controller in sidecar.controllers:
            stack.enter_context(controller.directory.locked())
            await controller.load()
        if once:
            with progress.shown(waiting := f"Waiting for a pair from {sidecar.following}") as show:
                show(waiting, until=datetime.now(UTC) + settings.startup_timeout)
                async with Background(sidecar.publish):
                    await sidecar.wait_for_pairs(need_list=True)
            await sidecar.notify_once()
            return
        endpoints = serve_endpoints(settings.metrics_address, registry, sidecar, trustz=sidecar.answer_trustz)
        await stack.enter_async_context(endpoints)
        has_started = False
        try:
            async with Background(sidecar.publish, sidecar.notify_and_probe):
                await sidecar.wait_for_pairs(need_list=False)
                has_started = True
                await forever()
        except asyncio.CancelledError:
            if not has_started and (error := sidecar.why_no_pair("before it was stopped", need_list=False)):
                raise StoppedBeforeStart(error) from None
            raise


class Sidecar:
    def __init__(
        self,
        settings: Settings,
        clusters: Clusters,
        registry: CollectorRegistry,
        *,
        once: bool = False,
        store: PairStore | None = None,
        muted: Muted = (),
    ) -> None:
        """With `once` there is no later pass, so a pair is published without waiting for its CA to settle.

        A `store` takes the place of the directory, for settings with one name. The caller reports the
        `muted` faults itself.
        """
        self._settings = settings = replace(settings, settle=timedelta(0)) if once else settings
        self._source = source = clusters.source
        self._progress = asyncio.Event()
        #: This is set once each published pair has been verified against the known caBundles.
        self.has_verified = asyncio.Event()
        self._knows_callers = asyncio.Event()
        self._awaits_first_search = not once
        queries, observer = settings.queries(source.namespace), SyncMetrics(registry)
        views = {
            query: View(
                source, query, self._wake, settings.sync_period, watch=settings.watch, observer=observer
            )
            for query in dict.fromkeys(queries.values())
        }
        self._secrets = list(views.values())
        self.following = ", and ".join(map(str, views))
        metrics = Metrics(registry, settings.names)
        self._events = PodEvents(clusters.home, muted)
        self.gate = Gate(clusters, settings, metrics, self._events, self._secrets, self._wake)
        self._hosts: list[tuple[str, ...]] = []
        self._relisting = SyncLoop(self._relist, settings.sync_period)
        self._relist_since: dict[Hashable, datetime] = {}
        self._relisted_at: datetime | None = None
        self._probe = None
        if address := settings.probe_address:
            period, is_guess = settings.sync_period, settings.is_probe_a_guess
            self._probe = Probe(address, period, self._published, self._wake, is_guess=is_guess)
            registry.register(self._probe)
        clock = clusters.callers.clock if clusters.callers and not once else None
        sources = {
            name: Source(views[query], self.gate, clock, self._probe, self._published)
            for name, query in queries.items()
        }
        self.controllers = [
            Controller(name, settings, sources[name], metrics, self._events, self._synced, store)
            for name in settings.names
        ]
        self._notifiers = notifiers(settings, self.controllers, metrics)

    def is_ready(self) -> bool:
        return all(controller.is_ready() for controller in self.controllers)

    def is_trustworthy(self) -> bool:
        """Return whether admissions can work. If some pairs are called, the others do not count."""
        called = [controller for controller in self.controllers if controller.is_called]
        return self._knows_callers.is_set() and all(
            each.is_trustworthy() for each in called or self.controllers
        )

    async def answer_trustz(self) -> bool:
        """Wait until the pairs are verified and their callers are found, which is later than `/readyz`."""
        await self.has_verified.wait()
        if self._published():
            await self._knows_callers.wait()
        return self.is_trustworthy()

    def status(self) -> dict[str, object]:
        error = next((view.error for view in self._secrets if view.error), None)
        return {
            "source": {"query": self.following, "error": str(error) if error else None},
            "names": {controller.name: controller.status() for controller in self.controllers},
            "gate": self.gate.status(),
            "served": self._probe.status() if self._probe else None,
            "notify": {notifier.way: str(notifier.fault or "ok") for notifier in self._notifiers},
        }

    async def publish(self) -> None:
        """Follow the Secrets and the caBundles, and keep every directory right."""
        log.info("following %s", self.following)
        async with Background(*(view.run for view in self._secrets), self.gate.run):
            with suppress(TimeoutError):
                async with asyncio.timeout(FIRST_PAIR_WAIT.total_seconds()):
                    await self.gate.first_answers()
            loops = [*(controller.loop for controller in self.controllers), self._relisting]
            async with Background(*(loop.run for loop in loops), self._events.recorder.run):
                await self._secrets[0].tried.wait()
                self._check_selector()
                await forever()

    async def notify_and_probe(self) -> None:
        probing = [self._probe.loop.run] if self._probe else []
        async with Background(*probing, *(notifier.loop.run for notifier in self._notifiers)):
            await forever()

    async def notify_once(self) -> None:
        """Notify the server, and only log a failure, since a server starts after its init container."""
        await asyncio.gather(*(notifier.deliver(datetime.now(UTC)) for notifier in self._notifiers))

    async def wait_for_pairs(self, *, need_list: bool, spent: float = 0) -> None:
        """Return once every directory has a usable pair, or raise at the startup timeout.

        `spent` is the seconds of that timeout which the caller has used.
        """
        timeout = self._settings.startup_timeout
        with suppress(TimeoutError):
            async with (
                asyncio.timeout(timeout.total_seconds() - spent if timeout else None),
                Background() as jobs,
            ):
                await self._until(lambda: not self._lacking(need_list) or self._has_tried())
                if timeout:
                    jobs.run_once(self._find_near_misses)
                    await self._until(lambda: not self._lacking(need_list))
                else:
                    await self._find_near_misses()
        self._check_selector()
        when = f"within {brief_duration(timeout)}" if timeout else "at the first try"
        if error := self.why_no_pair(when, need_list=need_list):
            raise error

    def why_no_pair(self, when: str, *, need_list: bool) -> ReloaderError | None:
        if not (faults := [controller.explain() for controller in self._lacking(need_list)]):
            return None
        causes = "; ".join(dict.fromkeys(map(str, faults)))
        return ReloaderError(faults[0].reason, f"no usable pair from {self.following} {when}: {causes}")

    def _lacking(self, need_list: bool) -> list[Controller]:
        return [
            each for each in self.controllers if not each.is_ready() or (need_list and not each.is_synced)
        ]

    def _has_tried(self) -> bool:
        return all(controller.has_tried for controller in self.controllers)

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._progress.wait()
            self._progress.clear()

    async def _find_near_misses(self) -> None:
        if ("SecretMissing", Reason.NO_MATCH) in self._events.muted:
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(_NEAR_MISS_SECONDS):
                for controller in self._lacking(need_list=False):
                    if controller.explain().reason is Reason.NO_MATCH:
                        controller.near_misses = await near_misses(self._source, controller.query)
                        controller.loop.wake()

    def _wake(self, secret: str | None = None) -> None:
        for controller in self.controllers:
            if secret is None or controller.follows(secret):
                controller.loop.wake()

    def _synced(self, written: bool) -> None:
        self._progress.set()
        self._relisting.wake()
        if all(controller.has_verified for controller in self.controllers):
            self.has_verified.set()
            if all(controller.knows_callers for controller in self.controllers):
                self._knows_callers.set()
        if self._awaits_first_search and self._published():
            # The search starts only now, so that it takes no time from the first pair.
            self._awaits_first_search = False
            self.gate.start_search()
            asyncio.get_running_loop().call_later(FIRST_SEARCH_SECONDS, self._knows_callers.set)
        if written:
            # Which entries are one pair's concern depends on the hosts of the others.
            hosts = [chain.info.names for chain in self._published()]
            if hosts != self._hosts and len(self.controllers) > 1:
                self._hosts = hosts
                self._wake()
            for notifier in self._notifiers:
                notifier.loop.wake()
            if self._probe:
                self._probe.wake()

    def _published(self) -> list[Chain]:
        return [controller.published.chain for controller in self.controllers if controller.published]

    async def _relist(self, now: datetime) -> datetime | None:
        """While a stale fact could fail admissions, list again and again, since a watch may have died.

        The pause is a tenth of the age of the latest reason to do so.
        """
        reasons: list[Hashable] = [*self.gate.reasons_to_relist()]
        reasons += (reason for each in self.controllers for reason in each.reasons_to_relist())
        self._relist_since = {reason: self._relist_since.get(reason, now) for reason in reasons}
        if not reasons:
            return None
        age = now - max(self._relist_since.values())
        pause = min(max(age / 10, _FASTEST_RELIST), _SLOWEST_RELIST)
        if self._relisted_at is None or not self._relisted_at <= now < self._relisted_at + pause:
            self._relisted_at = now
            if self._probe:
                self._probe.recheck()
            await asyncio.gather(self.gate.refresh(), *(view.refresh() for view in self._secrets))
        return self._relisted_at + pause

    def _check_selector(self) -> None:
        """Raise ConfigError if the API server, which alone checks its syntax, refuses the selector."""
        error = self._secrets[0].error
        if self._settings.label_selector and isinstance(error, ApiError) and error.status == 400:
            raise ConfigError.of(error.fault.about(f"{setting('label_selector')} is not a valid selector"))

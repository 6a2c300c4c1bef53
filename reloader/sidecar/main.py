"""The sidecar process: wire the parts together, wait for the first pair, and run."""

import asyncio
import logging
from collections.abc import AsyncIterator, Hashable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from prometheus_client import CollectorRegistry

from reloader.durations import format_duration
from reloader.errors import ConfigError, ReloaderError
from reloader.kube.client import Client, connect
from reloader.kube.failures import ApiError
from reloader.kube.kubeconfig import default_loader, kubeconfig_loader
from reloader.kube.resources import Object
from reloader.kube.view import View
from reloader.runtime.endpoints import serve_endpoints
from reloader.runtime.metrics import SyncMetrics, new_registry
from reloader.sidecar.alarms import Alarms
from reloader.sidecar.controller import Controller, Source
from reloader.sidecar.gate import Gate
from reloader.sidecar.metrics import Metrics
from reloader.sidecar.notify import notifiers
from reloader.sidecar.probe import Probe
from reloader.sidecar.recheck import Recheck
from reloader.sidecar.settings import Settings
from reloader.sidecar.store import Store
from reloader.tasks import Background, forever
from reloader.trust.chain import Chain

log = logging.getLogger(__name__)

#: How long the first publish waits for the caBundles, which tell it the best of several Secrets.
FIRST_BUNDLE_SECONDS = 2.0


async def run(settings: Settings, *, once: bool = False) -> None:
    registry = new_registry()
    async with AsyncExitStack() as stack:
        source, home = await stack.enter_async_context(clusters(settings))
        sidecar = Sidecar(settings, source, home, registry, once=once)
        for controller in sidecar.controllers:
            stack.enter_context(controller.directory.locked())
            await controller.load()
        if not once:
            endpoints = serve_endpoints(
                settings.metrics_address, registry, sidecar, trustz=sidecar.is_trustworthy
            )
            await stack.enter_async_context(endpoints)
        async with Background(sidecar.publish, *([] if once else [sidecar.notify_and_probe])):
            await sidecar.wait_for_pairs(need_list=once)
            if not once:
                await forever()
        await sidecar.notify_once()


@asynccontextmanager
async def clusters(settings: Settings) -> AsyncIterator[tuple[Client, Client]]:
    """The cluster with the Secrets, and our own, which has the caBundles. Mostly they are one."""
    path, ours = settings.source_kubeconfig, default_loader(settings.kubeconfig, settings.context)
    async with connect(kubeconfig_loader(path, "RELOADER_SOURCE_KUBECONFIG") if path else ours) as source:
        if path and settings.trust:
            async with connect(ours) as home:
                yield source, home
        else:
            yield source, source


class Sidecar:
    def __init__(
        self,
        settings: Settings,
        source: Client,
        home: Client,
        registry: CollectorRegistry,
        *,
        once: bool = False,
        store: Store | None = None,
    ) -> None:
        """Run `once`, it cannot come back for a pair that only needs time, so it takes that at once.

        A `store` takes the place of the directory, for settings with one name.
        """
        self._settings = settings = replace(settings, settle=timedelta(0)) if once else settings
        self._progress = asyncio.Event()
        self._has_verified = asyncio.Event()
        self._may_warn_of_gardener = not settings.trust
        queries, observer = settings.queries(source.namespace), SyncMetrics(registry)
        views = {
            query: View(
                source, query, self._wake, settings.sync_period, watch=settings.watch, observer=observer
            )
            for query in dict.fromkeys(queries.values())
        }
        self._secrets = list(views.values())
        self._following = ", and ".join(map(str, views))
        metrics = Metrics(registry, settings.names)
        self._alarms = Alarms(home)
        self.gate = Gate(home, settings, metrics, self._alarms, self._secrets, self._published, self._wake)
        self._views = [*self._secrets, *self.gate.views.values()]
        self._recheck = Recheck(self._look_afresh, self._worries, settings.sync_period)
        self._probe = None
        if settings.probe_address:
            self._probe = Probe(settings.probe_address, settings.sync_period, self._published, self._wake)
            registry.register(self._probe)
        # The cluster that only holds the Secrets is not the one that calls the webhook.
        calls_us = settings.trust or not settings.source_kubeconfig
        clock = home.clock if calls_us and not once else None
        sources = {
            name: Source(views[query], self.gate, clock, self._probe) for name, query in queries.items()
        }
        self.controllers = [
            Controller(name, settings, sources[name], metrics, self._alarms, self._synced, store)
            for name in settings.names
        ]
        self._notifiers = notifiers(settings, self.controllers, metrics)

    def is_ready(self) -> bool:
        return all(controller.is_ready() for controller in self.controllers)

    async def is_trustworthy(self) -> bool:
        """A pair that was found in the directory is ready before it has been put to the caBundles."""
        await self._has_verified.wait()
        return all(controller.is_trustworthy() for controller in self.controllers)

    def status(self) -> dict[str, object]:
        error = next((view.error for view in self._secrets if view.error), None)
        return {
            "source": {"query": self._following, "error": str(error) if error else None},
            "names": {controller.name: controller.status() for controller in self.controllers},
            "gate": self.gate.status(),
            "served": self._probe.status() if self._probe else None,
            "notify": {notifier.way: str(notifier.fault or "ok") for notifier in self._notifiers},
        }

    async def publish(self) -> None:
        """Follow the Secrets and the caBundles, and keep every directory right."""
        log.info("following %s", self._following)
        async with Background(*(view.run for view in self._views)):
            with suppress(TimeoutError):
                async with asyncio.timeout(FIRST_BUNDLE_SECONDS):
                    await self.gate.first_answers()
            loops = [
                *(controller.loop for controller in self.controllers),
                self.gate.loop,
                self._recheck.loop,
            ]
            async with Background(*(loop.run for loop in loops), self._alarms.recorder.run):
                await self._secrets[0].tried.wait()
                self._check_selector()
                await forever()

    async def notify_and_probe(self) -> None:
        """Notify the server and probe it."""
        probing = [self._probe.loop.run] if self._probe else []
        async with Background(*probing, *(notifier.loop.run for notifier in self._notifiers)):
            await forever()

    async def notify_once(self) -> None:
        """A failure is only logged: after an init container, the server has yet to start."""
        await asyncio.gather(*(notifier.deliver(datetime.now(UTC)) for notifier in self._notifiers))

    async def wait_for_pairs(self, *, need_list: bool, spent: float = 0) -> None:
        """Return once every directory has a usable pair, or raise at the startup timeout.

        `spent` is the seconds of that timeout which the caller has used.
        """

        def is_done(controller: Controller) -> bool:
            return controller.is_ready() and (controller.is_synced or not need_list)

        def is_waiting() -> bool:
            has_had_its_one_try = not timeout and all(controller.has_tried for controller in self.controllers)
            return not (all(map(is_done, self.controllers)) or has_had_its_one_try)

        timeout = self._settings.startup_timeout
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout.total_seconds() - spent if timeout else None):
                while is_waiting():
                    await self._progress.wait()
                    self._progress.clear()
        self._check_selector()
        if lacking := [controller.explain() for controller in self.controllers if not is_done(controller)]:
            waited = f"within {format_duration(timeout)}" if timeout else "at the first try"
            causes = "; ".join(dict.fromkeys(message for _, message in lacking))
            reason, _ = lacking[0]
            raise ReloaderError(reason, f"no usable pair from {self._following} {waited}: {causes}")

    def _wake(self, secret: str | None = None) -> None:
        for controller in self.controllers:
            if secret is None or controller.follows(secret):
                controller.loop.wake()

    def _synced(self, written: bool) -> None:
        self._progress.set()
        self._recheck.loop.wake()
        if not self._has_verified.is_set() and all(
            controller.has_verified for controller in self.controllers
        ):
            self._has_verified.set()
        if written:
            self.gate.loop.wake()
            for notifier in self._notifiers:
                notifier.loop.wake()
            if self._probe:
                self._probe.wake()
        secrets = (secret for view in self._secrets for secret in view.items.values())
        if self._may_warn_of_gardener and any(map(_is_gardeners, secrets)):
            self._may_warn_of_gardener = False
            log.warning(
                "Gardener writes a new leaf before it updates the caBundle, so admissions can fail at "
                "each CA rotation; set %s to the webhook's configuration",
                self._settings.wording.trust,
            )

    def _published(self) -> list[Chain]:
        return [controller.published.chain for controller in self.controllers if controller.published]

    def _worries(self) -> set[Hashable]:
        worries: set[Hashable] = set(self.gate.worries())
        return worries.union(*(controller.worries() for controller in self.controllers))

    async def _look_afresh(self) -> None:
        if self._probe:
            self._probe.recheck()
        await asyncio.gather(*(view.refresh() for view in self._views))

    def _check_selector(self) -> None:
        """We leave it to the API server to check a selector's syntax."""
        error = self._secrets[0].error
        if self._settings.label_selector and isinstance(error, ApiError) and error.status == 400:
            setting = self._settings.wording.label_selector
            raise ConfigError.of(error.fault.about(f"{setting} is not a valid selector"))


def _is_gardeners(secret: Object) -> bool:
    """Of the secrets managers that use the three labels, only Gardener's adds this one."""
    return "checksum-of-config" in (secret["metadata"].get("labels") or {})

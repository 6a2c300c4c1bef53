"""The sidecar process: wire the parts together, wait for the first pair, and run."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from prometheus_client import CollectorRegistry

from reloader.durations import format_duration
from reloader.errors import ConfigError, ReloaderError
from reloader.kube.client import Client, connect
from reloader.kube.failures import ApiError
from reloader.kube.kubeconfig import kubeconfig_loader
from reloader.kube.view import View
from reloader.runtime.endpoints import serve_endpoints
from reloader.runtime.metrics import SyncMetrics, new_registry
from reloader.sidecar.gate import Gate
from reloader.sidecar.metrics import Metrics
from reloader.sidecar.publisher import Publisher, Source
from reloader.sidecar.settings import Settings
from reloader.tasks import background, forever

log = logging.getLogger(__name__)

#: How long the first publish waits for the caBundles, which tell it the best of several Secrets.
FIRST_BUNDLE_SECONDS = 2.0


async def run(settings: Settings, *, once: bool = False) -> None:
    registry = new_registry()
    async with AsyncExitStack() as stack:
        source, home = await stack.enter_async_context(clusters(settings))
        sidecar = Sidecar(settings, source, home, registry)
        for publisher in sidecar.publishers:
            stack.enter_context(publisher.directory.locked())
            await publisher.load()
        if not once:
            await stack.enter_async_context(serve_endpoints(settings.metrics_address, registry, sidecar))
        async with background(sidecar.run):
            await sidecar.wait_for_pairs(need_list=once)
            if not once:
                await forever()


@asynccontextmanager
async def clusters(settings: Settings) -> AsyncIterator[tuple[Client, Client]]:
    """The cluster with the Secrets, and our own, which has the caBundles. Mostly they are one."""
    path = settings.source_kubeconfig
    async with connect(kubeconfig_loader(path, "RELOADER_SOURCE_KUBECONFIG") if path else None) as source:
        if path and settings.trust:
            async with connect() as home:
                yield source, home
        else:
            yield source, source


class Sidecar:
    def __init__(self, settings: Settings, source: Client, home: Client, registry: CollectorRegistry) -> None:
        self._settings = settings
        self._progress = asyncio.Event()
        self._secrets = View(
            source,
            settings.query(source.namespace),
            self._wake,
            settings.sync_period,
            watch=settings.watch,
            observer=SyncMetrics(registry),
        )
        self._gate = Gate(home, settings, self._wake)
        metrics = Metrics(registry, settings.names)
        facts = Source(self._secrets, self._gate.trust)
        self.publishers = [
            Publisher(name, settings, facts, metrics, lambda _: self._progress.set())
            for name in settings.names
        ]

    def is_ready(self) -> bool:
        return all(publisher.is_ready() for publisher in self.publishers)

    def status(self) -> dict[str, object]:
        error = self._secrets.error
        return {
            "source": {"query": str(self._secrets.query), "error": str(error) if error else None},
            "names": {publisher.name: publisher.status() for publisher in self.publishers},
        }

    async def run(self) -> None:
        log.info("following %s", self._secrets.query)
        bundles = self._gate.views.values()
        async with background(self._secrets.run, *(view.run for view in bundles)):
            with suppress(TimeoutError):
                async with asyncio.timeout(FIRST_BUNDLE_SECONDS):
                    for view in bundles:
                        await view.tried.wait()
            async with background(*(publisher.loop.run for publisher in self.publishers)):
                await self._secrets.tried.wait()
                self._check_selector()
                await forever()

    async def wait_for_pairs(self, *, need_list: bool) -> None:
        """Return once every directory has a usable pair, or raise at the startup timeout."""

        def lacking() -> list[Publisher]:
            return [p for p in self.publishers if not p.is_ready() or (need_list and not p.is_synced)]

        timeout = self._settings.startup_timeout
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout.total_seconds() or None):
                while lacking() and (timeout or not all(p.has_tried for p in self.publishers)):
                    await self._progress.wait()
                    self._progress.clear()
        self._check_selector()
        if faults := [publisher.explain() for publisher in lacking()]:
            waited = f"within {format_duration(timeout)}" if timeout else "at the first try"
            causes = "; ".join(dict.fromkeys(message for _, message in faults))
            raise ReloaderError(faults[0][0], f"no usable pair from {self._secrets.query} {waited}: {causes}")

    def _wake(self, _key: str | None = None) -> None:
        for publisher in self.publishers:
            publisher.loop.wake()

    def _check_selector(self) -> None:
        """The API server is the judge of a selector's syntax."""
        error = self._secrets.error
        if self._settings.label_selector and isinstance(error, ApiError) and error.status == 400:
            raise ConfigError(f"RELOADER_LABEL_SELECTOR is not a valid selector: {error}")

"""The issuer process: follow the config file, and run the keepers of each definition."""

import asyncio
import logging
from collections import defaultdict
from contextlib import suppress

from prometheus_client import CollectorRegistry

from reloader.errors import ConfigError, ReloaderError
from reloader.issuer.config.definitions import Definition, Name, Settings
from reloader.issuer.config.parse import parse_config, read_file
from reloader.issuer.metrics import Metrics
from reloader.issuer.reconcile.controller import Context
from reloader.issuer.reconcile.keepers import SignerKeeper
from reloader.issuer.reconcile.outbox import Outbox
from reloader.kube.client import Client, connect
from reloader.kube.events import Recorder
from reloader.runtime.endpoints import serve_endpoints
from reloader.runtime.metrics import SyncMetrics, new_registry
from reloader.tasks import background

log = logging.getLogger(__name__)

CONFIG_POLL_SECONDS = 1.0


async def run(settings: Settings, *, once: bool = False) -> None:
    registry = new_registry()
    async with connect() as client:
        config = ConfigFile(settings, client)
        definitions = await config.load()
        issuer = Issuer(settings, client, registry)
        if once:
            await issuer.run_once(definitions)
        else:
            async with serve_endpoints(settings.metrics_address, registry, issuer):
                await issuer.run(definitions, config)


class ConfigFile:
    def __init__(self, settings: Settings, client: Client) -> None:
        self._path, self._settle = settings.config, settings.settle
        self._namespace = settings.namespace or client.namespace
        self._text: bytes | None = None

    async def load(self) -> tuple[Definition, ...]:
        """Raises ConfigError."""
        self._text = None
        self._text = await asyncio.to_thread(read_file, self._path)
        try:
            return await asyncio.to_thread(parse_config, self._text, self._namespace, self._settle)
        except ConfigError as error:
            raise ConfigError(f"{self._path}: {error.cause}", error.remedy) from None

    async def edited(self) -> None:
        """Wait for new contents that two reads agree on, so that half a write is not taken for an edit."""
        before = text = self._text
        while text == self._text or text != before:
            await asyncio.sleep(CONFIG_POLL_SECONDS if text == self._text else CONFIG_POLL_SECONDS / 5)
            before, text = text, None
            with suppress(ConfigError):
                text = await asyncio.to_thread(read_file, self._path)


class Issuer:
    def __init__(self, settings: Settings, client: Client, registry: CollectorRegistry) -> None:
        outbox = Outbox(Recorder(client, "reloader-issuer"))
        self._context = Context(client, settings, Metrics(registry), SyncMetrics(registry), outbox)
        self._keepers: dict[Name, SignerKeeper] = {}
        self._tasks: dict[Name, asyncio.Task[None]] = {}
        self._distrusted: dict[Name, set[str]] = defaultdict(set)
        self._config_fault: ConfigError | None = None

    def is_ready(self) -> bool:
        """A failing definition is for the alerts. It must not stall the rollout that would mend it."""
        return all(keeper.tracked.view.tried.is_set() for keeper in self._keepers.values())

    def status(self) -> dict[str, object]:
        return {
            "config": {"error": str(self._config_fault) if self._config_fault else None},
            "certificates": {
                str(name): {
                    "failing": bool(keeper.faults),
                    "objects": {str(each.tracked): each.status() for each in keeper.members},
                }
                for name, keeper in self._keepers.items()
            },
        }

    async def run(self, definitions: tuple[Definition, ...], config: ConfigFile) -> None:
        async with background(self._context.outbox.run), asyncio.TaskGroup() as group:
            await self._follow(definitions, group)
            while True:
                await config.edited()
                try:
                    definitions = await config.load()
                except ConfigError as error:
                    log.error("%s; keeping the running config", error, extra={"reason": error.reason})
                    self._config_fault = error
                else:
                    self._config_fault = None
                    await self._follow(definitions, group)
                self._context.metrics.config_rejected.set(self._config_fault is not None)

    async def run_once(self, definitions: tuple[Definition, ...]) -> None:
        """Take each definition as far as it goes, through the settle time if need be."""
        keepers = [self._keeper(definition, watches=0) for definition in definitions]
        async with background(self._context.outbox.run):
            async with background(*(keeper.run_all for keeper in keepers)):
                for keeper in keepers:
                    await keeper.finish_all()
            await self._context.outbox.flush()
        if failed := [keeper for keeper in keepers if keeper.faults]:
            first = next(iter(failed[0].faults.values()))
            raise ReloaderError(
                first.reason,
                f"{len(failed)} of {len(keepers)} definitions are not complete: {first.cause}",
                first.remedy,
            )
        log.info("every certificate is up to date")

    async def _follow(self, definitions: tuple[Definition, ...], group: asyncio.TaskGroup) -> None:
        """Definitions that have not changed run on undisturbed."""
        wanted = {definition.signer: definition for definition in definitions}
        for name, keeper in list(self._keepers.items()):
            if keeper.definition != wanted.get(name):
                task = self._tasks.pop(name)
                task.cancel()
                await asyncio.wait([task])
                self._context.metrics.remove(self._keepers.pop(name).definition, wanted.get(name))
        watches = self._context.settings.watched_targets
        for name, definition in wanted.items():
            if name not in self._keepers:
                self._keepers[name] = self._keeper(definition, watches)
                self._tasks[name] = group.create_task(self._keepers[name].run_all())
            watches -= len(definition.targets)
        log.info("following %s, with %d definitions", self._context.settings.config, len(wanted))
        if watches < 0:
            log.info("%d targets are past RELOADER_WATCHED_TARGETS, and are read each sync period", -watches)

    def _keeper(self, definition: Definition, watches: int) -> SignerKeeper:
        self._context.metrics.add(definition)
        return SignerKeeper(self._context, definition, watches, self._distrusted[definition.signer])

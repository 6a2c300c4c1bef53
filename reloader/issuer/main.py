"""The issuer process: follow the config file, and run the controllers of each definition."""

import asyncio
import logging
from collections import defaultdict
from functools import partial

from prometheus_client import CollectorRegistry

from reloader.errors import ConfigError, ReloaderError
from reloader.issuer.config.definitions import Definition, Name
from reloader.issuer.config.file import ConfigFile
from reloader.issuer.metrics import Metrics
from reloader.issuer.reconcile.controller import Context
from reloader.issuer.reconcile.signer import SignerController
from reloader.issuer.settings import Settings
from reloader.kube.client import Client, connect
from reloader.kube.events import Recorder
from reloader.kube.kubeconfig import default_loader
from reloader.runtime.endpoints import serve_endpoints
from reloader.runtime.metrics import SyncMetrics, new_registry
from reloader.tasks import Background, forever

log = logging.getLogger(__name__)


async def run(settings: Settings, *, once: bool = False) -> None:
    registry = new_registry()
    async with connect(default_loader(settings.kubeconfig, settings.context)) as client:
        config = ConfigFile(settings, client.namespace)
        definitions = await config.load()
        issuer = Issuer(settings, client, registry)
        if once:
            await issuer.run_once(definitions)
        else:
            async with serve_endpoints(settings.metrics_address, registry, issuer):
                await issuer.run(definitions, config)


class Issuer:
    def __init__(self, settings: Settings, client: Client, registry: CollectorRegistry) -> None:
        events = Recorder(client, "reloader-issuer")
        self._context = Context(client, settings, Metrics(registry), SyncMetrics(registry), events)
        self._controllers: dict[Name, SignerController] = {}
        self._tasks: dict[Name, asyncio.Task[None]] = {}
        self._distrusted: dict[Name, set[str]] = defaultdict(set)
        self._config_fault: ConfigError | None = None

    def is_ready(self) -> bool:
        """A failing definition is for the alerts. It must not stall the rollout that would mend it."""
        return all(controller.object.view.tried.is_set() for controller in self._controllers.values())

    def faults(self) -> list[ReloaderError]:
        return [fault for controller in self._controllers.values() for fault in controller.faults.values()]

    def status(self) -> dict[str, object]:
        return {
            "config": {"error": str(self._config_fault) if self._config_fault else None},
            "certificates": {
                str(name): {
                    "failing": bool(controller.faults),
                    "objects": {str(each.object): each.status() for each in controller.members},
                }
                for name, controller in self._controllers.items()
            },
        }

    async def run(self, definitions: tuple[Definition, ...], config: ConfigFile | None = None) -> None:
        """Without a `config` to follow, the definitions never change."""
        async with Background(self._context.events.run) as jobs:
            await self._follow(definitions, jobs)
            if config is None:
                return await forever()
            following = partial(log.info, "following %s; definitions: %d", self._context.settings.config)
            following(len(definitions))
            while True:
                await config.edited()
                try:
                    definitions = await config.load()
                except ConfigError as error:
                    log.error("%s; keeping the running config", error, extra={"reason": error.reason})
                    self._config_fault = error
                else:
                    self._config_fault = None
                    await self._follow(definitions, jobs)
                    following(len(definitions))
                self._context.metrics.config_rejected.set(self._config_fault is not None)

    async def run_once(self, definitions: tuple[Definition, ...]) -> None:
        """Take each definition as far as it goes, through the settle time if need be."""
        controllers = [self._controller(definition, watches=0) for definition in definitions]
        async with Background(self._context.events.run):
            async with Background(*(controller.run_all for controller in controllers)):
                for controller in controllers:
                    await controller.finish_all()
            await self._context.events.flush()
        if failed := [controller for controller in controllers if controller.faults]:
            first = next(iter(failed[0].faults.values()))
            raise ReloaderError(
                first.reason,
                f"{len(failed)} of {len(controllers)} definitions are not complete: {first.cause}",
                first.remedy,
            )
        if warned := [
            each for controller in controllers for each in controller.members if each.decision.warns
        ]:
            log.warning(
                "done, with warnings: %s",
                "; ".join(f"{each.object}: {each.decision.message}" for each in warned),
            )
        else:
            log.info("every certificate is up to date")

    async def _follow(self, definitions: tuple[Definition, ...], jobs: Background) -> None:
        """A controller is restarted only if its definition, or its share of the watches, has changed."""
        wanted = {definition.signer: definition for definition in definitions}
        limit = self._context.settings.watched_targets
        watches = _share_watches(definitions, limit)
        for name, controller in list(self._controllers.items()):
            if controller.definition != wanted.get(name) or controller.watches != watches[name]:
                await asyncio.wait([jobs.stop(self._tasks.pop(name))])
                self._context.metrics.remove(self._controllers.pop(name).definition, wanted.get(name))
        for name, definition in wanted.items():
            if name not in self._controllers:
                self._controllers[name] = self._controller(definition, watches[name])
                self._tasks[name] = jobs.start(self._controllers[name].run_all)
        if (extra := sum(len(each.targets) for each in definitions) - limit) > 0:
            log.info("%d targets are past RELOADER_WATCHED_TARGETS, and are read each sync period", extra)

    def _controller(self, definition: Definition, watches: int) -> SignerController:
        self._context.metrics.add(definition)
        return SignerController(self._context, definition, watches, self._distrusted[definition.signer])


def _share_watches(definitions: tuple[Definition, ...], limit: int) -> dict[Name, int]:
    """How many targets of each signer are watched: the first `limit` in the file."""
    shares = {}
    for definition in definitions:
        shares[definition.signer] = min(limit, len(definition.targets))
        limit -= shares[definition.signer]
    return shares

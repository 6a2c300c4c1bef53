"""Follow the config file, and run a controller for each definition."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial

from prometheus_client import CollectorRegistry

from reloader import progress
from reloader.errors import ConfigError, Fault, ReloaderError
from reloader.issuer.config.definitions import Definition, Name, ObjectKey
from reloader.issuer.config.file import ConfigFile
from reloader.issuer.controller import SOCKETS_BESIDE_WATCHES, Context, Controller
from reloader.issuer.memory import Memory, Screen
from reloader.issuer.rules.snapshot import Origin
from reloader.issuer.settings import Settings
from reloader.kube.client import Client, connect
from reloader.kube.kubeconfig import default_loader
from reloader.runtime.endpoints import MAX_CONNECTIONS, serve_endpoints
from reloader.runtime.metrics import new_registry
from reloader.runtime.process import allow_open_files
from reloader.tasks import Background, forever

log = logging.getLogger(__name__)

PROGRESS_SECONDS = 0.25
#: The open files that are not watches, with some to spare.
_OTHER_FILES = SOCKETS_BESIDE_WATCHES + MAX_CONNECTIONS + 48


async def run(settings: Settings, *, once: bool = False) -> None:
    registry = new_registry()
    async with connect(default_loader(settings.kubeconfig, settings.context)) as client:
        namespace = settings.namespace or client.namespace
        config = ConfigFile(settings.config, namespace, settings.settle, settings.identity)
        definitions = await config.load()
        issuer = Issuer(settings, client, registry, allow_open_files)
        if once:
            await issuer.run_once(definitions)
        else:
            async with serve_endpoints(settings.metrics_address, registry, issuer):
                await issuer.run(definitions, config)


class Issuer:
    def __init__(
        self,
        settings: Settings,
        client: Client,
        registry: CollectorRegistry,
        allow_files: Callable[[int], int] = lambda wanted: wanted,
        *,
        screen: Screen | None = None,
    ) -> None:
        """`allow_files` is told how many open files are wanted, and returns how many there may be."""
        self._settings, self._allow_files, self._screen = settings, allow_files, screen
        self._context = Context(client, settings.sync_period, registry, self._callers_listed)
        self._controllers: dict[Name, Controller] = {}
        self._tasks: dict[Name, asyncio.Task[None]] = {}
        #: The distrusted CAs that the controllers of earlier configs saw.
        self._distrusted: dict[Name, frozenset[str]] = {}
        self._config_fault: ConfigError | None = None

    def is_ready(self) -> bool:
        """A failing definition leaves the pod ready, or it would stall the rollout that repairs it."""
        return all(controller.has_tried_the_signer for controller in self._controllers.values())

    def faults(self) -> list[Fault]:
        reports = (controller.report for controller in self._controllers.values())
        return [fault for report in reports for fault in report.faults.values()]

    def status(self) -> dict[str, object]:
        return {
            "config": {"error": str(self._config_fault) if self._config_fault else None},
            "certificates": {
                str(name): controller.report.status() for name, controller in self._controllers.items()
            },
        }

    async def run(self, definitions: tuple[Definition, ...], config: ConfigFile | None = None) -> None:
        """Without a `config` to follow, the definitions never change."""
        async with Background(self._context.run) as jobs:
            await self._apply(definitions, jobs, Origin.START)
            if config is None:
                return await forever()
            following = partial(log.info, "following %s; definitions: %d", self._settings.config)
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
                    await self._apply(definitions, jobs, Origin.EDIT)
                    following(len(definitions))
                self._context.metrics.config_rejected.set(self._config_fault is not None)

    async def run_once(self, definitions: tuple[Definition, ...]) -> None:
        """Take each definition as far as it goes, through the settle time if need be."""
        with progress.shown("Reading the cluster") as show:
            async with Background(self._context.run) as jobs:
                await self._apply(definitions, jobs, Origin.ONCE)
                controllers = list(self._controllers.values())
                async with Background(partial(_show_progress, controllers, show)):
                    for controller in controllers:
                        await controller.finish()
                await self._stop(list(self._controllers), jobs)
                show("Sending the last Events")
                await self._context.events.flush()
        _conclude(controllers)

    async def _apply(self, definitions: tuple[Definition, ...], jobs: Background, origin: Origin) -> None:
        """Run a controller for each definition. One restarts only if that, or what it may watch, changes."""
        wanted = {definition.signer: definition for definition in definitions}
        watched = self._choose_watches(
            definitions, 0 if origin is Origin.ONCE else self._settings.watched_targets
        )
        outdated = [
            name
            for name, controller in self._controllers.items()
            if controller.agenda.memory.definition != wanted.get(name) or controller.watched != watched[name]
        ]
        for memory in await self._stop(outdated, jobs):
            self._distrusted[memory.definition.signer] = memory.distrusted
            self._context.metrics.remove(memory.definition, wanted.get(memory.definition.signer))
        for name, definition in wanted.items():
            if name not in self._controllers:
                distrusted = self._distrusted.get(name, frozenset())
                memory = Memory(definition, self._settings.identity, origin, distrusted, self._screen)
                self._controllers[name] = Controller(self._context, memory, watched[name])
                self._tasks[name] = jobs.start(self._controllers[name].run)

    async def _stop(self, names: list[Name], jobs: Background) -> list[Memory]:
        """Stop these controllers, and return what each knew."""
        if names:
            await asyncio.wait([jobs.stop(self._tasks.pop(name)) for name in names])
        stopped = [self._controllers.pop(name) for name in names]
        for controller in stopped:
            controller.close()
        return [controller.agenda.memory for controller in stopped]

    def _callers_listed(self) -> None:
        for controller in self._controllers.values():
            controller.callers.listed()

    def _choose_watches(
        self, definitions: tuple[Definition, ...], targets: int
    ) -> dict[Name, set[ObjectKey]]:
        """Choose all signers and bundles, and then the first `targets`, as far as open files allow."""
        wanted = [(each.signer, ObjectKey.of(each.signer)) for each in definitions]
        wanted += [(each.signer, ObjectKey.of(place)) for each in definitions for place in each.places]
        leaves = [
            (each.signer, ObjectKey.of(target.secret)) for each in definitions for target in each.targets
        ]
        wanted += leaves[:targets]
        if 0 < targets < len(leaves):
            message = "%d targets are past RELOADER_WATCHED_TARGETS, and may be read only each sync period"
            log.info(message, len(leaves) - targets)
        needed = len(wanted) + _OTHER_FILES
        allowed = self._allow_files(needed)
        possible = max(allowed - _OTHER_FILES, allowed // 4)
        if possible < len(wanted):
            log.warning(
                "the limit of %d open files leaves %d objects to be read each sync period, unless they share "
                "a watch; raise it to %d",
                *(allowed, len(wanted) - possible, needed),
            )
            wanted = wanted[:possible]
        chosen: dict[Name, set[ObjectKey]] = {definition.signer: set() for definition in definitions}
        for signer, address in wanted:
            chosen[signer].add(address)
        return chosen


async def _show_progress(controllers: list[Controller], show: progress.Show) -> None:
    while True:
        await asyncio.sleep(PROGRESS_SECONDS)
        if busy := [controller for controller in controllers if not controller.agenda.is_finished]:
            obstacle, until = busy[0].report.first_obstacle()
            show(f"Waiting for {len(busy)} of {len(controllers)} definitions: {obstacle}", until)


def _conclude(controllers: list[Controller]) -> None:
    """Log the result of `--once`, or raise ReloaderError if a definition is not complete."""
    if failed := [controller.report.faults for controller in controllers if controller.report.faults]:
        first = next(iter(failed[0].values()))
        cause = f"{len(failed)} of {len(controllers)} definitions are not complete: {first.cause}"
        raise ReloaderError(first.reason, cause, first.remedy)
    steps = (item for controller in controllers for item in controller.agenda.steps.items())
    if warnings := [f"{address}: {step.warning}" for address, step in steps if step.warning]:
        log.warning("done, with warnings: %s", "; ".join(warnings))
    else:
        log.info("every certificate is up to date")

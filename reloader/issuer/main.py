"""The issuer process: follow the config file, and run a controller for each definition."""

import asyncio
import logging
from asyncio import sslproto
from collections.abc import Callable
from functools import partial

from prometheus_client import CollectorRegistry

from reloader import progress
from reloader.errors import ConfigError, Fault, ReloaderError
from reloader.issuer.config.definitions import Address, Definition, Name
from reloader.issuer.config.file import ConfigFile
from reloader.issuer.controller import LISTS_AT_ONCE, ROUNDS_AT_ONCE, WRITES_AT_ONCE, Context, Controller
from reloader.issuer.memory import Memory, Screen
from reloader.issuer.metrics import Metrics
from reloader.issuer.rules.snapshot import Origin
from reloader.issuer.settings import Settings
from reloader.kube.client import Client, connect
from reloader.kube.credentials import load_pod_credentials
from reloader.kube.events import Recorder
from reloader.kube.kubeconfig import default_loader
from reloader.kube.view import Turns
from reloader.kube.watches import Watches
from reloader.runtime.endpoints import MAX_CONNECTIONS, serve_endpoints
from reloader.runtime.metrics import SyncMetrics, new_registry
from reloader.runtime.process import allow_open_files
from reloader.tasks import Background, forever
from reloader.webhooks.callers import Callers
from reloader.webhooks.observe import ROUND_SOCKETS

log = logging.getLogger(__name__)

EVENTS_AT_ONCE = 32
PROGRESS_SECONDS = 0.25
#: The open files that are not watches: requests, handshakes, the metrics port's callers, and some to spare.
_OTHER_FILES = (
    LISTS_AT_ONCE + WRITES_AT_ONCE + EVENTS_AT_ONCE + ROUNDS_AT_ONCE * ROUND_SOCKETS + MAX_CONNECTIONS + 96
)
_TLS_RECORD_BYTES = 17 * 1024


async def run(settings: Settings, *, once: bool = False) -> None:
    registry = new_registry()
    _shrink_tls_buffers()
    load = default_loader(settings.kubeconfig, settings.context)
    async with connect(load) as client:
        config = ConfigFile(settings, client.namespace)
        definitions = await config.load()
        issuer = Issuer(settings, client, registry, allow_open_files, is_inside=load is load_pod_credentials)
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
        is_inside: bool = False,
        screen: Screen | None = None,
    ) -> None:
        """`allow_files` is told how many open files are wanted, and returns how many there may be."""
        events = Recorder(client, "reloader-issuer", at_once=EVENTS_AT_ONCE)
        self._settings, self._allow_files, self._screen = settings, allow_files, screen
        callers = Callers(client, settings.sync_period, self._callers_listed)
        lists = Turns(LISTS_AT_ONCE)
        watches = Watches(client, settings.sync_period, observer=SyncMetrics(registry), turns=lists)
        self._context = Context(
            client, settings.sync_period, Metrics(registry), watches, lists, events, callers, is_inside
        )
        self._shared_jobs = watches.run, events.run, callers.run
        self._controllers: dict[Name, Controller] = {}
        self._tasks: dict[Name, asyncio.Task[None]] = {}
        #: What the controllers of earlier configs saw distrusted.
        self._distrusted: dict[Name, frozenset[str]] = {}
        self._config_fault: ConfigError | None = None

    def is_ready(self) -> bool:
        """A failing definition is for the alerts. It must not stall the rollout that would repair it."""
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
        async with Background(*self._shared_jobs) as jobs:
            await self._follow(definitions, jobs, Origin.START)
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
                    await self._follow(definitions, jobs, Origin.EDIT)
                    following(len(definitions))
                self._context.metrics.config_rejected.set(self._config_fault is not None)

    async def run_once(self, definitions: tuple[Definition, ...]) -> None:
        """Take each definition as far as it goes, through the settle time if need be."""
        watched = self._choose_watches(definitions, targets=0)
        for definition in definitions:
            name = definition.signer
            self._controllers[name] = self._controller(definition, watched[name], Origin.ONCE)
        controllers = list(self._controllers.values())
        with progress.shown("Reading the cluster") as show:
            async with Background(*self._shared_jobs):
                async with Background(
                    partial(_show_progress, controllers, show), *(one.run for one in controllers)
                ):
                    for controller in controllers:
                        await controller.finish()
                for controller in controllers:
                    controller.close()
                show("Sending the last Events")
                await self._context.events.flush()
        _conclude(controllers)

    async def _follow(self, definitions: tuple[Definition, ...], jobs: Background, origin: Origin) -> None:
        """A controller is restarted only if its definition, or its share of the watches, has changed."""
        wanted = {definition.signer: definition for definition in definitions}
        watched = self._choose_watches(definitions, targets=self._settings.watched_targets)
        outdated = [
            name
            for name, controller in self._controllers.items()
            if controller.agenda.memory.definition != wanted.get(name) or controller.watched != watched[name]
        ]
        if outdated:
            await asyncio.wait([jobs.stop(self._tasks.pop(name)) for name in outdated])
        for name in outdated:
            controller = self._controllers.pop(name)
            controller.close()
            self._distrusted[name] = controller.agenda.memory.distrusted
            self._context.metrics.remove(controller.agenda.memory.definition, wanted.get(name))
        for name, definition in wanted.items():
            if name not in self._controllers:
                self._controllers[name] = self._controller(definition, watched[name], origin)
                self._tasks[name] = jobs.start(self._controllers[name].run)
        if (extra := sum(len(each.targets) for each in definitions) - self._settings.watched_targets) > 0:
            log.info("%d targets are past RELOADER_WATCHED_TARGETS, and are read each sync period", extra)

    def _callers_listed(self) -> None:
        for controller in self._controllers.values():
            controller.callers.listed()

    def _controller(self, definition: Definition, watched: set[Address], origin: Origin) -> Controller:
        distrusted = self._distrusted.get(definition.signer, frozenset())
        memory = Memory(definition, self._settings.identity, origin, distrusted, self._screen)
        return Controller(self._context, memory, watched)

    def _choose_watches(self, definitions: tuple[Definition, ...], targets: int) -> dict[Name, set[Address]]:
        """By signer: all signers and bundles, and then the first `targets`, as far as open files allow."""
        wanted = [(each.signer, Address.of(each.signer)) for each in definitions]
        wanted += [(each.signer, Address.of(place)) for each in definitions for place in each.places]
        leaves = [(each.signer, Address.of(target.secret)) for each in definitions for target in each.targets]
        wanted += leaves[:targets]
        needed = len(wanted) + _OTHER_FILES
        allowed = self._allow_files(needed)
        possible = max(allowed - _OTHER_FILES, allowed // 4)
        if possible < len(wanted):
            log.warning(
                "the limit of %d open files leaves %d objects to be read each sync period, and not watched; "
                "raise it to %d",
                *(allowed, len(wanted) - possible, needed),
            )
            wanted = wanted[:possible]
        chosen: dict[Name, set[Address]] = {definition.signer: set() for definition in definitions}
        for signer, address in wanted:
            chosen[signer].add(address)
        return chosen


def _shrink_tls_buffers() -> None:
    """asyncio gives each TLS connection 256 KiB to read into, and we hold one for each watched object.

    It has no setting for that but this attribute, so only the command does it, and never the library.
    """
    sslproto.SSLProtocol.max_size = _TLS_RECORD_BYTES


async def _show_progress(controllers: list[Controller], show: progress.Show) -> None:
    while True:
        await asyncio.sleep(PROGRESS_SECONDS)
        if busy := [controller for controller in controllers if not controller.agenda.is_finished]:
            obstacle, until = busy[0].report.first_obstacle()
            show(f"Waiting for {len(busy)} of {len(controllers)} definitions: {obstacle}", until)


def _conclude(controllers: list[Controller]) -> None:
    """The last word of `--once`. Raises ReloaderError if a definition is not complete."""
    if failed := [controller.report.faults for controller in controllers if controller.report.faults]:
        first = next(iter(failed[0].values()))
        cause = f"{len(failed)} of {len(controllers)} definitions are not complete: {first.cause}"
        raise ReloaderError(first.reason, cause, first.remedy)
    steps = (item for controller in controllers for item in controller.agenda.steps.items())
    if warnings := [f"{address}: {step.warning}" for address, step in steps if step.warning]:
        log.warning("done, with warnings: %s", "; ".join(warnings))
    else:
        log.info("every certificate is up to date")

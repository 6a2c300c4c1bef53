"""Keep the listener, its certificate and the Service as the ConfigMap says."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime

from reloader.errors import ConfigError, Fault, Reason, ReloaderError, interpreting
from reloader.kube.client import Client
from reloader.kube.events import Recorder
from reloader.kube.resources import CONFIG_MAPS, NODES, SECRETS, SERVICES, Object, Query, Resource
from reloader.kube.watches import Watches
from reloader.pki.pair import Pair
from reloader.proxy.control.config import KEY, Config, Mode, read_config
from reloader.proxy.control.decide import Decision, Facts, decide, secret_names, should_run
from reloader.proxy.control.nodes import shows_control_plane
from reloader.proxy.control.objects import NotSeenYet, Objects, ignoring_lost_race
from reloader.proxy.control.service import ServiceWriter
from reloader.proxy.metrics import Metrics
from reloader.proxy.settings import Settings
from reloader.proxy.traffic.listener import Listener
from reloader.runtime.loop import SyncLoop
from reloader.tasks import Background

log = logging.getLogger(__name__)


class Controller:
    def __init__(self, settings: Settings, client: Client, listener: Listener, metrics: Metrics) -> None:
        self._settings = settings
        self._client = client
        self._listener = listener
        self._metrics = metrics
        self._namespace = settings.namespace or client.namespace
        self._recorder = Recorder(client, "reloader-proxy")
        self._loop = SyncLoop(self.reconcile, settings.sync_period)
        self._watches = Watches(client, settings.sync_period, observer=metrics.syncs)
        self._objects = Objects(self._watches, self._namespace, self._loop.wake)
        self._service = ServiceWriter(client, self._namespace, settings.service)
        #: The latest valid config. It stays in force while the ConfigMap is invalid, empty or missing.
        self.config: Config | None = None
        self.config_fault: Fault | None = None
        self.control_plane_visible: bool | None = None
        self.should_run: bool | None = None
        #: What went wrong in the latest pass.
        self.errors: list[ReloaderError] = []
        self._ca: Pair | None = None
        #: Why the ConfigMap sets nothing. To start without one is no cause for a warning.
        self._unset: Reason | None = Reason.MISSING

    async def run(self) -> None:
        log.info("following ConfigMap %s/%s", self._namespace, self._settings.config_map)
        try:
            async with Background(self._recorder.run, self._watches.run):
                await self._loop.run()
        finally:
            self._listener.stop()

    async def reconcile(self, now: datetime) -> datetime | None:
        errors: list[ReloaderError] = []
        look_again = None
        with _noting(errors), interpreting("its ConfigMap, a Secret or its Service"), suppress(NotSeenYet):
            config_map = self._objects.get(CONFIG_MAPS, self._settings.config_map)
            self._read(config_map)
            facts = await self._gather(errors)
            decision = decide(facts, now)
            if decision.new_ca_secret:
                with _noting(errors):
                    decision = decide(await self._create_ca(decision.new_ca_secret, facts), now)
            await self._apply(decision, errors)
            look_again = decision.look_again
            self._post_events(config_map, errors)
        self.errors = errors
        self._metrics.failing.set(bool(errors))
        if errors:
            for error in errors[1:]:
                log.error("%s", error, extra={"reason": error.reason})
            raise errors[0]
        return look_again

    def _read(self, config_map: Object | None) -> None:
        title = f"ConfigMap {self._namespace}/{self._settings.config_map}"
        try:
            config, self.config_fault = read_config(config_map), None
        except ConfigError as error:
            fault = error.fault.about(title)
            if fault != self.config_fault:
                log.error("%s; the proxy stays as it was", fault, extra={"reason": error.reason})
            self.config_fault = fault
        else:
            self.config = config or self.config or Config()
            unset = None if config else Reason.EMPTY if config_map else Reason.MISSING
            if unset and unset != self._unset:
                warning = (
                    f"{title} is {unset}, so this process keeps mode {self.config.mode}, but a new one "
                    f"starts in mode auto, which can turn the proxy on; set `mode` in its {KEY}"
                )
                log.warning("%s", warning, extra={"reason": unset})
                if config_map:
                    self._recorder.post(CONFIG_MAPS, config_map, "EmptyConfig", warning, warning=True)
            self._unset = unset
        self._metrics.config_invalid.set(bool(self.config_fault))

    async def _gather(self, errors: list[ReloaderError]) -> Facts:
        """Gather the facts. What cannot be read is left out of them, and noted in `errors`."""
        config, settings, address = self.config, self._settings, self._listener.address
        if config and config.mode is Mode.AUTO and self.control_plane_visible is None:
            with _noting(errors):
                await self._list_nodes()
        runs = should_run(config, self.control_plane_visible)
        secrets = secret_names(config, settings.ca_secret) if config and runs else []
        if runs is not None:
            self._objects.keep_only(SECRETS, secrets)
        return Facts(
            namespace=self._namespace,
            ca_secret=settings.ca_secret,
            service=settings.service,
            pod_selector=settings.pod_selector,
            config=config,
            control_plane_visible=self.control_plane_visible,
            secrets=self._seen(SECRETS, secrets, errors),
            services=self._seen(SERVICES, [] if runs is None else [settings.service], errors),
            ca=self._ca,
            pair=self._listener.pair,
            port=address.port if address else None,
        )

    async def _list_nodes(self) -> None:
        nodes = await self._client.list(Query(NODES), metadata_only=True)
        self.control_plane_visible = shows_control_plane(nodes.items)
        seen, state = ("a", "off") if self.control_plane_visible else ("no", "on")
        log.info("%s control-plane node is visible, so mode auto means %s", seen, state)

    def _seen(
        self, resource: Resource, names: list[str], errors: list[ReloaderError]
    ) -> dict[str, Object | None]:
        seen = {}
        for name in names:
            with _noting(errors):
                seen[name] = self._objects.get(resource, name)
        return seen

    async def _create_ca(self, secret: Object, facts: Facts) -> Facts:
        """Create the CA's Secret, and add it to the facts, so that serving does not wait for the watch."""
        name = self._settings.ca_secret
        with ignoring_lost_race(Reason.CONFLICT):
            secret = await self._client.create(SECRETS, secret)
        log.info("made a CA; callers should trust ca.crt of Secret %s/%s", self._namespace, name)
        return replace(facts, secrets={name: secret})

    async def _apply(self, decision: Decision, errors: list[ReloaderError]) -> None:
        errors += map(ReloaderError.of, decision.faults)
        self._ca = decision.ca
        if decision.should_run is None:
            return
        self.should_run = decision.should_run
        if not decision.should_run:
            self._listener.stop()
        if decision.pair:
            with _noting(errors):
                self._listener.serve(decision.pair)
        if self._listener.pair and not self._listener.address:
            with _noting(errors):
                await self._listener.start()
                self._loop.wake()  # The Service can be decided now that the port is known.
        if decision.service:
            with _noting(errors):
                await self._service.apply(decision.service)

    def _post_events(self, config_map: Object | None, errors: list[ReloaderError]) -> None:
        about = config_map or {"metadata": {"namespace": self._namespace, "name": self._settings.config_map}}
        if self.config_fault:
            self._recorder.post(CONFIG_MAPS, about, "InvalidConfig", str(self.config_fault), warning=True)
        for error in errors:
            self._recorder.post(CONFIG_MAPS, about, "SyncFailed", str(error), warning=True)


@contextmanager
def _noting(errors: list[ReloaderError]) -> Iterator[None]:
    try:
        yield
    except NotSeenYet:
        pass  # Not a fault: the loop is woken when the object arrives.
    except ReloaderError as error:
        errors.append(error)

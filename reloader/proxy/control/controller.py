"""Keep the listener, its certificate and the Service as the ConfigMap says."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from reloader.errors import CertificateError, ConfigError, Reason, ReloaderError
from reloader.kube.client import Client
from reloader.kube.events import Recorder
from reloader.kube.named import NamedObjects, NotSeenYet, ignoring_lost_race
from reloader.kube.resources import CONFIG_MAPS, NODES, SECRETS, Object, Query
from reloader.pki.info import describe, in_date
from reloader.pki.pair import Pair
from reloader.proxy.control import certificate
from reloader.proxy.control.config import Config, Mode, read_config
from reloader.proxy.control.nodes import shows_control_plane
from reloader.proxy.control.service import ServiceWriter
from reloader.proxy.metrics import Metrics
from reloader.proxy.settings import Settings
from reloader.proxy.traffic.listener import Listener
from reloader.runtime.loop import SyncLoop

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
        self._tasks = asyncio.TaskGroup()
        self._objects = NamedObjects(
            client, self._namespace, settings.sync_period, self._loop.wake, metrics.syncs, self._tasks
        )
        self._service = ServiceWriter(settings, client, self._objects)
        #: The latest valid config. It stays in force while the ConfigMap is invalid.
        self._config: Config | None = None
        self._config_fault: str | None = None
        self._control_plane_visible: bool | None = None
        self._should_run: bool | None = None
        self._ca: Pair | None = None
        self._faults: list[ReloaderError] = []

    def is_ready(self) -> bool:
        """A proxy that is meant to be off is ready too, or a rollout would never end."""
        pair = self._listener.pair
        is_serving = self._listener.address and pair and in_date(pair.leaf, datetime.now(UTC))
        return self._should_run is False or bool(is_serving)

    def status(self) -> dict[str, object]:
        address, pair = self._listener.address, self._listener.pair
        return {
            "mode": self._config.mode if self._config else None,
            "config_error": self._config_fault,
            "control_plane_visible": self._control_plane_visible,
            "listening": str(address) if address else None,
            "certificate": describe(pair.info) if pair else None,
            "errors": [{"reason": fault.reason, "message": str(fault)} for fault in self._faults],
        }

    async def run(self) -> None:
        log.info("following ConfigMap %s/%s", self._namespace, self._settings.config_map)
        try:
            async with self._tasks:
                await self._loop.run()
        finally:
            self._listener.stop()

    async def reconcile(self, now: datetime) -> datetime | None:
        faults: list[ReloaderError] = []
        look_again = None
        with _noting(faults):
            config_map = self._objects.get(CONFIG_MAPS, self._settings.config_map)
            self._read(config_map)
            if self._config:
                look_again = await self._apply(self._config, now, faults)
            await self._record(config_map, faults)
        self._faults = faults
        self._metrics.failing.set(bool(faults))
        if faults:
            for fault in faults[1:]:
                log.error("%s", fault, extra={"reason": fault.reason})
            raise faults[0]
        return look_again

    def _read(self, config_map: Object | None) -> None:
        try:
            self._config, self._config_fault = read_config(config_map), None
        except ConfigError as error:
            fault = f"ConfigMap {self._namespace}/{self._settings.config_map}: {error}"
            if fault != self._config_fault:
                log.error("%s; the proxy stays as it was", fault, extra={"reason": error.reason})
            self._config_fault = fault
        self._metrics.config_invalid.set(bool(self._config_fault))

    async def _apply(self, config: Config, now: datetime, faults: list[ReloaderError]) -> datetime | None:
        """Each part goes ahead whatever became of the others: a lost Service must not stop a renewal."""
        with _noting(faults):
            self._should_run = await self._decide(config.mode)
        if self._should_run is None:
            return None
        look_again = None
        if self._should_run:
            with _noting(faults):
                look_again = await self._keep_certificate(config, now)
            with _noting(faults):
                if self._listener.pair:
                    await self._listener.start()
        else:
            self._listener.stop()
            self._objects.keep_only(SECRETS, ())
        with _noting(faults):
            if config.host or not self._should_run:
                await self._service.remove()
            elif self._listener.address:  # If we cannot listen, other replicas may, so it stays as it is.
                await self._service.keep(self._listener.address.port)
        return look_again

    async def _decide(self, mode: Mode) -> bool:
        if mode is not Mode.AUTO:
            return mode is Mode.ENABLED
        if self._control_plane_visible is None:
            nodes = await self._client.list(Query(NODES), metadata_only=True)
            self._control_plane_visible = shows_control_plane(nodes.items)
            seen, state = ("a", "off") if self._control_plane_visible else ("no", "on")
            log.info("%s control-plane node is visible, so mode auto means %s", seen, state)
        return not self._control_plane_visible

    async def _keep_certificate(self, config: Config, now: datetime) -> datetime:
        """Returns when to look again. On a fault, the pair in service stays."""
        if config.tls_secret:
            self._objects.keep_only(SECRETS, (config.tls_secret, config.trust_secret))
            trust = self._secret(config.trust_secret) if config.trust_secret else None
            pair = certificate.users_pair(self._secret(config.tls_secret), trust, now)
            self._listener.serve(pair)
            return pair.info.not_after

        self._objects.keep_only(SECRETS, (self._settings.ca_secret,))
        try:
            self._ca = await self._shared_ca(now)
        except ReloaderError:
            if self._ca:  # Callers still trust it, so go on renewing from it.
                self._serve_own_leaf(config, self._ca, now)
            raise
        return self._serve_own_leaf(config, self._ca, now)

    def _serve_own_leaf(self, config: Config, ca: Pair, now: datetime) -> datetime:
        hosts = [config.host] if config.host else self._service.addresses()
        leaf = certificate.own_leaf(self._listener.pair, ca, hosts, now)
        self._listener.serve(leaf)
        return certificate.renewal(leaf, ca)

    def _secret(self, name: str) -> Object:
        if secret := self._objects.get(SECRETS, name):
            return secret
        raise CertificateError(
            Reason.MISSING, f"Secret {self._namespace}/{name} does not exist", "create it, or change tls"
        )

    async def _shared_ca(self, now: datetime) -> Pair:
        name = self._settings.ca_secret
        secret = self._objects.get(SECRETS, name)
        if secret is None:
            with ignoring_lost_race(Reason.CONFLICT):
                secret = await self._client.create(
                    SECRETS, certificate.new_ca_secret(self._namespace, name, now)
                )
            log.info("made a CA; callers should trust ca.crt of Secret %s/%s", self._namespace, name)
        return certificate.read_ca(secret, now)

    async def _record(self, config_map: Object | None, faults: list[ReloaderError]) -> None:
        about = config_map or {"metadata": {"namespace": self._namespace, "name": self._settings.config_map}}
        if self._config_fault:
            await self._recorder.record(CONFIG_MAPS, about, "InvalidConfig", self._config_fault, warning=True)
        for fault in faults:
            await self._recorder.record(CONFIG_MAPS, about, "SyncFailed", str(fault), warning=True)


@contextmanager
def _noting(faults: list[ReloaderError]) -> Iterator[None]:
    try:
        yield
    except NotSeenYet:
        pass  # Its view wakes the loop.
    except ReloaderError as error:
        faults.append(error)

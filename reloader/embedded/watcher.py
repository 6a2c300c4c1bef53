"""SecretWatcher: the sidecar, publishing to a server's SSLContext."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Callable, Generator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from prometheus_client import CollectorRegistry

from reloader.embedded import settings
from reloader.embedded.metrics import Metrics
from reloader.embedded.settings import Duration, Names
from reloader.embedded.thread import PATIENCE_SECONDS, JobThread
from reloader.errors import CertificateError, ReloaderError
from reloader.kube.cabundles import Reference
from reloader.kube.client import Client, connect
from reloader.kube.kubeconfig import default_loader
from reloader.pki.hosts import required_host
from reloader.pki.info import CertInfo
from reloader.pki.pair import CA, CERT, KEY, Pair, PartNames
from reloader.sidecar.main import Sidecar
from reloader.sidecar.settings import Settings
from reloader.tasks import Background
from reloader.tls.base import POLL_SECONDS, Watcher
from reloader.tls.swapping import Configure

log = logging.getLogger(__name__)

#: A thread that has not polled for this long is stuck, as in an `on_reload` that never returns.
STUCK_SECONDS = 30.0
_WAIT_STEP_SECONDS = 0.005


class SecretWatcher(Watcher):
    """Serves the pair in a Secret, by the sidecar's rules, from a thread of its own.

    A bad Secret, or an API server that is out of reach, is logged, and the last good pair stays in service.

    Args:
        secret: The Secret's name. Or give `name` and `identity`, or `label_selector`.
        name: Follow the Secrets with this `name` label, as Gardener writes them.
        identity: Their `manager-identity` label.
        label_selector: Follow the Secrets that match this.
        trust: Hold a new leaf until the caBundles of these objects, each `KIND/NAME`, trust it.
        hostnames: Names that a leaf must cover.
        namespace: The default is the pod's, or the kubeconfig context's.
        settle: How long a new CA must have been trusted.
        client_ca: A file of CAs. Clients must then show a certificate from one. It is followed too.
        configure: Called with each context that is built, to set ALPN or ciphers.
        on_reload: Called with the new `CertInfo` after each change, from any thread. Keep it short.
        wait: How long to wait at the start for a usable pair, before raising `CertificateError`.
        cert_name: The certificate's key in the Secret.
        key_name: The private key's.
    """

    def __init__(
        self,
        secret: str | None = None,
        *,
        name: str | None = None,
        identity: str | None = None,
        label_selector: str | None = None,
        trust: Names = (),
        hostnames: Names = (),
        namespace: str | None = None,
        settle: Duration = settings.SETTLE,
        client_ca: str | os.PathLike[str] | None = None,
        configure: Configure | None = None,
        on_reload: Callable[[CertInfo], object] | None = None,
        wait: Duration = 60,
        cert_name: str = CERT,
        key_name: str = KEY,
    ) -> None:
        chosen = [each for each in (secret, name, label_selector) if each]
        if len(chosen) != 1 or bool(name) != bool(identity):
            raise ValueError("give exactly one of: a Secret's name, name= with identity=, or label_selector=")
        settings.check_names(secret, name, identity, namespace)
        self._settings = Settings(
            secret=(secret,) if secret else (),
            server_secret_name=(name,) if name else (),
            identity=identity,
            label_selector=label_selector,
            secret_keys=PartNames.checked(cert_name, key_name, CA),
            trust=settings.each_of("trust", trust, Reference.parse),
            hostnames=settings.each_of("hostnames", hostnames, required_host),
            namespace=namespace,
            settle=settings.duration("settle", settle),
            startup_timeout=settings.duration("wait", wait),
            sync_period=settings.SYNC_PERIOD,
            metrics_address=None,
        )
        super().__init__(f"Secret {chosen[0]}", client_ca, configure, on_reload)
        self._credentials = default_loader()
        self._store = _ContextStore(self._serve)
        self._metrics = Metrics(CollectorRegistry())
        self._thread = JobThread(self._run, self._crashed)

        # Our thread writes these, each in one assignment, and the host's threads read them.
        self._sidecar: Sidecar | None = None
        self._status: dict[str, object] = {}
        self._has_started = False
        self._crash: BaseException | None = None
        self._polled = 0.0

    @property
    def ready(self) -> bool:
        """For a readinessProbe, as the sidecar's `/trustz`. An API outage does not change it."""
        return self._sidecar is not None and self._sidecar.controllers[0].is_trustworthy()

    @property
    def alive(self) -> bool:
        """For a livenessProbe: whether the background work runs. An outage does not change it."""
        is_stuck = time.monotonic() - self._polled > STUCK_SECONDS
        return self._thread.is_running and self._crash is None and not is_stuck

    @property
    def status(self) -> dict[str, object]:
        """What `/status` would say, at most a second ago. It is for people, and fit for JSON."""
        crash = self._crash
        return {"ready": self.ready, "alive": self.alive, "crash": crash and repr(crash)} | self._status

    def close(self) -> None:
        """Stop the thread, and wait for it. The context goes on working, with the pair that it has."""
        for pause in self._stopping():
            time.sleep(pause)

    def register_metrics(self, registry: CollectorRegistry | None = None) -> None:
        """Export CertWatcher's metrics, and those of the roles that run here."""
        super().register_metrics(registry)
        self._metrics.export(registry)

    async def __aexit__(self, *_exception: object) -> None:
        for pause in self._stopping():
            await asyncio.sleep(pause)

    def _starting(self) -> Generator[float, None, None]:
        if not self._thread.is_running:
            self._has_started, self._crash = False, None
            self._thread.start()
        try:
            while not self._has_started:
                has_ended = not self._thread.is_running  # First, since it notes its crash before it ends.
                if isinstance(self._crash, ReloaderError):
                    cause, remedy = map(settings.in_keywords, (self._crash.cause, self._crash.remedy))
                    raise CertificateError(self._crash.reason, cause, remedy)
                if self._crash:
                    raise self._crash
                if has_ended:
                    raise self._unusable()
                yield _WAIT_STEP_SECONDS
        except BaseException:  # A cancellation or an interrupt too.
            self.close()
            raise

    def _stopping(self) -> Generator[float, None, None]:
        thread, deadline = self._thread.stop(), time.monotonic() + PATIENCE_SECONDS
        while thread and thread.is_alive() and time.monotonic() < deadline:
            yield _WAIT_STEP_SECONDS
        self._metrics.drop_roles()

    async def _run(self) -> None:
        async with connect(self._credentials) as client, self._beside(client):
            registry = self._metrics.new_registry("sidecar")
            sidecar = Sidecar(self._settings, client, client, registry, store=self._store)
            await sidecar.controllers[0].load()  # After a crash or a fork, there is a pair to protect.
            async with Background(sidecar.publish):
                if not self._has_started:
                    await self._first_pair(sidecar)
                await sidecar.is_trustworthy()  # Until it has verified, the earlier one answers for `ready`.
                self._sidecar = sidecar
                self._poll(sidecar)
                self._has_started = True
                while True:
                    await asyncio.sleep(POLL_SECONDS)
                    self._poll(sidecar)
                    self._crash = None  # Only now, so that a crash at every start stays in sight.

    @asynccontextmanager
    async def _beside(self, client: Client) -> AsyncIterator[None]:
        """Whatever runs beside the sidecar."""
        yield

    async def _first_pair(self, sidecar: Sidecar) -> None:
        await sidecar.wait_for_pairs(need_list=False)

    def _describe(self, sidecar: Sidecar) -> dict[str, object]:
        return {"context": {"error": str(self._fault) if self._fault else None}} | sidecar.status()

    def _poll(self, sidecar: Sidecar) -> None:
        self._reload()
        self._status, self._polled = self._describe(sidecar), time.monotonic()

    def _crashed(self, error: BaseException) -> bool:
        """Returns whether to start again. Before the first pair, it is for `start` to raise the error."""
        self._crash = error
        if self._has_started:
            self._metrics.crashes.inc()
            log.error(
                "stopped following %s (%r); serving the last pair, and starting again",
                self._origin,
                error,
                exc_info=None if isinstance(error, ReloaderError) else error,
            )
        return self._has_started

    def _read_pair(self) -> None:
        """There is nothing to read, since the controller brings each pair to `_serve`."""

    def _serve(self, pair: Pair) -> None:
        before, self._pair = self._pair, pair
        self._reload()
        with self._context.lock:
            if self._fault and not (self._served and self._served[0] == pair):
                self._pair = before
                raise CertificateError.of(self._fault)


@dataclass
class _ContextStore:
    """Takes the place of the sidecar's directory, and outlasts a crash as that does."""

    serve: Callable[[Pair], None]
    pair: Pair | None = None
    is_intact: bool = True

    async def read(self) -> None:
        """Nothing else writes here."""

    async def publish(self, pair: Pair) -> None:
        self.serve(Pair(pair.chain, pair.key))  # As for CertWatcher, a change of `ca.crt` alone is no reload.
        self.pair = pair

    def __str__(self) -> str:
        return "the server's context"

"""SecretWatcher runs the sidecar in the server's process, and publishes to its SSLContext."""

import asyncio
import os
import time
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry

from reloader.embedded import offline, settings
from reloader.embedded.follower import Follower
from reloader.pki.hosts import required_host
from reloader.pki.info import CertInfo
from reloader.pki.pair import CA, CERT, KEY
from reloader.sidecar.settings import Settings
from reloader.tls import keywords
from reloader.tls.base import Watcher
from reloader.tls.keywords import Duration, Names
from reloader.tls.serving import Serving
from reloader.tls.swapping import Configure

if TYPE_CHECKING:
    from reloader.embedded.issuance import Issuance


class SecretWatcher(Watcher):
    """Serves the pair in a Secret, by the sidecar's rules, from a thread of its own.

    A bad Secret, or an API server that is out of reach, is logged, and the last good pair stays in service.

    Args:
        secret: The Secret's name. Or give `name` and `identity`, or `label_selector`.
        name: Follow the Secrets with this `name` label, as Gardener writes them.
        identity: Their `manager-identity` label.
        label_selector: Follow the Secrets that match this.
        trust: Hold a new leaf until the caBundles of these objects, each `KIND/NAME`, trust it. Empty or
            `"auto"` finds the objects that call the leaf's hosts, and `"none"` holds nothing.
        hostnames: Names that a leaf must cover.
        namespace: The default is the pod's, or the kubeconfig context's.
        settle: How long a new CA must have been trusted.
        client_ca: A file of CAs. Clients must then show a certificate from one. It is followed too.
        configure: Called with each context that is built, to set ALPN or ciphers.
        on_reload: Called with the new `CertInfo` after each change, from any thread. Keep it short.
        wait: How long to wait at the start for a usable pair, before raising `CertificateError`.
        cert_name: The certificate's key in the Secret.
        key_name: The private key's. It may be the same.
        kubeconfig: A file to use in place of `KUBECONFIG`, the pod or `~/.kube/config`.
        kube_context: The kubeconfig's context. The default is its current one.
    """

    #: Only a ManagedCertificate has an issuer.
    _issuance: "Issuance | None" = None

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
        kubeconfig: str | os.PathLike[str] | None = None,
        kube_context: str | None = None,
    ) -> None:
        chosen = [each for each in (secret, name, label_selector) if each]
        if len(chosen) != 1 or bool(name) != bool(identity):
            raise ValueError("give exactly one of: a Secret's name, name= with identity=, or label_selector=")
        settings.check_names(secret=secret, name=name, identity=identity, namespace=namespace)
        self._settings = Settings(
            secret=(secret,) if secret else (),
            server_secret_name=(name,) if name else (),
            identity=identity,
            label_selector=label_selector and keywords.text("label_selector", label_selector, str),
            secret_keys=keywords.part_names(cert_name, key_name, CA),
            trust=settings.trust(trust),
            hostnames=keywords.each_of("hostnames", hostnames, required_host),
            namespace=namespace,
            settle=keywords.duration("settle", settle),
            startup_timeout=keywords.duration("wait", wait),
            sync_period=settings.SYNC_PERIOD,
            metrics_address=None,
        )
        super().__init__(Serving(f"Secret {chosen[0]}", client_ca, configure, on_reload))
        credentials = settings.credentials(kubeconfig, kube_context)
        self._follower = Follower(self._settings, credentials, self._serving, self._issuance)
        #: What brings the pairs. It is chosen at each start.
        self._source: Follower | offline.StandIn = self._follower

    @property
    def ready(self) -> bool:
        """Whether admissions can work, for a readinessProbe. An API outage does not change it."""
        return self._source.is_ready

    @property
    def alive(self) -> bool:
        """Whether the background work runs, for a livenessProbe. An API outage does not change it."""
        return self._source.is_alive

    @property
    def status(self) -> dict[str, object]:
        """What `/status` would say, at most a second ago. It is for people, and fit for JSON."""
        return self._source.status() | {"ready": self.ready, "alive": self.alive}

    def close(self) -> None:
        """Stop the thread, and wait for it. The context goes on working, with the pair that it has."""
        for pause in self._source.stopping():
            time.sleep(pause)

    def register_metrics(self, registry: CollectorRegistry | None = None) -> None:
        """Export CertWatcher's metrics, and those of the roles that run here."""
        super().register_metrics(registry)
        self._follower.metrics.export(registry)

    async def __aexit__(self, *_exception: object) -> None:
        for pause in self._source.stopping():
            await asyncio.sleep(pause)

    def _starting(self) -> Generator[float, None, None]:
        if not self._source.is_running:
            self._source = offline.stand_in(self._serving, self._hosts()) or self._follower
        try:
            yield from self._source.starting()
        except BaseException:  # This includes a cancellation and an interrupt.
            self.close()
            raise

    def _hosts(self) -> tuple[str, ...]:
        """Return the names that a real leaf would have, as far as the keywords tell."""
        if self._issuance:
            return self._issuance.definition.targets[0].hostnames
        return self._settings.hostnames

"""ManagedCertificate: a SecretWatcher, with the issuer beside it."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from reloader.embedded import settings
from reloader.embedded.settings import Duration, Names
from reloader.embedded.watcher import SecretWatcher
from reloader.errors import Reason, ReloaderError
from reloader.issuer.config.parse import SIGNER_LIFETIME, TARGET_LIFETIME
from reloader.issuer.main import Issuer
from reloader.issuer.stored.ca_state import CaState, read_signer
from reloader.kube.client import Client
from reloader.kube.resources import SECRETS, Query
from reloader.kube.view import View
from reloader.pki.info import CertInfo
from reloader.pki.pair import CERT, KEY
from reloader.pki.pem import write_certificates
from reloader.sidecar.main import Sidecar
from reloader.tasks import Background
from reloader.tls.swapping import Configure


class ManagedCertificate(SecretWatcher):
    """Issues a CA and a leaf, injects the caBundles, rotates all three, and serves the leaf.

    The CA and its key are in the Secret `<secret>-ca`, as `reloader issue` stores them. Replicas need no
    leader. The other keywords are SecretWatcher's, and it holds a new leaf for the objects in `inject`.

    Args:
        secret: The name of the leaf's Secret.
        service: The Service that the API server calls, as `NAME` or `NAMESPACE/NAME`; or several.
        hostnames: DNS names and IP addresses, instead of `service` or beside it.
        inject: The objects whose caBundles to set, each `KIND/NAME`. They need not exist yet.
        lifetime: Each leaf's. It is renewed at half of that.
        ca_lifetime: Each CA's. It is replaced at two thirds of that.
    """

    def __init__(
        self,
        secret: str,
        *,
        service: Names = (),
        hostnames: Names = (),
        inject: Names = (),
        lifetime: Duration = TARGET_LIFETIME,
        ca_lifetime: Duration = SIGNER_LIFETIME,
        namespace: str | None = None,
        settle: Duration = settings.SETTLE,
        client_ca: str | os.PathLike[str] | None = None,
        configure: Configure | None = None,
        on_reload: Callable[[CertInfo], object] | None = None,
        wait: Duration = 60,
        cert_name: str = CERT,
        key_name: str = KEY,
    ) -> None:
        settings.check_names(secret or "", None, None, namespace)
        self._wanted = wanted = settings.Wanted(
            secret=secret,
            services=settings.each_of("service", service, str),
            hostnames=settings.each_of("hostnames", hostnames, str),
            inject=settings.each_of("inject", inject, str),
            lifetime=settings.duration("lifetime", lifetime),
            ca_lifetime=settings.duration("ca_lifetime", ca_lifetime),
            keys={"cert": cert_name, "key": key_name},
            settle=settings.duration("settle", settle),
        )
        if not (wanted.services or wanted.hostnames):
            raise ValueError("the certificate would have no names; give service= or hostnames=")
        wanted.definition(namespace or "default")  # Refuse now what the thread would refuse later.
        super().__init__(
            secret,
            trust=wanted.inject,
            namespace=namespace,
            settle=settle,
            client_ca=client_ca,
            configure=configure,
            on_reload=on_reload,
            wait=wait,
            cert_name=cert_name,
            key_name=key_name,
        )
        self._signers_cas = b""
        #: Called on our thread when `ca_bundle` may have changed.
        self._on_ca_bundle: Callable[[], object] = lambda: None

    @property
    def ca_bundle(self) -> bytes:
        """The CAs that a client must trust, in PEM: the signing one, and any staged, retired or inherited."""
        if self._store.pair is None:
            raise self._unusable()
        # Until the signer has been read, the leaf's own Secret is the best that we know.
        return self._signers_cas or write_certificates(self._store.pair.ca)

    @asynccontextmanager
    async def _beside(self, client: Client) -> AsyncIterator[None]:
        self._namespace = self._settings.namespace or client.namespace
        definition = self._wanted.definition(self._namespace)
        registry = self._metrics.new_registry("issuer")
        self._issuer = Issuer(settings.issuer_settings(self._settings), client, registry)
        query = Query.named(SECRETS, definition.signer.name, definition.signer.namespace)
        self._signer = View(client, query, self._signer_changed, self._settings.sync_period)
        async with Background(partial(self._issuer.run, (definition,)), self._signer.run):
            yield

    def _signer_changed(self, key: str | None) -> None:
        """While the Secret is gone or damaged its last CAs stand, as they do in the caBundles."""
        with suppress(ReloaderError):  # The issuer reports it.
            if key and isinstance(signer := read_signer(self._signer.only), CaState):
                # In the issuer's order, so that whoever registers these writes what the issuer would.
                self._signers_cas = signer.whole_bundle
                self._on_ca_bundle()

    async def _first_pair(self, sidecar: Sidecar) -> None:
        try:
            await super()._first_pair(sidecar)
        except ReloaderError as error:
            raise self._why_not_issued(error) from None
        await self._signer.tried.wait()

    def _why_not_issued(self, error: ReloaderError) -> ReloaderError:
        """That the Secret is missing is of no help, when it is we who should have made it."""
        faults = self._issuer.faults()
        if not faults:
            return error
        causes = "; ".join(dict.fromkeys(str(each) for each in faults))
        reason = next((each.reason for each in faults if each.reason is not Reason.WAITING), Reason.WAITING)
        return ReloaderError(reason, f"cannot issue {self._origin}: {causes}")

    def _describe(self, sidecar: Sidecar) -> dict[str, object]:
        return super()._describe(sidecar) | {"certificates": self._issuer.status()["certificates"]}

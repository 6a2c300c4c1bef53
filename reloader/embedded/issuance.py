"""ManagedCertificate's issuer, which runs beside its sidecar."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from functools import partial

from prometheus_client import CollectorRegistry

from reloader.embedded.definition import Wanted, issuer_settings
from reloader.errors import Fault, Reason, ReloaderError
from reloader.issuer.main import Issuer
from reloader.issuer.stored.ca_state import CaState
from reloader.issuer.stored.signer_secret import read_signer
from reloader.kube.client import Client
from reloader.kube.resources import SECRETS, Query
from reloader.kube.view import View
from reloader.sidecar.settings import Settings
from reloader.tasks import Background
from reloader.trust.bundle import Bundle
from reloader.trust.chain import Chain


class Issuance:
    """It outlasts each run of the thread, and any thread may read its attributes."""

    def __init__(self, wanted: Wanted, namespace: str | None) -> None:
        self.wanted = wanted
        #: Where the Secrets are. Unless it was given, that is a guess until the start.
        self.namespace = namespace or "default"
        #: The signer's CAs, in PEM. Empty until it has been read.
        self.ca_bundle = b""
        #: Called on our thread when `ca_bundle` may have changed.
        self.on_ca_bundle: Callable[[], object] = lambda: None

    @asynccontextmanager
    async def running(
        self, client: Client, following: Settings, registry: CollectorRegistry
    ) -> AsyncIterator[None]:
        """The other methods are for inside this block."""
        definition = self.wanted.definition(self.namespace)
        self._issuer = Issuer(issuer_settings(following), client, registry)
        query = Query.named(SECRETS, definition.signer.name, definition.signer.namespace)
        self._signer = View(client, query, self._signer_changed, following.sync_period)
        async with Background(partial(self._issuer.run, (definition,)), self._signer.run):
            yield

    async def first_look_at_signer(self) -> None:
        await self._signer.tried.wait()

    def fault(self) -> Fault | None:
        """All the issuer's faults as one. A wait only follows from another, so that gives the reason."""
        faults = self._issuer.faults()
        if not faults:
            return None
        reason = next(
            (fault.reason for fault in faults if fault.reason is not Reason.WAITING), Reason.WAITING
        )
        return Fault(reason, "; ".join(dict.fromkeys(map(str, faults))))

    def status(self) -> dict[str, object]:
        return {"certificates": self._issuer.status()["certificates"]}

    def _signer_changed(self, key: str | None) -> None:
        """While the Secret is gone or damaged its last CAs stand, as they do in the caBundles."""
        with suppress(ReloaderError):  # The issuer reports it.
            if key and isinstance(signer := read_signer(self._signer.only), CaState):
                # In the issuer's order, so that whoever registers these writes what the issuer would.
                self.ca_bundle = signer.whole_bundle
                self.on_ca_bundle()


def every_call_fails(chain: Chain, entries: Sequence[Bundle]) -> bool:
    """Whether there are entries, and none accepts the chain. A blank one goes by the public roots."""
    now = datetime.now(UTC)
    accepting = (entry for entry in entries if entry.cas and not entry.rule_on(chain, now).refuses)
    return bool(entries) and not any(accepting)

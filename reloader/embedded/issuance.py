"""ManagedCertificate's issuer, which runs beside its sidecar."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from prometheus_client import CollectorRegistry

from reloader.embedded.definition import Wanted
from reloader.embedded.rights import StartWait
from reloader.embedded.settings import IDENTITY
from reloader.errors import Fault, Reason, ReloaderError, interpreting
from reloader.issuer.config.definitions import Definition
from reloader.issuer.main import Issuer
from reloader.issuer.rules.cluster_objects import SignerObject
from reloader.issuer.rules.first_ca import why_not_adopted
from reloader.issuer.rules.step import Blocked, Wait
from reloader.issuer.settings import Settings as IssuerSettings
from reloader.issuer.stored.ca_names import is_generated_for
from reloader.issuer.stored.ca_state import CaState, UnmanagedSecret, as_bundle
from reloader.kube.cabundles import Reference
from reloader.kube.client import Client
from reloader.kube.resources import SECRETS, Object, Query
from reloader.kube.view import View
from reloader.pki.cabundle import certificates_in
from reloader.pki.certificate import Certificate
from reloader.sidecar.settings import Settings
from reloader.tasks import Background


class Issuance:
    """It outlasts each run of the thread, and any thread may read its attributes."""

    def __init__(self, wanted: Wanted, namespace: str | None) -> None:
        self.wanted = wanted
        #: Unless a namespace was given, this has a guess until the start.
        self.definition: Definition = wanted.definition(namespace or "default")
        #: The objects in `inject` that the host itself writes once we have started, as kopf does.
        self.written_by_host: frozenset[Reference] = frozenset()
        #: The signer's CAs, in PEM. It is empty until the signer has been read.
        self.ca_bundle = b""
        #: This is called on our thread when `ca_bundle` may have changed.
        self.on_ca_bundle: Callable[[], object] = lambda: None

    def use_namespace(self, namespace: str) -> None:
        self.definition = self.wanted.definition(namespace)

    async def refuse_foreign_objects(self, client: Client, wait: StartWait) -> None:
        """End the start before any write. What cannot be read now, the issuer checks when it can."""
        places = [place for place in self.definition.places if isinstance(place, Reference)]
        places = [place for place in places if place not in self.written_by_host]
        queries = [self._signer_query, *(place.query for place in places)]
        try:
            async with wait.in_time():
                stored, *found = await asyncio.gather(*(_read(client, query, wait) for query in queries))
        except TimeoutError:
            return
        if isinstance(stored, Fault):
            return
        with interpreting(subject := f"Secret {self.definition.signer}"):
            signer = SignerObject.of(stored)
        if fault := why_not_adopted(self.definition, signer):
            remedy = "name another Secret in ca_secret=, or name this one there to adopt its CA"
            raise ReloaderError(fault.reason, f"{subject}: {fault.cause}", remedy)
        for place, item in zip(places, found, strict=True):
            with interpreting(place):
                if not isinstance(item, Fault) and isinstance(
                    step := self._screen(place, item, signer), Blocked
                ):
                    raise ReloaderError.of(step.fault.about(str(place)))

    @asynccontextmanager
    async def running(
        self, client: Client, following: Settings, registry: CollectorRegistry
    ) -> AsyncIterator[None]:
        """Run the issuer. The next three methods are for inside this block."""
        settings = IssuerSettings(
            namespace=following.namespace,
            sync_period=following.sync_period,
            metrics_address=None,
            config=Path(os.devnull),
            identity=IDENTITY,
            settle=following.settle,
            watched_targets=1,
        )
        self._issuer = Issuer(settings, client, registry, screen=self._screen)
        self._signer = View(client, self._signer_query, self._signer_changed, following.sync_period)
        async with Background(partial(self._issuer.run, (self.definition,)), self._signer.run):
            yield

    async def first_look_at_signer(self) -> None:
        await self._signer.tried.wait()

    def fault(self) -> Fault | None:
        """Join the issuer's faults. A wait only follows from another fault, so that one gives the reason."""
        if not (faults := self._issuer.faults()):
            return None
        reason = next((each.reason for each in faults if each.reason is not Reason.WAITING), Reason.WAITING)
        causes = dict.fromkeys(each.cause for each in faults)
        remedies = dict.fromkeys(each.remedy for each in faults if each.remedy)
        return Fault(reason, "; ".join(causes), "; ".join(remedies))

    def status(self) -> dict[str, object]:
        return {"certificates": self._issuer.status()["certificates"]}

    @property
    def _signer_query(self) -> Query:
        return Query.named(SECRETS, self.definition.signer.name, self.definition.signer.namespace)

    def _signer_changed(self, key: str | None) -> None:
        """While the Secret is gone or damaged its last CAs stand, as they do in the caBundles."""
        if key and isinstance(signer := SignerObject.of(self._signer.only).content, CaState):
            # They are in the issuer's order, so whoever registers them writes what the issuer would.
            self.ca_bundle = as_bundle(signer.trusted.values())
            self.on_ca_bundle()

    def _screen(self, place: Reference, item: Object | None, signer: SignerObject) -> Wait | Blocked | None:
        """An object is another server's if it has entries, calls none of our hosts, and has none of our CAs.

        A copied example or a wrong Service name is enough to name one, and our CA must not land in it. The
        last clause keeps an object ours while its Service is being renamed.
        """
        entries, (target,) = place.entries(item) if item else [], self.definition.targets
        if place in self.written_by_host:
            return None if entries else Wait(Reason.NOT_FOUND, "its program has registered no webhook in it")
        if not entries or any(target.serves(entry.host) for entry in entries):
            return None
        held = (ca for value in {entry.ca_bundle for entry in entries} for ca in certificates_in(value))
        if any(self._is_our_ca(ca, signer) for ca in held):
            return None
        # Of a Service's four names, the API server calls the one that ends in `.svc`.
        ours = next((host for host in target.hostnames if host.endswith(".svc")), target.hostnames[0])
        cause = (
            f"it calls {entries[0].host}, and the certificate is for {ours}, "
            "so it may be another server's, and is left as it is"
        )
        remedy = "correct `service` or `hostnames`, or take the object out of `inject`"
        return Blocked.by(Fault(Reason.WRONG_NAMES, cause, remedy))

    def _is_our_ca(self, ca: Certificate, signer: SignerObject) -> bool:
        """A CA that we generated has the signer's name, so it is known even after the Secret is lost."""
        content = signer.content
        if isinstance(content, CaState) and ca in content.own:
            return True
        if isinstance(content, UnmanagedSecret) and content.pair and ca == content.pair.leaf:
            return True
        return is_generated_for(self.definition.signer, ca)


async def _read(client: Client, query: Query, wait: StartWait) -> Object | Fault | None:
    try:
        return next(iter((await client.list(query)).items), None)
    except ReloaderError as error:
        wait.log_once(error.fault)
        return error.fault

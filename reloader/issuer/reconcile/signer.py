"""The controller of a signer Secret, which also runs those of its bundles and targets."""

import asyncio
from collections.abc import Hashable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from reloader.errors import Reason, ReloaderError
from reloader.issuer.config.definitions import Definition, Name
from reloader.issuer.decide import rotation, schedule
from reloader.issuer.decide.decision import IssuerReason
from reloader.issuer.decide.observed import BundleObject, TargetObject
from reloader.issuer.reconcile.bundle import BundleController
from reloader.issuer.reconcile.controller import Context, Controller, DefinitionFaults, key_for
from reloader.issuer.reconcile.target import TargetController
from reloader.issuer.stored.ca_state import (
    STATE,
    CaState,
    ManagedCa,
    UnmanagedSecret,
    read_signer,
    write_signer,
)
from reloader.kube.resources import SECRETS, Object, same_version
from reloader.pki.pair import CERT, KEY
from reloader.tasks import Background, forever

#: Targets of one definition that are written at a time.
CONCURRENT_WRITES = 8

_UNKNOWN = UnmanagedSecret(reason=Reason.WAITING, message="it cannot be read")


@dataclass(frozen=True)
class _ParsedSecret:
    """One version of the signer Secret, parsed once for all the definition's controllers."""

    secret: Object | None
    is_external: bool = False

    @cached_property
    def content(self) -> CaState | UnmanagedSecret | ReloaderError:
        try:
            return read_signer(self.secret, is_external=self.is_external)
        except ReloaderError as error:
            return error


class SignerController(Controller[rotation.Facts, rotation.SignerDecision]):
    UPDATE_REQUIRED = "SignerUpdateRequired"

    def __init__(self, context: Context, definition: Definition, watches: int, distrusted: set[str]) -> None:
        """The first `watches` targets are watched. Fingerprints that the Secret distrusts are added
        to `distrusted`, which outlives this controller."""
        faults = DefinitionFaults(definition.signer)
        name = definition.signer
        super().__init__(context, faults, SECRETS, name.namespace, name.name, [CERT, KEY, STATE])
        self.definition, self.watches, self.faults = definition, watches, faults.by_object
        self._distrusted = distrusted
        self._parsed = _ParsedSecret(None)
        #: The staged CA, and when this process first saw it.
        self._staged: tuple[ManagedCa | None, datetime | None] = (None, None)
        #: Each target as it was last read. Its controller keeps this current.
        self.targets: dict[Name, TargetObject] = {}
        #: The targets whose decision may change with a bundle.
        self.waiting: set[TargetController] = set()
        self._has_read_all = False
        write_slot = asyncio.Semaphore(CONCURRENT_WRITES)
        self._bundles = [BundleController(context, faults, self, place) for place in definition.places]
        leaves = [
            TargetController(context, faults, self, target, index < watches, write_slot)
            for index, target in enumerate(definition.targets)
        ]
        self.members: list[Controller[Any, Any]] = [self, *self._bundles, *leaves]

    async def run_all(self) -> None:
        self._faults_changed()
        async with Background(*(each.run for each in self.members)):
            await forever()

    async def finish_all(self) -> None:
        """One controller's write gives another work, so they must all be finished at one moment."""
        while unfinished := [each for each in self.members if not each.is_finished]:
            for each in unfinished:
                await each.finish()

    async def first_reads(self) -> None:
        """An object that has not been read yet must not be taken for one that is absent."""
        for each in () if self._has_read_all else self.members:
            await each.object.view.tried.wait()
        self._has_read_all = True

    def bundles(self) -> list[BundleObject]:
        return [each.known for each in self._bundles]

    def bundle_changed(self) -> None:
        self.wake()
        for each in self.waiting:
            each.wake()

    def target_changed(self) -> None:
        """A bundle that waits for the signer to record a CA may now have no need of it."""
        for each in self._bundles:
            if each.decision.reason is Reason.WAITING:
                each.wake()

    async def signer(self, *, live: bool) -> CaState | UnmanagedSecret:
        """The state that bundles and targets follow. While it is unusable, they write nothing."""
        if self.object.error:
            return _UNKNOWN
        content = self._read(await self.object.fetch() if live else self.object.item)
        if isinstance(content, CaState) and content.fingerprints.isdisjoint(self._distrusted):
            return content
        return _UNKNOWN

    def _read(self, secret: Object | None) -> CaState | UnmanagedSecret | ReloaderError:
        if not same_version(secret, self._parsed.secret):
            self._parsed = _ParsedSecret(secret, self.definition.is_external)
            if not isinstance(self._parsed.content, ReloaderError):
                self._distrusted |= self._parsed.content.distrusted
        return self._parsed.content

    async def _gather(self, now: datetime, *, live: bool) -> rotation.Facts:
        await self.first_reads()
        found = await asyncio.gather(*(each.fetch() for each in self._bundles)) if live else self.bundles()
        secret = await self.object.fetch() if live else self.object.item
        stored = self._read(secret)
        if isinstance(stored, ReloaderError):
            raise stored.with_traceback(None)
        staged = stored.staged if isinstance(stored, CaState) else None
        if staged != self._staged[0] or (self.fault and not self.decision.fault):
            self._staged = (staged, now)  # Time lost to another fault does not make it overdue.
        return rotation.Facts(
            definition=self.definition,
            settle=self._context.settings.settle,
            secret=secret,
            stored=stored,
            bundles=found,
            targets=self.targets.values(),
            staged_since=self._staged[1],
            distrusted=frozenset(self._distrusted),
            tolerate_other_config=self._config_backoff.holds(now),
        )

    def _decide(self, facts: rotation.Facts, now: datetime) -> rotation.SignerDecision:
        if isinstance(facts.stored, CaState):
            metrics, name, ca = self._context.metrics, self.definition.signer, facts.stored.stored_ca
            due = schedule.ca_renewal(ca.certificate, self.definition.profile, facts.settle)
            if facts.stored.is_external:
                due = schedule.external_renewal(ca.certificate)
            metrics.expiration.labels("signer", name).set(ca.pair.info.not_after.timestamp())
            metrics.renewal.labels("signer", name).set(due.timestamp())
            metrics.staged.labels(name).set(facts.stored.staged is not None)
        return rotation.decide(facts, now)

    async def _apply(self, facts: rotation.Facts, decision: rotation.SignerDecision) -> None:
        key = await key_for(decision, self.definition.profile)
        signer = rotation.carry_out(decision, self.definition, key, self._context.now())
        await self.object.store(write_signer(signer, self.definition.signer, facts.secret))
        before = facts.stored.current if isinstance(facts.stored, CaState) else None
        if signer.current != before and decision.reason is not IssuerReason.ADOPTED:
            self._context.metrics.rotations.labels("signer", self.definition.signer).inc()

    def _goal(self, facts: rotation.Facts, decision: rotation.SignerDecision) -> Hashable:
        if isinstance(facts.stored, UnmanagedSecret):
            return "a signer"
        return "its annotations" if decision.signer == facts.stored else None

    def _is_pending(self) -> bool:
        return self.decision.reason not in (Reason.UP_TO_DATE, Reason.ENDING, IssuerReason.CONTESTED)

    def _changed(self) -> None:
        for each in self.members:
            each.wake()

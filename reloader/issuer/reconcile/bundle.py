"""The controller of a bundle in a ConfigMap or Secret, or of an object's caBundles."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TYPE_CHECKING

from reloader.errors import Reason, ReloaderError
from reloader.issuer.config.definitions import BundleKey, Place
from reloader.issuer.decide import bundles
from reloader.issuer.decide.bundles import BundleObject
from reloader.issuer.decide.decision import Decision
from reloader.issuer.reconcile.controller import Context, Controller, DefinitionFaults
from reloader.issuer.stored.ca_state import CaState, UnmanagedSecret
from reloader.kube.resources import same_version

if TYPE_CHECKING:
    from reloader.issuer.reconcile.signer import SignerController


@dataclass(frozen=True)
class _BundleFacts:
    bundle: BundleObject
    signer: CaState | UnmanagedSecret

    @property
    def wanted(self) -> bytes:
        assert isinstance(self.signer, CaState)
        return self.signer.bundle_for(str(self.bundle))


class BundleController(Controller[_BundleFacts, Decision]):
    UPDATE_REQUIRED = "CABundleUpdateRequired"

    def __init__(
        self, context: Context, faults: DefinitionFaults, owner: "SignerController", place: Place
    ) -> None:
        if isinstance(place, BundleKey):
            super().__init__(context, faults, place.resource, place.name.namespace, place.name.name)
        else:
            super().__init__(context, faults, place.resource, None, place.name)
            # Events about an object with no namespace go to `default`, where we need have no rights.
            self._subject = owner.object
        self._owner = owner
        self._latest = BundleObject(place)

    async def bundle(self, *, live: bool) -> BundleObject:
        """For the signer's decision. A lasting fault is returned as a fact, not raised."""
        try:
            bundle = await self._read(live=live)
        except ReloaderError as error:
            if self.object.error is None and error.reason is not Reason.FORBIDDEN:
                raise  # No watch event marks the end of a passing fault, so the signer must retry.
            return BundleObject(self._latest.place, unreadable=str(error))
        return replace(bundle, unwritable=str(self.fault)) if self.is_stuck else bundle

    async def _read(self, *, live: bool) -> BundleObject:
        if self.object.error:
            raise self.object.error.with_traceback(None)
        item = await self.object.fetch() if live else self.object.item
        if not same_version(item, self._latest.item):
            self._latest = BundleObject(self._latest.place, item)
        return self._latest

    async def _gather(self, now: datetime, *, live: bool) -> _BundleFacts:
        return _BundleFacts(await self._read(live=live), await self._owner.signer(live=live))

    def _decide(self, facts: _BundleFacts, now: datetime) -> Decision:
        return bundles.decide(facts.bundle, facts.signer)

    async def _apply(self, facts: _BundleFacts, decision: Decision) -> None:
        place, item = facts.bundle.place, facts.bundle.item
        if isinstance(place, BundleKey):
            await self.object.store(bundles.holding(place, item, facts.wanted))
        else:
            assert item is not None
            await self.object.patch(bundles.injection(place, item, facts.wanted))

    def _goal(self, facts: _BundleFacts, decision: Decision) -> Hashable:
        return facts.wanted

    def _changed(self) -> None:
        self.wake()
        self._owner.wake()

    def _faults_changed(self) -> None:
        super()._faults_changed()
        self._owner.wake()

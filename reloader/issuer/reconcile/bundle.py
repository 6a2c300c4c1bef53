"""The controller of a bundle in a ConfigMap or Secret, or of an object's caBundles."""

from collections.abc import Hashable
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING

from reloader.errors import Reason, ReloaderError
from reloader.issuer.config.definitions import BundleKey, Place
from reloader.issuer.decide import bundles
from reloader.issuer.decide.observed import BundleObject
from reloader.issuer.reconcile.controller import Context, Controller, DefinitionFaults
from reloader.kube.resources import Object, same_version

if TYPE_CHECKING:
    from reloader.issuer.reconcile.signer import SignerController


class BundleController(Controller[bundles.Facts, bundles.BundleDecision]):
    UPDATE_REQUIRED = "CABundleUpdateRequired"

    def __init__(
        self, context: Context, faults: DefinitionFaults, owner: "SignerController", place: Place
    ) -> None:
        if isinstance(place, BundleKey):
            super().__init__(
                context, faults, place.resource, place.name.namespace, place.name.name, [place.key]
            )
        else:
            super().__init__(context, faults, place.resource, None, place.name, ["caBundle"])
            # Events about an object with no namespace go to `default`, where we need have no rights.
            self._subject = owner.object
        self._owner = owner
        self._latest = BundleObject(place)

    @property
    def known(self) -> BundleObject:
        """For the others' decisions: the watch's copy, with any lasting fault as a fact."""
        if self.object.error:
            return BundleObject(self._latest.place, unreadable=str(self.object.error))
        return self._with_fault(self._see(self.object.item))

    async def fetch(self) -> BundleObject:
        """The same, from the API server."""
        try:
            return self._with_fault(await self._read(live=True))
        except ReloaderError as error:
            if self.object.error is None and error.reason is not Reason.FORBIDDEN:
                raise  # No watch event marks the end of a passing fault, so the signer must retry.
            return BundleObject(self._latest.place, unreadable=str(error))

    def _with_fault(self, bundle: BundleObject) -> BundleObject:
        return replace(bundle, unwritable=str(self.fault)) if self.is_stuck else bundle

    async def _read(self, *, live: bool) -> BundleObject:
        if self.object.error:
            raise self.object.error.with_traceback(None)
        return self._see(await self.object.fetch() if live else self.object.item)

    def _see(self, item: Object | None) -> BundleObject:
        if self._latest.watched_since is None or not same_version(item, self._latest.item):
            self._latest = self._latest.seeing(item, self._context.now())
        return self._latest

    async def _gather(self, now: datetime, *, live: bool) -> bundles.Facts:
        await self._owner.first_reads()
        return bundles.Facts(
            bundle=await self._read(live=live),
            signer_name=self._owner.definition.signer,
            targets=list(self._owner.targets.values()),
            signer=await self._owner.signer(live=live),
        )

    def _decide(self, facts: bundles.Facts, now: datetime) -> bundles.BundleDecision:
        return bundles.decide(facts, now)

    async def _apply(self, facts: bundles.Facts, decision: bundles.BundleDecision) -> None:
        place, item = facts.bundle.place, facts.bundle.item
        if isinstance(place, BundleKey):
            await self.object.store(bundles.holding(place, item, decision.wanted))
        else:
            assert item is not None
            await self.object.patch(bundles.injection(place, item, decision.wanted))

    def _goal(self, facts: bundles.Facts, decision: bundles.BundleDecision) -> Hashable:
        return decision.wanted

    def _changed(self) -> None:
        if self.object.error is None:
            self._see(self.object.item)  # Every version counts, even one that is mended before a decision.
        self.wake()
        self._owner.bundle_changed()

    def _faults_changed(self) -> None:
        super()._faults_changed()
        self._owner.bundle_changed()

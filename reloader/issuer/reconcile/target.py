"""The controller of a target Secret."""

import asyncio
from collections.abc import Hashable
from datetime import datetime
from typing import TYPE_CHECKING

from reloader.errors import Reason
from reloader.issuer.config.definitions import Target
from reloader.issuer.decide import targets
from reloader.issuer.decide.decision import IssuerReason
from reloader.issuer.decide.observed import TargetObject
from reloader.issuer.reconcile.controller import Context, Controller, DefinitionFaults, key_for
from reloader.issuer.stored.ca_state import CaState
from reloader.kube.resources import SECRETS

if TYPE_CHECKING:
    from reloader.issuer.reconcile.signer import SignerController


class TargetController(Controller[targets.Facts, targets.TargetDecision]):
    UPDATE_REQUIRED = "TargetUpdateRequired"

    def __init__(
        self,
        context: Context,
        faults: DefinitionFaults,
        owner: "SignerController",
        target: Target,
        watch: bool,
        write_slot: asyncio.Semaphore,
    ) -> None:
        name, fields = target.secret, list(filter(None, vars(target.keys).values()))
        super().__init__(
            context, faults, SECRETS, name.namespace, name.name, fields, watch=watch, write_slot=write_slot
        )
        self._owner, self._target = owner, target

    async def _gather(self, now: datetime, *, live: bool) -> targets.Facts:
        await self._owner.first_reads()
        secret = await self.object.fetch() if live else self.object.item
        return targets.Facts(
            present=TargetObject(self._target, secret),
            identity=self._context.settings.identity,
            signer_name=self._owner.definition.signer,
            signer=await self._owner.signer(live=live),
            settle=self._context.settings.settle,
            bundles=self._owner.bundles(),
            tolerate_other_config=self._config_backoff.holds(now),
        )

    def _decide(self, facts: targets.Facts, now: datetime) -> targets.TargetDecision:
        decision = targets.decide(facts, now)
        if decision.fault or decision.reason is not Reason.UP_TO_DATE:
            self._owner.waiting.add(self)
        else:
            self._owner.waiting.discard(self)
        if decision.reason is Reason.WAITING:
            self._owner.wake()  # It may have a CA to record for this leaf.
        metrics, labels = self._context.metrics, ("target", self._target.secret)
        if decision.pair:
            metrics.expiration.labels(*labels).set(decision.pair.leaf.not_valid_after_utc.timestamp())
        if decision.look_again:
            metrics.renewal.labels(*labels).set(decision.look_again.timestamp())
        return decision

    async def _apply(self, facts: targets.Facts, decision: targets.TargetDecision) -> None:
        key = await key_for(decision, self._target.profile)
        await self.object.store(targets.carry_out(decision, facts, key, self._context.now()))
        if decision.issues:
            self._context.metrics.rotations.labels("target", self._target.secret).inc()

    def _goal(self, facts: targets.Facts, decision: targets.TargetDecision) -> Hashable:
        assert isinstance(facts.signer, CaState)
        if decision.reason is IssuerReason.DUE:
            return None
        return facts.signer.current, facts.signer.target_bundle, decision.fault

    def _goes_on_despite_a_fault(self) -> bool:
        return self.decision.reason is Reason.SETTLING

    def _changed(self) -> None:
        self._owner.targets[self._target.secret] = TargetObject(self._target, self.object.item)
        self._owner.target_changed()
        self.wake()

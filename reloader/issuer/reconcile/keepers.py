"""The keepers of a signer, a bundle and a target: what each gathers, and how it writes."""

import asyncio
from collections.abc import Hashable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from reloader.errors import Reason, ReloaderError
from reloader.issuer.config.definitions import Definition, Name, Place, Profile, Target
from reloader.issuer.decide import bundles, rotation, schedule, targets
from reloader.issuer.decide.bundles import Bundle
from reloader.issuer.decide.decision import Cause, Verdict
from reloader.issuer.reconcile.controller import Context, Health, Keeper
from reloader.issuer.stored.ca_state import Remains, Signer, read_signer, write_signer
from reloader.kube.resources import CONFIG_MAPS, SECRETS, Object, same_version
from reloader.pki.keys import PrivateKey, generate_key
from reloader.tasks import background, forever

#: Targets of one definition that are written at a time.
CONCURRENT_WRITES = 8

_UNKNOWN = Remains(reason=Reason.WAITING, message="it cannot be read")


@dataclass(frozen=True)
class _Version:
    """One version of the signer Secret, parsed once for all who ask."""

    secret: Object | None

    @cached_property
    def content(self) -> Signer | Remains | ReloaderError:
        try:
            return read_signer(self.secret)
        except ReloaderError as error:
            return error


class SignerKeeper(Keeper[rotation.Facts, rotation.Step]):
    """It also runs the keepers of its definition's bundles and targets."""

    UPDATE_REQUIRED = "SignerUpdateRequired"

    def __init__(self, context: Context, definition: Definition, watches: int, distrusted: set[str]) -> None:
        """The first `watches` targets are watched. `distrusted` is the process's own, and grows."""
        health = Health(definition.signer)
        super().__init__(context, health, SECRETS, definition.signer.namespace, definition.signer.name)
        self.definition, self.faults = definition, health.faults
        self._distrusted = distrusted
        self._version = _Version(None)
        turn = asyncio.Semaphore(CONCURRENT_WRITES)
        self._bundles = [BundleKeeper(context, health, self, place) for place in definition.places]
        leaves = [
            TargetKeeper(context, health, self, target, index < watches, turn)
            for index, target in enumerate(definition.targets)
        ]
        self.members: list[Keeper[Any, Any]] = [self, *self._bundles, *leaves]

    async def run_all(self) -> None:
        self._health_changed()
        async with background(*(each.run for each in self.members)):
            await forever()

    async def finish_all(self) -> None:
        """One keeper's write gives another work, so they must all be finished at one moment."""
        while unfinished := [each for each in self.members if not each.is_finished]:
            for each in unfinished:
                await each.finish()

    async def signer(self, *, live: bool) -> Signer | Remains:
        """What bundles and targets follow. They rest while it is in doubt, and this keeper says why."""
        if self.tracked.error:
            return _UNKNOWN
        content = self._read(await self.tracked.fetch() if live else self.tracked.item)
        if isinstance(content, Signer) and content.fingerprints.isdisjoint(self._distrusted):
            return content
        return _UNKNOWN

    def _read(self, secret: Object | None) -> Signer | Remains | ReloaderError:
        if not same_version(secret, self._version.secret):
            self._version = _Version(secret)
            if not isinstance(self._version.content, ReloaderError):
                self._distrusted |= self._version.content.distrusted
        return self._version.content

    async def _gather(self, now: datetime, *, live: bool) -> rotation.Facts:
        for each in self._bundles:
            await each.tracked.view.tried.wait()
        found = await asyncio.gather(*(each.bundle(live=live) for each in self._bundles))
        secret = await self.tracked.fetch() if live else self.tracked.item
        stored = self._read(secret)
        if isinstance(stored, ReloaderError):
            raise stored.with_traceback(None)
        return rotation.Facts(
            definition=self.definition,
            settle=self._context.settings.settle,
            secret=secret,
            stored=stored,
            bundles=found,
            distrusted=frozenset(self._distrusted),
            tolerant=self._truce.holds(now),
        )

    def _decide(self, facts: rotation.Facts, now: datetime) -> rotation.Step:
        if isinstance(facts.stored, Signer):
            metrics, name, ca = self._context.metrics, self.definition.signer, facts.stored.foremost
            due = schedule.ca_renewal(ca.certificate, self.definition.profile, facts.settle)
            metrics.expiration.labels("signer", name).set(ca.pair.info.not_after.timestamp())
            metrics.renewal.labels("signer", name).set(due.timestamp())
            metrics.staged.labels(name).set(facts.stored.staged is not None)
        return rotation.decide(facts, now)

    async def _apply(self, facts: rotation.Facts, verdict: rotation.Step) -> None:
        key = await _key_for(verdict, self.definition.profile)
        signer = rotation.carry_out(verdict, self.definition, key, datetime.now(UTC))
        await self.tracked.store(write_signer(signer, self.definition.signer, facts.secret))
        before = facts.stored.current if isinstance(facts.stored, Signer) else None
        if signer.current != before and verdict.reason is not Cause.ADOPTED:
            self._context.metrics.rotations.labels("signer", self.definition.signer).inc()

    def _goal(self, facts: rotation.Facts, verdict: rotation.Step) -> Hashable:
        if isinstance(facts.stored, Remains):
            return "a signer"
        return "its marks" if verdict.signer == facts.stored else None

    def _is_pending(self) -> bool:
        return self.verdict.reason not in (Reason.UP_TO_DATE, Cause.CONTESTED)

    def _changed(self) -> None:
        for each in self.members:
            each.wake()


@dataclass(frozen=True)
class _BundleFacts:
    bundle: Bundle
    signer: Signer | Remains

    @property
    def wanted(self) -> bytes:
        assert isinstance(self.signer, Signer)
        return self.signer.bundle_for(str(self.bundle))


class BundleKeeper(Keeper[_BundleFacts, Verdict]):
    UPDATE_REQUIRED = "CABundleUpdateRequired"

    def __init__(self, context: Context, health: Health, owner: SignerKeeper, place: Place) -> None:
        if isinstance(place, Name):
            super().__init__(context, health, CONFIG_MAPS, place.namespace, place.name)
        else:
            super().__init__(context, health, place.resource, None, place.name)
            # Events about an object with no namespace go to `default`, where we need have no rights.
            self._subject = owner.tracked
        self._owner = owner
        self._latest = Bundle(place)

    async def bundle(self, *, live: bool) -> Bundle:
        """For the signer's decision, in which a fault of this object is one more fact."""
        try:
            bundle = await self._read(live=live)
        except ReloaderError as error:
            if self.tracked.error is None and error.reason is not Reason.FORBIDDEN:
                raise  # It may pass, and no watch would say when.
            return Bundle(self._latest.place, unreadable=str(error))
        return replace(bundle, unwritable=str(self.fault)) if self.is_stuck else bundle

    async def _read(self, *, live: bool) -> Bundle:
        if self.tracked.error:
            raise self.tracked.error.with_traceback(None)
        item = await self.tracked.fetch() if live else self.tracked.item
        if not same_version(item, self._latest.item):
            self._latest = Bundle(self._latest.place, item)
        return self._latest

    async def _gather(self, now: datetime, *, live: bool) -> _BundleFacts:
        return _BundleFacts(await self._read(live=live), await self._owner.signer(live=live))

    def _decide(self, facts: _BundleFacts, now: datetime) -> Verdict:
        return bundles.decide(facts.bundle, facts.signer)

    async def _apply(self, facts: _BundleFacts, verdict: Verdict) -> None:
        place, item = facts.bundle.place, facts.bundle.item
        if isinstance(place, Name):
            await self.tracked.store(bundles.config_map(place, item, facts.wanted))
        else:
            assert item is not None
            await self.tracked.patch(bundles.injection(place, item, facts.wanted))

    def _goal(self, facts: _BundleFacts, verdict: Verdict) -> Hashable:
        return facts.wanted

    def _changed(self) -> None:
        self.wake()
        self._owner.wake()

    def _health_changed(self) -> None:
        super()._health_changed()
        self._owner.wake()


class TargetKeeper(Keeper[targets.Facts, targets.Step]):
    UPDATE_REQUIRED = "TargetUpdateRequired"

    def __init__(
        self,
        context: Context,
        health: Health,
        owner: SignerKeeper,
        target: Target,
        watch: bool,
        turn: asyncio.Semaphore,
    ) -> None:
        name = target.secret
        super().__init__(context, health, SECRETS, name.namespace, name.name, watch=watch, turn=turn)
        self._owner, self._target = owner, target

    async def _gather(self, now: datetime, *, live: bool) -> targets.Facts:
        secret = await self.tracked.fetch() if live else self.tracked.item
        return targets.Facts(
            target=self._target,
            identity=self._context.settings.identity,
            secret=secret,
            signer=await self._owner.signer(live=live),
            tolerant=self._truce.holds(now),
        )

    def _decide(self, facts: targets.Facts, now: datetime) -> targets.Step:
        step = targets.decide(facts, now)
        metrics, labels = self._context.metrics, ("target", self._target.secret)
        if step.pair:
            metrics.expiration.labels(*labels).set(step.pair.leaf.not_valid_after_utc.timestamp())
        if step.look_again:
            metrics.renewal.labels(*labels).set(step.look_again.timestamp())
        return step

    async def _apply(self, facts: targets.Facts, verdict: targets.Step) -> None:
        key = await _key_for(verdict, self._target.profile)
        await self.tracked.store(targets.carry_out(verdict, facts, key, datetime.now(UTC)))
        if verdict.issues:
            self._context.metrics.rotations.labels("target", self._target.secret).inc()

    def _goal(self, facts: targets.Facts, verdict: targets.Step) -> Hashable:
        assert isinstance(facts.signer, Signer)
        return None if verdict.reason is Cause.DUE else (facts.signer.current, facts.signer.own_bundle)


async def _key_for(verdict: Verdict, profile: Profile) -> PrivateKey | None:
    return await asyncio.to_thread(generate_key, profile.key) if verdict.issues else None

"""A staged CA's way to signing: it reaches every bundle, settles there, and is promoted."""

from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from reloader.errors import Fault, Reason
from reloader.issuer.rules import schedule
from reloader.issuer.rules.objects import BundleObject, TargetObject
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import IssuerReason, Step, blocked, earliest, first_step, settling
from reloader.issuer.rules.transitions import SignerCase, promoted
from reloader.issuer.stored import targets
from reloader.issuer.stored.ca_state import BundleSighting, ManagedCa
from reloader.pki.go.certificate import AnyCertificate, Parsed, parse
from reloader.pki.info import rfc3339


@dataclass(frozen=True)
class _TargetCas:
    """With no bundle, clients learn of a CA only from the targets' `ca` keys. These count as one bundle."""

    snapshot: Snapshot
    staged: Parsed
    version = ""

    @cached_property
    def _lagging(self) -> TargetObject | None:
        return next(filter(self._lags, self.snapshot.last_targets_first), None)

    @property
    def fault(self) -> Fault | None:
        lagging = self._lagging
        return lagging.fault.about(str(lagging.target.secret)) if lagging and lagging.fault else None

    def holds(self, ca: AnyCertificate) -> bool:
        return self._lagging is None

    def is_at(self, version: str) -> bool:
        return True

    def regained(self, ca: AnyCertificate) -> datetime | None:
        return None

    def _lags(self, present: TargetObject) -> bool:
        """No client reads a CA of ours from a Secret that we have never written."""
        is_read = present.target.keys.ca and targets.is_marked(present.item)
        return bool(is_read) and self.staged not in present.cas

    def __str__(self) -> str:
        return "targets"


_Awaited = BundleObject | _TargetCas


@dataclass(frozen=True)
class _Progress:
    case: SignerCase
    staged: ManagedCa

    @cached_property
    def awaited(self) -> list[_Awaited]:
        snapshot = self.case.snapshot
        bundles: list[_Awaited] = [bundle for bundle in snapshot.bundles.values() if self._is_awaited(bundle)]
        if bundles or not (self.case.state.current and snapshot.targets):
            return bundles
        return [_TargetCas(snapshot, parse(self.staged.certificate))]

    @cached_property
    def lagging(self) -> list[_Awaited]:
        return [bundle for bundle in self.awaited if not bundle.holds(self.staged.certificate)]

    @cached_property
    def faults(self) -> list[str]:
        return [f"{bundle}: {bundle.fault}" for bundle in self.lagging if bundle.fault]

    @cached_property
    def sightings(self) -> dict[str, BundleSighting]:
        """One from the future was made by a wrong clock, and would hold the rotation up."""
        latest = self.case.now + schedule.CLOCK_SKEW
        return {place: seen for place, seen in self.case.state.sightings.items() if seen.since <= latest}

    @cached_property
    def unsighted(self) -> list[_Awaited]:
        """A bundle whose CAs have changed since its sighting may have been without this one for a while."""
        return [
            bundle
            for bundle in self.awaited
            if str(bundle) not in self.sightings or not bundle.is_at(self.sightings[str(bundle)].version)
        ]

    @cached_property
    def settled_at(self) -> datetime:
        # Count every sighting: another replica's config may name bundles that ours does not.
        starts = [sighting.since for sighting in self.sightings.values()]
        starts += filter(None, (bundle.regained(self.staged.certificate) for bundle in self.awaited))
        settle = self.case.snapshot.definition.settle
        return max([self.staged.pair.info.not_before, *(start + settle for start in starts)])

    @cached_property
    def deadline(self) -> datetime | None:
        """When the old CA's end forces the promotion."""
        old = self.case.state.current
        return schedule.last_call(old.certificate, is_blocked=bool(self.faults)) if old else None

    def _is_awaited(self, bundle: BundleObject) -> bool:
        state = self.case.state
        if bundle.unreadable:
            return True
        if state.current:
            return bool(bundle.slots)
        # A first CA does not wait for a bundle with no other CA, since no admission can depend on that one.
        # Waiting could also deadlock: a fail-closed webhook with no leaf yet may refuse the write to it.
        earlier = (*bundle.unexpired(self.case.now), *state.inherited.get(str(bundle), ()))
        return bool(bundle.slots) and any(ca != parse(self.staged.certificate) for ca in earlier)


def ca_is_staged(case: SignerCase) -> Step | None:
    if case.state.staged is None:
        return None
    progress = _Progress(case, case.state.staged)
    if step := first_step((_has_settled, _old_ca_is_ending, _bundle_is_at_fault), progress):
        return step
    step = _bundle_lags(progress) or _has_reached_every_bundle(progress) or _is_settling(progress)
    step = replace(step, look_again=earliest(step.look_again, progress.deadline))
    return _with_any_delay(step, progress)


def _has_settled(progress: _Progress) -> Step | None:
    if progress.lagging or progress.unsighted or progress.case.now < progress.settled_at:
        return None
    return _promote(progress, IssuerReason.SETTLED, "every bundle has held it for the settle time")


def _old_ca_is_ending(progress: _Progress) -> Step | None:
    if progress.deadline is None or progress.case.now < progress.deadline:
        return None
    why = "the old CA is about to expire, and its successor has not settled"
    return _promote(progress, IssuerReason.FORCED, why)


def _bundle_is_at_fault(progress: _Progress) -> Step | None:
    if not progress.faults:
        return None
    deadline = progress.deadline
    until = f"until {rfc3339(deadline)} at the latest" if deadline else "until that is repaired"
    return blocked(f"the staged CA waits {until}, for {progress.faults[0]}", look_again=deadline)


def _bundle_lags(progress: _Progress) -> Step | None:
    if not progress.lagging:
        return None
    return Step(Reason.WAITING, f"the staged CA is not yet in {progress.lagging[0]}")


def _has_reached_every_bundle(progress: _Progress) -> Step | None:
    if not progress.unsighted:
        return None
    case = progress.case
    new = {str(bundle): BundleSighting(bundle.version, case.now) for bundle in progress.unsighted}
    message = "every bundle holds the staged CA; letting it settle"
    return case.store(
        IssuerReason.PUBLISHED, message, replace(case.state, sightings=progress.sightings | new)
    )


def _is_settling(progress: _Progress) -> Step:
    return settling(f"the staged CA signs from {rfc3339(progress.settled_at)}", progress.settled_at)


def _with_any_delay(step: Step, progress: _Progress) -> Step:
    snapshot, now = progress.case.snapshot, progress.case.now
    since = max(snapshot.staged_since or now, progress.staged.pair.info.not_before)
    overdue = schedule.rotation_overdue(since, snapshot.definition.settle)
    if now >= overdue:
        cause = "the rotation is overdue, since a bundle's CAs keep changing"
        return replace(step, fault=Fault(Reason.WAITING, cause, "stop the other writer"), is_timed=False)
    return replace(step, look_again=earliest(step.look_again, overdue)) if progress.lagging else step


def _promote(progress: _Progress, reason: IssuerReason, why: str) -> Step:
    case = progress.case
    after = promoted(replace(case.state, request=None), case.profile, case.now)
    return case.store(reason, f"{why}; promoting the CA {progress.staged.pair.info}", after)

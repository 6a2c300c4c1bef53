"""What a bundle, or an object's caBundles, should hold. `CHECKS` has the rules in their order."""

from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from reloader.errors import Reason
from reloader.issuer.config.definitions import BundleKey
from reloader.issuer.rules.inherit import to_inherit
from reloader.issuer.rules.objects import BundleObject
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import IssuerReason, Step, Write, blocked, earliest, first_step, immutable
from reloader.issuer.stored import bundles
from reloader.issuer.stored.ca_state import CaState, ForeignCas
from reloader.kube.cabundles import API_SERVICES, CRDS, Reference
from reloader.kube.resources import Object
from reloader.pki.go.certificate import parse


@dataclass(frozen=True)
class BundleCase:
    snapshot: Snapshot
    bundle: BundleObject
    state: CaState
    now: datetime

    @cached_property
    def unrecorded(self) -> ForeignCas:
        name, targets = self.snapshot.definition.signer, self.snapshot.targets.values()
        return to_inherit(self.bundle, name, self.state, targets, self.now)

    @cached_property
    def wanted(self) -> dict[str, bytes]:
        """By each slot's pointer."""
        value = self.state.bundle_for(str(self.bundle), self.unrecorded)
        return {slot.pointer: value for slot in self.bundle.slots}

    def written(self) -> Object:
        place, item = self.bundle.place, self.bundle.item
        if isinstance(place, BundleKey):
            return bundles.holding(place, item, self.wanted)
        assert item is not None
        return bundles.injected(item, self.wanted)

    def write(self, reason: Reason | IssuerReason, message: str, *, is_urgent: bool = False) -> Step:
        return Step(reason, message, Write(lambda _key, _now: self.written(), is_urgent=is_urgent))


def plan_bundle(snapshot: Snapshot, bundle: BundleObject, now: datetime) -> Step:
    if step := first_step((has_no_slot, holds_a_key), bundle):
        return step
    if (state := snapshot.state) is None:
        return Step(Reason.WAITING, "it stays as it is until there is a signer")
    case = BundleCase(snapshot, bundle, state, now)
    step = first_step(CHECKS, case) or Step(Reason.UP_TO_DATE)
    expiry = earliest(*(ca.not_after for ca in case.unrecorded))
    return replace(step, goal=state.own_bundle, look_again=earliest(step.look_again, expiry))


def has_no_slot(bundle: BundleObject) -> Step | None:
    if bundle.slots:
        return None
    message = _why_no_slot(bundle)
    return Step(Reason.NOT_FOUND, message, warning=message)


def holds_a_key(bundle: BundleObject) -> Step | None:
    if isinstance(bundle.place, BundleKey) and b"PRIVATE KEY" in bundle.values[0]:
        cause = f"its {bundle.place.key} holds a private key, and is left as it is"
        return blocked(cause, "name another `key`")
    return None


def has_unrecorded_cas(case: BundleCase) -> Step | None:
    """An external signer records nothing, so there the bundle itself remembers them until they expire."""
    if case.unrecorded and not case.state.is_external:
        return Step(Reason.WAITING, "it stays as it is until the signer has recorded its CAs")
    return None


def has_other_cas(case: BundleCase) -> Step | None:
    bundle = case.bundle
    if all(slot.value == case.wanted[slot.pointer] for slot in bundle.slots):
        return None
    if bundle.is_immutable:
        return immutable()
    if not any(bundle.values):
        note = ", in place of the API server's system roots" if isinstance(bundle.place, Reference) else ""
        reason = Reason.EMPTY if bundle.item else Reason.MISSING
        return case.write(reason, f"it holds no CA; writing the signer's{note}", is_urgent=True)
    needed = (*map(parse, case.state.own), *case.state.inherited.get(str(bundle), ()), *case.unrecorded)
    lacks_one = not all(map(bundle.holds, needed))
    return case.write(IssuerReason.OUT_OF_DATE, "its CAs differ; writing the signer's", is_urgent=lacks_one)


def lacks_its_label(case: BundleCase) -> Step | None:
    if isinstance(case.bundle.place, BundleKey) and case.written() != case.bundle.item:
        return case.write(IssuerReason.OUT_OF_DATE, "it lacks its label; adding it")
    return None


CHECKS = (has_unrecorded_cas, has_other_cas, lacks_its_label)


def _why_no_slot(bundle: BundleObject) -> str:
    if bundle.item is None:
        return "it does not exist; check its name under `inject`. The CAs are injected if it appears"
    if bundle.place.resource is CRDS:
        cause = "it has no conversion webhook"
    elif bundle.place.resource is not API_SERVICES:
        cause = "it lists no webhooks"
    elif bundle.item["spec"].get("service"):
        cause = "it sets insecureSkipTLSVerify"
    else:
        cause = "it names no Service"
    return f"{cause}, so it cannot hold a caBundle; the CAs are injected when that changes"

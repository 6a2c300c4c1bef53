"""What a bundle, or an object's caBundles, should hold. `CHECKS` has the rules in their order."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from reloader.errors import Reason
from reloader.issuer.config.definitions import BundleKey
from reloader.issuer.rules import distrust, keeping
from reloader.issuer.rules.inherit import to_inherit
from reloader.issuer.rules.objects import BundleObject, Slot
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import (
    IssuerReason,
    Step,
    Write,
    blocked,
    earliest,
    first_step,
    immutable,
    waiting_briefly,
)
from reloader.issuer.stored import bundles, copies, custody
from reloader.issuer.stored.ca_state import CaState, ForeignCas, as_bundle, fingerprint
from reloader.kube.cabundles import API_SERVICES, CRDS, Reference
from reloader.kube.resources import Object
from reloader.pki.go.certificate import parse
from reloader.pki.go.pool import certificates_in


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

    @property
    def has_distrusted_cas(self) -> bool:
        return distrust.is_in_bundle(self.bundle, self.snapshot.distrusted)

    @property
    def distrust_ends(self) -> datetime:
        return distrust.began(self.snapshot, self.state, self.now) + distrust.BUNDLES_WAIT

    @cached_property
    def lingering(self) -> dict[str, ForeignCas]:
        """By each slot's pointer, the distrusted CAs that stay for a moment."""
        if not self.has_distrusted_cas or self.now >= self.distrust_ends:
            return {}
        needed = {
            slot.pointer: distrust.still_needed(self.snapshot, slot, self.now) for slot in self.bundle.slots
        }
        return {pointer: cas for pointer, cas in needed.items() if cas}

    @cached_property
    def wanted(self) -> dict[str, bytes]:
        """By each slot's pointer."""
        return {slot.pointer: self._wanted_in(slot) for slot in self.bundle.slots}

    @cached_property
    def copies(self) -> keeping.Copying:
        if self.has_distrusted_cas:
            return copies.removal(self.bundle.data)
        return keeping.for_bundle(self.bundle, self.state, self.wanted)

    def kept_in(self, slot: Slot) -> ForeignCas:
        """The CAs of an entry whose server may be anyone's. They stay until they expire."""
        own = set(map(parse, self.state.own))
        live = (ca for ca in slot.cas if slot.is_uncovered and ca not in own and self.now < ca.not_after)
        return tuple(ca for ca in live if fingerprint(ca) not in self.snapshot.distrusted)

    def write(self, reason: Reason | IssuerReason, message: str, *, is_urgent: bool = False) -> Step:
        copied = self.copies
        if isinstance(copied, Step):
            return copied
        write = Write(lambda _key, _now: self._written(copied), is_urgent=is_urgent)
        return Step(reason, message + keeping.describe(copied), write)

    def _wanted_in(self, slot: Slot) -> bytes:
        lingering = self.lingering.get(slot.pointer, ())
        if its_own := self.kept_in(slot):
            return as_bundle((*self.state.own, *its_own, *lingering))
        return self.state.bundle_for(str(self.bundle), self.unrecorded + lingering)

    def _written(self, copied: Mapping[str, bytes]) -> Object:
        place, item = self.bundle.place, self.bundle.item
        if isinstance(place, BundleKey):
            return bundles.holding(place, item, {**copied, **self.wanted})
        assert item is not None
        return bundles.injected(item, self.wanted)


def plan_bundle(snapshot: Snapshot, bundle: BundleObject, now: datetime) -> Step:
    if bundle.anothers:
        return Step(bundle.anothers.reason, str(bundle.anothers), fault=bundle.anothers)
    if not bundle.slots:
        message = _why_no_slot(bundle)
        return Step(
            Reason.NOT_FOUND, message, warning="" if bundle.place in snapshot.definition.awaited else message
        )
    if refusal := holds_a_key(bundle):
        return refusal
    if (state := snapshot.state) is None:
        return Step(Reason.WAITING, "it stays as it is until there is a signer")
    case = BundleCase(snapshot, bundle, state, now)
    step = first_step(CHECKS, case) or Step(Reason.UP_TO_DATE)
    kept = (ca for slot in bundle.slots for ca in case.kept_in(slot))
    look_again = earliest(step.look_again, *(ca.not_after for ca in (*case.unrecorded, *kept)))
    return replace(step, goal=state.own_bundle, look_again=look_again, warning=_uncovered_hosts(bundle))


def holds_a_key(bundle: BundleObject) -> Step | None:
    if isinstance(bundle.place, BundleKey) and custody.holds_a_key(bundle.values[0]):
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
    lacks_one = any(
        set(certificates_in(case.wanted[slot.pointer])).difference(slot.cas) for slot in bundle.slots
    )
    is_urgent = lacks_one or case.has_distrusted_cas
    return case.write(IssuerReason.OUT_OF_DATE, "its CAs differ; writing the signer's", is_urgent=is_urgent)


def lacks_its_label(case: BundleCase) -> Step | None:
    if isinstance(case.bundle.place, BundleKey) and not bundles.is_marked(case.bundle.item):
        return case.write(IssuerReason.OUT_OF_DATE, "it lacks its label; adding it")
    return None


def keeps_a_distrusted_ca(case: BundleCase) -> Step | None:
    if not case.lingering:
        return None
    return waiting_briefly("it keeps a distrusted CA until the targets have new leaves", case.distrust_ends)


CHECKS = (has_unrecorded_cas, has_other_cas, lacks_its_label, keeps_a_distrusted_ca)


def _uncovered_hosts(bundle: BundleObject) -> str:
    hosts = sorted(
        {entry.host[:253] for entry in bundle.entries if not bundle.definition.targets_for(entry.host)}
    )
    if not (hosts and bundle.definition.servers):
        return ""
    named = ", ".join(hosts[:3]) + (f" and {len(hosts) - 3} more" if len(hosts) > 3 else "")
    return f"it calls {named}, which no target covers, so the trust of those entries is kept as it is"


def _why_no_slot(bundle: BundleObject) -> str:
    if bundle.entries:
        return _uncovered_hosts(bundle)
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

"""What a bundle, or an object's caBundles, should hold."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from reloader.errors import Reason
from reloader.issuer.config.definitions import BundleKey
from reloader.issuer.rules import backups, distrust, foreign_cas, leaving
from reloader.issuer.rules.goals import Goals
from reloader.issuer.rules.objects import BundleObject, Slot
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import (
    Blocked,
    IssuerReason,
    Rest,
    Step,
    Wait,
    blocked,
    immutable,
    waiting,
    writing,
)
from reloader.issuer.stored import bundles, copies, custody
from reloader.issuer.stored.ca_state import as_bundle
from reloader.issuer.stored.signer_secret import DONE
from reloader.kube.cabundles import API_SERVICES, CRDS, Reference
from reloader.pki.go.certificate import Parsed
from reloader.pki.go.pool import certificates_in


def out_of_reach(snapshot: Snapshot, bundle: BundleObject) -> Step | None:
    """The step of one that is not written, whatever the signer holds."""
    if bundle.anothers:
        return Blocked.by(bundle.anothers)
    if not bundle.slots:
        message, is_awaited = _why_no_slot(bundle), bundle.place in snapshot.definition.awaited
        absent = Wait(Reason.NOT_FOUND, message, warning="" if is_awaited else message)
        return leaving.LEFT if snapshot.definition.hand_back else absent
    if isinstance(bundle.place, BundleKey) and custody.holds_a_key(bundle.slots[0].value):
        return blocked(
            f"its {bundle.place.key} holds a private key, and is left as it is", "name another `key`"
        )
    return None


def plan_bundle(goals: Goals, bundle: BundleObject) -> Step:
    snapshot, state = goals.snapshot, goals.state
    if snapshot.definition.hand_back:
        return _in_a_hand_back(goals, bundle)
    # An external signer records nothing, so there the bundle itself remembers them until they expire.
    unrecorded = foreign_cas.unrecorded(snapshot, state, bundle)
    if unrecorded and not state.is_external:
        return Wait(Reason.WAITING, "it stays as it is until the signer has recorded its CAs")

    def theirs_in(slot: Slot) -> Iterable[Parsed]:
        if slot.is_uncovered:  # Its server may be anyone's.
            return filter(snapshot.is_live, slot.cas)
        return (*state.inherited.get(str(bundle), ()), *unrecorded)

    wanted = {
        slot.pointer: as_bundle((*state.own, *theirs_in(slot), *distrust.lingering(snapshot, state, slot)))
        for slot in bundle.slots
    }
    step = _write(goals, bundle, wanted) or _distrust_ends(goals, bundle) or Rest(Reason.UP_TO_DATE)
    if isinstance(step, Rest) and isinstance(bundle.place, BundleKey) and not bundles.is_marked(bundle.item):
        step = _storing(goals, bundle, wanted, IssuerReason.OUT_OF_DATE, "it lacks its label; adding it")
    return replace(step, warning=_uncovered_hosts(bundle)).looking_again(*_expiries(snapshot, bundle))


def _in_a_hand_back(goals: Goals, bundle: BundleObject) -> Step:
    """Others' CAs stay as they are. Those that are needed join them, and ours go once they may."""
    snapshot, state, place, is_marked = (
        goals.snapshot,
        goals.state,
        bundle.place,
        bundles.is_marked(bundle.item),
    )
    is_as_found = isinstance(place, BundleKey) and bundle.slots[0].value and not is_marked
    is_left = not goals.last_pending and (snapshot.signer.hand_back == DONE or is_as_found)
    dropped = frozenset() if goals.why_ours_stay else goals.leaving

    def wanted_in(slot: Slot) -> bytes:
        cas = {ca for ca in slot.cas if not snapshot.is_distrusted(ca)}
        cas.update(distrust.lingering(snapshot, state, slot))
        cas.update(
            ca for ca in (() if is_left else goals.joining) if ca in state.own or not slot.is_uncovered
        )
        return slot.value if cas - dropped == set(slot.cas) else as_bundle(cas - dropped)

    wanted = {slot.pointer: wanted_in(slot) for slot in bundle.slots}
    is_unfinished = is_marked or not goals.leaving.isdisjoint(bundle.cas)
    if isinstance(place, BundleKey) and is_unfinished and not goals.why_ours_stay:
        if bundle.is_immutable and not is_marked:
            return immutable()
        after = leaving.bundle_as_left(goals, bundle, place, wanted[place.key])
        return writing(IssuerReason.HANDING_BACK, "taking our CAs, copies and marks out", after)
    wait = _distrust_ends(goals, bundle) or (goals.why_ours_stay if is_unfinished else None)
    return _write(goals, bundle, wanted) or wait or leaving.LEFT


def _write(goals: Goals, bundle: BundleObject, wanted: dict[str, bytes]) -> Step | None:
    """`wanted` is by each slot's pointer. None if they all hold that already."""
    if all(slot.value == wanted[slot.pointer] for slot in bundle.slots):
        return None
    if bundle.is_immutable:
        return immutable()
    if not any(slot.value for slot in bundle.slots):
        note = ", in place of the API server's system roots" if isinstance(bundle.place, Reference) else ""
        reason = Reason.EMPTY if bundle.item else Reason.MISSING
        return _storing(goals, bundle, wanted, reason, f"it holds no CA; writing the signer's{note}")
    return _storing(goals, bundle, wanted, IssuerReason.OUT_OF_DATE, "its CAs differ; writing the signer's")


def _storing(
    goals: Goals, bundle: BundleObject, wanted: dict[str, bytes], reason: Reason | IssuerReason, message: str
) -> Step:
    has_distrusted = any(map(goals.snapshot.is_distrusted, bundle.cas))
    copied = copies.removal(bundle.data) if has_distrusted else backups.for_bundle(goals, bundle, wanted)
    if isinstance(copied, Blocked):
        return copied
    if isinstance(bundle.place, BundleKey):
        after = bundles.holding(bundle.place, bundle.item, {**copied, **wanted})
    else:
        assert bundle.item is not None
        after = bundles.injected(bundle.item, wanted)
    lacks_one = any(set(certificates_in(wanted[slot.pointer])).difference(slot.cas) for slot in bundle.slots)
    return writing(reason, message + backups.describe(copied), after, is_urgent=lacks_one or has_distrusted)


def _distrust_ends(goals: Goals, bundle: BundleObject) -> Wait | None:
    if not any(map(goals.snapshot.is_distrusted, bundle.cas)):
        return None
    until = distrust.began(goals.snapshot, goals.state) + distrust.DROP_WAIT
    return waiting("it keeps a distrusted CA until the targets have new leaves", until)


def _expiries(snapshot: Snapshot, bundle: BundleObject) -> list[datetime]:
    return [ca.not_after + snapshot.lead for ca in bundle.cas if not snapshot.has_expired(ca)]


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

"""The next step of a `bundle` or an `inject` object. Each slot gets our CAs, and keeps the inherited ones."""

from collections.abc import Iterable
from dataclasses import replace

from reloader.errors import Reason
from reloader.issuer.config.definitions import BundleKey
from reloader.issuer.rules import backups, distrust, foreign_cas
from reloader.issuer.rules.cluster_objects import BundleObject, Slot
from reloader.issuer.rules.goals import Goals
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import (
    HANDED_BACK,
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
from reloader.issuer.stored.backups import Values
from reloader.issuer.stored.bundles import injected, write_bundle
from reloader.issuer.stored.ca_state import as_bundle
from reloader.issuer.stored.pem_values import holds_a_key
from reloader.kube.cabundles import API_SERVICES, CRDS, Reference
from reloader.pki.cabundle import certificates_in
from reloader.pki.certificate import Certificate


def plan_bundle(goals: Goals, bundle: BundleObject) -> Step:
    snapshot, state = goals.snapshot, goals.state
    # An external signer records nothing, so there the bundle itself keeps its foreign CAs until they expire.
    unrecorded = foreign_cas.unrecorded(snapshot, state, bundle)
    if unrecorded and not state.is_external:
        return Wait(Reason.WAITING, "it stays as it is until the signer has recorded its CAs")

    def foreign_in(slot: Slot) -> Iterable[Certificate]:
        if slot.is_uncovered:  # Its server may be another team's.
            return filter(snapshot.is_live, slot.cas)
        return (*state.inherited.get(str(bundle), ()), *unrecorded)

    wanted = {
        slot.pointer: as_bundle((*state.own, *foreign_in(slot), *distrust.lingering(snapshot, state, slot)))
        for slot in bundle.slots
    }
    step = bring_to(goals, bundle, wanted)
    if step is None and isinstance(bundle.place, BundleKey) and not bundle.has_our_label:
        step = _write(goals, bundle, wanted, IssuerReason.OUT_OF_DATE, "it lacks its label; adding it")
    expiries = (snapshot.expiry(ca) for ca in bundle.cas if not snapshot.has_expired(ca))
    return replace(step or Rest(Reason.UP_TO_DATE), warning=_uncovered_hosts(bundle)).looking_again(*expiries)


def why_not_written(snapshot: Snapshot, bundle: BundleObject) -> Step | None:
    """Return the step of a bundle that is left alone whatever the signer holds."""
    if bundle.screened:
        return bundle.screened
    if not bundle.slots:
        message = _why_no_slot(bundle)
        return (
            HANDED_BACK if snapshot.definition.hand_back else Wait(Reason.NOT_FOUND, message, warning=message)
        )
    if isinstance(bundle.place, BundleKey) and holds_a_key(bundle.slots[0].value):
        cause = f"its {bundle.place.key} holds a private key, and is left as it is"
        return blocked(cause, "name another `key`")
    return None


def bring_to(goals: Goals, bundle: BundleObject, wanted: Values) -> Step | None:
    """Give each slot the value that `wanted` has for its pointer. Return None if nothing is left to do."""
    if all(slot.value == wanted[slot.pointer] for slot in bundle.slots):
        if not any(map(goals.snapshot.is_distrusted, bundle.cas)):
            return None
        until = distrust.began(goals.snapshot, goals.state) + distrust.DROP_WAIT
        return waiting("it keeps a distrusted CA until the targets have new leaves", until)
    if bundle.is_immutable:
        return immutable()
    if not any(slot.value for slot in bundle.slots):
        note = ", in place of the API server's system roots" if isinstance(bundle.place, Reference) else ""
        reason = Reason.EMPTY if bundle.item else Reason.MISSING
        return _write(goals, bundle, wanted, reason, f"it holds no CA; writing the signer's{note}")
    return _write(goals, bundle, wanted, IssuerReason.OUT_OF_DATE, "its CAs differ; writing the signer's")


def _write(
    goals: Goals, bundle: BundleObject, wanted: Values, reason: Reason | IssuerReason, message: str
) -> Step:
    backup = backups.for_bundle(goals, bundle, wanted)
    if isinstance(backup, Blocked):
        return backup
    if isinstance(bundle.place, BundleKey):
        after = write_bundle(bundle.place, bundle.item, {**backup, **wanted})
    else:
        assert bundle.item is not None
        after = injected(bundle.item, wanted)
    lacks_one = any(set(certificates_in(wanted[slot.pointer])).difference(slot.cas) for slot in bundle.slots)
    is_urgent = lacks_one or any(map(goals.snapshot.is_distrusted, bundle.cas))
    return writing(reason, message + backups.describe(backup), after, is_urgent=is_urgent)


def _uncovered_hosts(bundle: BundleObject) -> str:
    definition = bundle.definition
    hosts = sorted({entry.host[:253] for entry in bundle.entries if not definition.targets_for(entry.host)})
    if not (hosts and definition.servers):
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

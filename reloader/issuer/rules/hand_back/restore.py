"""The steps of the bundles and targets in a hand-back. Each is left as near as can be to how it was found."""

from collections.abc import Collection, Iterable

from reloader.errors import Reason
from reloader.issuer.config.definitions import BundleKey
from reloader.issuer.rules import backups, distrust
from reloader.issuer.rules.bundle import bring_to
from reloader.issuer.rules.cluster_objects import BundleObject, Slot, TargetObject
from reloader.issuer.rules.goals import Goal
from reloader.issuer.rules.hand_back.goals import HandBack
from reloader.issuer.rules.step import HANDED_BACK, IssuerReason, Step, Wait, immutable, writing
from reloader.issuer.rules.target import plan_target
from reloader.issuer.stored.annotations import Changes, amended_secret, is_same
from reloader.issuer.stored.backups import Values, read_backups, remove_backups
from reloader.issuer.stored.bundles import write_bundle
from reloader.issuer.stored.ca_state import as_bundle
from reloader.issuer.stored.pem_values import appended, holds_a_key, readable_certificates
from reloader.issuer.stored.records import switch_annotations
from reloader.issuer.stored.signer_secret import DONE
from reloader.issuer.stored.targets import TargetData, without_our_labels
from reloader.kube.resources import Object
from reloader.pki import pem
from reloader.pki.certificate import Certificate

_CLEANING_UP = "removing our CAs, backups and labels"


def restore_bundle(goals: HandBack, bundle: BundleObject) -> Step:
    """Add the earlier CAs that a bundle needs, and remove ours by the drop rule. Its foreign CAs stay."""
    snapshot, state, place = goals.snapshot, goals.state, bundle.place
    is_as_found = isinstance(place, BundleKey) and bundle.slots[0].value and not bundle.has_our_label
    is_handed_back = not goals.last_pending and (snapshot.signer.hand_back == DONE or is_as_found)
    joining = () if is_handed_back else goals.joining
    leaving = frozenset() if goals.why_ours_stay else goals.leaving

    def wanted_in(slot: Slot) -> bytes:
        cas = {ca for ca in slot.cas if not snapshot.is_distrusted(ca)}
        cas.update(distrust.lingering(snapshot, state, slot))
        cas.update(ca for ca in joining if ca in state.own or not slot.is_uncovered)
        return slot.value if cas - leaving == set(slot.cas) else as_bundle(cas - leaving)

    wanted = {slot.pointer: wanted_in(slot) for slot in bundle.slots}
    is_unfinished = bundle.has_our_label or not goals.leaving.isdisjoint(bundle.cas)
    if isinstance(place, BundleKey) and is_unfinished and not goals.why_ours_stay:
        if bundle.is_immutable and not bundle.has_our_label:
            return immutable()
        files = {} if bundle.is_immutable else _bundle_as_found(goals, bundle, place.key, wanted[place.key])
        after = write_bundle(place, bundle.item, files, is_ours=False)
        return writing(IssuerReason.HANDING_BACK, _CLEANING_UP, after)
    return bring_to(goals, bundle, wanted) or (goals.why_ours_stay if is_unfinished else None) or HANDED_BACK


def restore_target(goals: HandBack, target: TargetObject) -> Step:
    goal = goals.next_for(target)
    if isinstance(goal, Goal):
        return plan_target(goals, target, goal)
    return _restore_plain_data(goals, target, goal) if goal else _clean_up(goals, target)


def _restore_plain_data(goals: HandBack, target: TargetObject, backup: TargetData) -> Step:
    snapshot = goals.snapshot
    if snapshot.entries_to_dial and snapshot.round is None:
        message = "it keeps its leaf until the replicas have been seen"
        return Wait(Reason.WAITING, message, round_at=snapshot.now)
    if target.is_immutable:
        return immutable()
    files = {name: backup.values.get(name, b"") for name in target.spec.key_names}
    return writing(IssuerReason.HANDING_BACK, "restoring its backup", _unlabelled(target, files))


def _clean_up(goals: HandBack, target: TargetObject) -> Step:
    """The target has the leaf that it will keep. Our labels go now, and our CAs by the drop rule."""
    if target.item is None:
        return HANDED_BACK
    files = _ca_key_without(goals, target, goals.leaving)
    if files or target.switched or target.switching:
        files |= _target_as_found(
            goals, target, TargetData(target.spec.keys, {**target.contents.values, **files})
        )
    after = TargetData(target.spec.keys, {**target.contents.values, **files})
    files |= remove_backups(target.data, lambda values: backups.has_all_of(goals, after, values))
    final = _unlabelled(target, files, switch_annotations(None, None))
    if is_same(final, target.item):
        return HANDED_BACK
    if goals.why_ours_stay is None:
        return writing(IssuerReason.HANDING_BACK, _CLEANING_UP, final)
    meanwhile = _unlabelled(target, _ca_key_without(goals, target, ()))
    if is_same(meanwhile, target.item):
        return goals.why_ours_stay
    return writing(IssuerReason.HANDING_BACK, "removing our labels and any distrusted CA", meanwhile)


def _bundle_as_found(goals: HandBack, bundle: BundleObject, key: str, wanted: bytes) -> Values:
    """Restore the bundle's backup byte for byte, followed by any CA in `wanted` that must stay."""
    files = {key: wanted}
    for backup in read_backups(bundle.data):
        cas = readable_certificates(backup.get(key, b""))
        if backup.get(key) and _may_return(goals, cas):
            unused = set(goals.state.recorded_foreign).difference(goals.joining)
            more = set(readable_certificates(wanted)).difference(cas, unused)
            files = {name: value for name, value in backup.items() if name not in bundle.data}
            files[key] = appended(backup[key], as_bundle(more))
            break
    after = {**bundle.data, **files}
    return files | remove_backups(
        bundle.data, lambda old: all(old[name] in after.get(name, b"") for name in old)
    )


def _target_as_found(goals: HandBack, target: TargetObject, now: TargetData) -> dict[str, bytes]:
    """Restore the rest of the backup that has the present private key, unless that would lose a new CA."""
    keys = target.spec.keys
    backup = next(
        (one for one in target.backups if one.pair_files[keys.key] == now.pair_files[keys.key]), None
    )
    if backup is None:
        return {}
    files = {name: value for name, value in backup.values.items() if name not in target.data}
    known = {*backup.cas, *goals.state.recorded_foreign}
    if keys.ca and _may_return(goals, backup.cas) and all(ca in known or now.chains_to(ca) for ca in now.cas):
        files[keys.ca] = backup.ca_file
    return files


def _may_return(goals: HandBack, cas: Iterable[Certificate]) -> bool:
    return not any(goals.snapshot.is_generated_here(ca) or goals.snapshot.is_distrusted(ca) for ca in cas)


def _ca_key_without(
    goals: HandBack, target: TargetObject, leaving: Collection[Certificate]
) -> dict[str, bytes]:
    """Return the change to the `ca` key, if any, that removes these CAs and the distrusted ones."""
    name = target.spec.keys.ca
    staying = [ca for ca in target.cas if not (ca in leaving or goals.snapshot.is_distrusted(ca))]
    if not name or staying == target.cas or holds_a_key(target.contents.ca_file):
        return {}
    return {name: pem.write_certificates(staying)}


def _unlabelled(target: TargetObject, files: Values, annotations: Changes | None = None) -> Object:
    """Return the Secret with these changes and without our labels. A last leaf of ours keeps them."""
    assert target.item is not None
    item = target.item if target.has_a_last_leaf else without_our_labels(target.item)
    return amended_secret(item, {} if target.is_immutable else files, annotations=annotations)

"""How a hand-back leaves a target and a bundle: as near as can be to how they were found."""

from collections.abc import Collection

from reloader.errors import Reason
from reloader.issuer.config.definitions import BundleKey
from reloader.issuer.rules import backups
from reloader.issuer.rules.goals import Goals
from reloader.issuer.rules.objects import BundleObject
from reloader.issuer.rules.step import IssuerReason, Rest, Step, Wait, immutable, writing
from reloader.issuer.rules.target_object import Contents, TargetObject
from reloader.issuer.stored import annotations, bundles, copies, custody, switches, targets
from reloader.issuer.stored.ca_state import as_bundle
from reloader.kube.resources import Object
from reloader.pki import pem
from reloader.pki.go.certificate import Parsed

LEFT = Rest(IssuerReason.HANDED_BACK, "it is no longer ours")


def plan_target(goals: Goals, present: TargetObject) -> Step:
    """For one that has the leaf that it will keep."""
    if present.item is None or annotations.is_same(final := _as_left(goals, present), present.item):
        return LEFT
    if goals.why_ours_stay is None:
        return writing(IssuerReason.HANDING_BACK, "taking our CAs, copies and marks out", final)
    meanwhile = _amended(present, _without(goals, present, ()), {})
    if annotations.is_same(meanwhile, present.item):
        return goals.why_ours_stay
    return writing(IssuerReason.HANDING_BACK, "taking our marks and any distrusted CA out", meanwhile)


def put_back(goals: Goals, present: TargetObject, backup: Contents) -> Step:
    """For a Secret that held an application's own data, and should never have been a target."""
    snapshot = goals.snapshot
    if snapshot.entries_to_dial and snapshot.round is None:
        return Wait(
            Reason.WAITING, "it keeps its leaf until the replicas have been seen", round_at=snapshot.now
        )
    files = {name: backup.values.get(name, b"") for name in present.target.key_names}
    write = writing(IssuerReason.HANDING_BACK, "putting its copied values back", _amended(present, files, {}))
    return immutable() if present.is_immutable else write


def bundle_as_left(goals: Goals, bundle: BundleObject, place: BundleKey, value: bytes) -> Object:
    """`value` is the bundle without our CAs. The copy takes its place, with any CA that must stay."""
    snapshot, files = goals.snapshot, {place.key: value}
    for values in copies.latest_first(bundle.data):
        copied = values.get(place.key, b"")
        cas = custody.readable_certificates(copied)
        if copied and not any(snapshot.is_ours(ca) or snapshot.is_distrusted(ca) for ca in cas):
            unused = set(goals.state.on_record).difference(goals.joining)
            more = set(custody.readable_certificates(value)).difference(cas, unused)
            files = {name: each for name, each in values.items() if name not in bundle.data}
            files[place.key] = custody.appended(copied, as_bundle(more))
            break
    after = {**bundle.data, **files}
    files |= copies.spent(bundle.data, lambda kept: all(kept[name] in after.get(name, b"") for name in kept))
    files = {} if bundle.is_immutable else files
    return bundles.holding(place, bundle.item, files, labels=dict.fromkeys(bundles.LABELS))


def _as_left(goals: Goals, present: TargetObject) -> Object:
    files = _without(goals, present, goals.leaving)
    if files or present.switched or present.switching:
        files |= _as_found(goals, present, Contents(present.target, {**present.contents.values, **files}))
    after = Contents(present.target, {**present.contents.values, **files})
    files |= copies.spent(present.data, lambda values: backups.has_all_of(goals, after, values))
    return _amended(present, files, switches.notes(None, None))


def _as_found(goals: Goals, present: TargetObject, now: Contents) -> dict[str, bytes]:
    """What the backup of its present key had beside that key, unless the CAs have changed since."""
    snapshot, keys = goals.snapshot, present.target.keys
    backup = next(
        (one for one in present.backups if one.pair_files[keys.key] == now.pair_files[keys.key]), None
    )
    if backup is None:
        return {}
    files = {name: value for name, value in backup.values.items() if name not in present.data}
    must_stay = [
        ca for ca in now.cas if ca not in (*backup.cas, *goals.state.on_record) and not now.leads_to(ca)
    ]
    is_fit = not any(snapshot.is_ours(ca) or snapshot.is_distrusted(ca) for ca in backup.cas)
    return files | {keys.ca: backup.ca_file} if keys.ca and is_fit and not must_stay else files


def _without(goals: Goals, present: TargetObject, leaving: Collection[Parsed]) -> dict[str, bytes]:
    """The change to the `ca` key, if there is one."""
    name = present.target.keys.ca
    staying = [ca for ca in present.cas if not (ca in leaving or goals.snapshot.is_distrusted(ca))]
    if not name or staying == present.cas or custody.holds_a_key(present.contents.ca_file):
        return {}
    return {name: pem.write_certificates(staying)}


def _amended(present: TargetObject, files: dict[str, bytes], notes: dict[str, str | None]) -> Object:
    assert present.item is not None
    name = present.target.secret
    item = present.item if present.has_a_last_leaf else targets.unmarked(present.item, name)
    files = {} if present.is_immutable else files
    return annotations.amended_secret(item, name, labels={}, annotations=notes, files=files)

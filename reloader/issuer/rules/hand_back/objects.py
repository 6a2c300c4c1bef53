"""What each phase of a hand-back asks of a bundle, and of a target."""

from dataclasses import replace
from datetime import datetime, timedelta

from reloader.errors import Reason
from reloader.issuer.config.definitions import BundleKey
from reloader.issuer.rules import bundle as bundle_rules
from reloader.issuer.rules import guards, keeping
from reloader.issuer.rules import target as target_rules
from reloader.issuer.rules.hand_back.ways import WayBack, for_a_year, is_ours, way_back
from reloader.issuer.rules.leaves import TargetCase, keeping_called_hosts, sign
from reloader.issuer.rules.objects import BundleObject, TargetObject
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import IssuerReason, Step, Write
from reloader.issuer.stored import annotations, bundles, copies, custody, targets
from reloader.issuer.stored.ca_state import as_bundle
from reloader.issuer.stored.copies import Values
from reloader.issuer.stored.hand_back import Phase
from reloader.kube.resources import Object
from reloader.pki import pem
from reloader.pki.go.certificate import Parsed, parse
from reloader.pki.keys import PrivateKey
from reloader.pki.pair import Pair

#: What must be left of a last leaf of ours, and of its CA, for it to count as one of a year.
LAST_LEAF_LEFT, LAST_CA_LEFT = timedelta(days=300), timedelta(days=330)

_LEFT = Step(IssuerReason.HANDED_BACK, "it is no longer ours")


def plan_bundle(snapshot: Snapshot, bundle: BundleObject, now: datetime) -> Step:
    phase = _phase(snapshot)
    if isinstance(phase, Step):
        return phase
    if phase is not Phase.LEAVING:
        return bundle_rules.plan_bundle(snapshot, bundle, now)
    after = bundle_as_left(snapshot, bundle, now)
    if after is None:
        return _LEFT
    return _write("taking our CAs and marks out", after, phase)


def plan_target(snapshot: Snapshot, present: TargetObject, now: datetime) -> Step:
    phase, state = _phase(snapshot), snapshot.state
    if isinstance(phase, Step):
        return phase
    if not (present.item and targets.is_marked(present.item)):
        return _LEFT
    assert state is not None
    if phase is Phase.LEAVING:
        after = targets.unmarked(present.item, present.target.secret, _files_as_left(snapshot, present, now))
        return _write("taking our CAs, copies and marks out", after, phase)
    way = way_back(snapshot, state, present, now)
    case = TargetCase(snapshot, present, state, for_a_year(keeping_called_hosts(snapshot, present)[0]), now)
    if has_returned(snapshot, present, way, now):
        return _with_both_cas(case, way, phase)
    if phase is not Phase.RETURNING or (way and way.ca not in present.cas and present.target.keys.ca):
        return target_rules.plan_target(snapshot, present, now, way.ca if way else None)
    step = (
        _returning(case, way)
        if way
        else case.issue(IssuerReason.HANDING_BACK, "no copy will do, so a last one is ours")
    )
    veto = guards.veto(case, step) if way is None else guards.veto_of_a_return(case)
    return veto or replace(step, goal=phase)


def has_returned(snapshot: Snapshot, present: TargetObject, way: WayBack | None, now: datetime) -> bool:
    if way:
        return way.is_taken_by(present)
    state, leaf = snapshot.state, present.leaf
    if not (state and leaf and present.has_our_pair):
        return False
    return leaf.is_issued_by(parse(state.stored_ca.certificate)) and leaf.not_after >= now + LAST_LEAF_LEFT


def must_leave(snapshot: Snapshot, ca: Parsed, now: datetime) -> bool:
    """Our CA stays only for a last leaf of ours."""
    return is_ours(snapshot, ca) and not any(target.needs(ca, now) for target in snapshot.targets.values())


def bundle_as_left(snapshot: Snapshot, bundle: BundleObject, now: datetime) -> Object | None:
    """None if it is so already."""
    place, item = bundle.place, bundle.item
    leaving = {ca for ca in bundle.cas if must_leave(snapshot, ca, now)}
    staying = {
        slot.pointer: set(slot.cas) - leaving for slot in bundle.slots if leaving.intersection(slot.cas)
    }
    values = {pointer: as_bundle(cas) for pointer, cas in staying.items()}
    if not isinstance(place, BundleKey):
        return bundles.injected(item, values) if item and values else None
    if not (values or bundles.is_marked(item)):
        return None
    for copied in copies.latest_first(bundle.data)[:1]:
        if set(bundle.cas) - leaving == set(custody.readable_certificates(copied.get(place.key, b""))):
            values = {place.key: copied.get(place.key, b"")}
    spent = _spent_copies(bundle.data, {**bundle.data, **values})
    return bundles.holding(place, item, spent | values, labels=dict.fromkeys(bundles.LABELS))


def _phase(snapshot: Snapshot) -> Phase | Step:
    """The phase to act on, or else the step of an object that is not to be written."""
    progress = snapshot.signer.hand_back
    if snapshot.definition.hand_back and (
        snapshot.signer.item is None or (progress and progress.phase is Phase.DONE)
    ):
        return _LEFT
    if not (snapshot.definition.hand_back and progress and snapshot.state):
        return Step(Reason.WAITING, "it stays as it is until the signer has begun or ended the hand-back")
    return progress.phase


def _write(message: str, after: Object, phase: Phase) -> Step:
    return Step(IssuerReason.HANDING_BACK, message, Write(lambda _key, _now: after), goal=phase)


def _both_cas(case: TargetCase, way: WayBack | None) -> dict[str, bytes]:
    """The CA of the leaf comes first, and ours stay for the peers that still have a leaf of ours."""
    name, theirs = case.wanted.keys.ca, pem.write_certificates([way.ca]) if way else b""
    return {name: theirs + case.state.target_bundle} if name else {}


def _with_both_cas(case: TargetCase, way: WayBack | None, phase: Phase) -> Step:
    present = case.present
    files = _both_cas(case, way)
    if present.is_immutable or files.items() <= present.data.items():
        return Step(IssuerReason.HANDING_BACK, "it has the leaf that it will keep")
    assert present.item is not None
    after = annotations.amended_secret(
        present.item, present.target.secret, labels={}, annotations={}, files=files
    )
    step = _write("its CAs are out of date; updating them", after, phase)
    return guards.holds_a_cas_key(case) or step


def _returning(case: TargetCase, way: WayBack) -> Step:
    present, keys = case.present, case.wanted.keys
    # The earlier key is used again, so that it does not leave the cluster with the copies.
    old_key = next(iter(custody.keys_in(way.values.get(keys.key, b""))), None)

    def build(new_key: PrivateKey | None, now: datetime) -> Object:
        files = {name: way.values.get(name, b"") for name in (keys.cert, keys.key)}
        if way.signer:
            key = old_key or new_key
            assert key is not None
            pair = Pair((sign(way.signer, case.wanted, key.public_key(), now),), key)
            files = {keys.cert: pair.cert_pem, keys.key: files[keys.key] if old_key else pair.key_pem}
        assert present.item is not None
        files = {**case.copied, **_both_cas(case, way), **files}
        return targets.with_their_pair(present.item, present.target.secret, files)

    if way.signer:
        message = f"its copied leaf will not do any more; signing a last one, of a year, with the CA {way.ca}"
    else:
        message = "putting its copied leaf and key back"
    new_key = case.wanted.profile.key if way.signer and not old_key else None
    write = Write(build, new_key, is_urgent=True, rotates=True)
    return Step(IssuerReason.HANDING_BACK, message + keeping.describe(case.copied), write)


def _files_as_left(snapshot: Snapshot, present: TargetObject, now: datetime) -> dict[str, bytes]:
    """The `ca` key as it was, if the leaf is theirs, and any CA's key that has since been removed."""
    if present.is_immutable:
        return {}
    keys, files = present.target.keys, {}
    staying = [ca for ca in present.cas if not must_leave(snapshot, ca, now)]
    if keys.ca and staying != present.cas:
        files[keys.ca] = pem.write_certificates(staying)
    for copied in () if present.has_our_pair else copies.latest_first(present.data):
        if copied.get(keys.key) != present.data.get(keys.key):
            continue
        files = {name: value for name, value in copied.items() if name not in present.data} | files
        as_found = copied.get(keys.ca or "", b"")
        if keys.ca and not any(
            is_ours(snapshot, ca) for ca in (*staying, *custody.readable_certificates(as_found))
        ):
            files[keys.ca] = as_found
            break
    return _spent_copies(present.data, {**present.data, **files}) | files


def _spent_copies(data: Values, after: Values) -> dict[str, bytes]:
    """The changes that remove the copies. A set stays if it holds a key that is nowhere else."""
    kept = copies.without_copies(after).values()
    changes: dict[str, bytes] = {}
    for prefix in (copies.FIRST, copies.LAST):
        if all(value in kept for value in copies.read(data, prefix).values() if custody.holds_a_key(value)):
            changes |= copies.storing(data, prefix, {})
    return changes

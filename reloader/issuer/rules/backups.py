"""What a write backs up before it replaces it. `stored/backups.py` has the format.

Each `for_` function returns the changes to an object's backups, or refuses a write that would lose something.
"""

from reloader.issuer.config.definitions import BundleKey
from reloader.issuer.rules.cluster_objects import BundleObject, SignerObject, TargetObject
from reloader.issuer.rules.goals import Goals
from reloader.issuer.rules.step import Blocked, blocked
from reloader.issuer.stored.annotations import TYPE_LABEL, label
from reloader.issuer.stored.backups import (
    FIRST,
    LAST,
    Values,
    read_backup,
    read_backups,
    remove_backups,
    write_backup,
)
from reloader.issuer.stored.ca_names import is_generated
from reloader.issuer.stored.pem_values import holds_a_key, readable_certificates
from reloader.issuer.stored.signer_secret import ONCE_INHERITED, REWRITTEN_KEYS, SIGNER_TYPE
from reloader.issuer.stored.targets import TargetData
from reloader.pki.pair import CERT, KEY, Pair


def for_target(goals: Goals, target: TargetObject) -> Values | Blocked:
    data, names, held = target.data, target.spec.key_names, (*target.contents.chain, *target.cas)
    if goals.trust(target).is_distrusted or any(map(goals.snapshot.is_distrusted, held)):
        return remove_backups(data)
    if target.is_immutable:
        return {}
    is_new_to_us = not (target.has_our_labels or target.backups)
    if target.has_annotated_pair and not is_new_to_us:  # The pair is ours, but the `ca` key may not be.
        names = [] if _ca_key_is_ours(target) else [target.spec.keys.ca or ""]
    replaced = {name: data[name] for name in names if data.get(name)}
    if not replaced or any(has_all_of(goals, backup, replaced) for backup in target.backups):
        return {}
    rest = {name: value for name, value in data.items() if name not in replaced}
    saves_a_key = _would_lose_a_key(target, replaced)
    if is_new_to_us or (saves_a_key and not target.has_our_labels):
        return _required_backup(rest, replaced)
    return _optional_backup(rest, replaced, saves_a_key=saves_a_key)


def for_bundle(goals: Goals, bundle: BundleObject, wanted: Values) -> Values | Blocked:
    snapshot = goals.snapshot
    if any(map(snapshot.is_distrusted, bundle.cas)):
        return remove_backups(bundle.data)
    if not isinstance(bundle.place, BundleKey) or bundle.is_immutable or not bundle.slots[0].value:
        return {}
    replaced, after = {bundle.place.key: bundle.slots[0].value}, {**bundle.data, **wanted}
    has_ours = any(ca in goals.state.own or snapshot.is_generated_here(ca) for ca in bundle.cas)
    if bundle.has_our_label:  # Those of its foreign CAs that are needed are inherited.
        return {} if has_ours else _optional_backup(after, replaced, saves_a_key=False)
    if has_ours and (all(map(snapshot.is_generated_here, bundle.cas)) or read_backups(after)):
        return {}
    return _required_backup(after, replaced)


def for_signer(signer: SignerObject, *, adopts_its_pair: bool) -> Values | Blocked:
    """An adopted pair is left out, since it is backed up in `adopted.crt` and `adopted.key`."""
    if label(signer.item, TYPE_LABEL) == SIGNER_TYPE:
        return {}
    names = REWRITTEN_KEYS - {CERT, KEY} if adopts_its_pair else REWRITTEN_KEYS
    names -= {ONCE_INHERITED} if signer.hand_back else set()
    replaced = {name: value for name, value in signer.data.items() if name in names and value}
    return _required_backup(signer.data, replaced) if replaced else {}


def has_all_of(goals: Goals, holder: TargetData, values: Values) -> bool:
    """Whether `holder` has everything in `values`, apart from the CAs that we put in a `ca` key."""

    def is_our_ca_key(name: str, value: bytes) -> bool:
        if name != holder.keys.ca or holds_a_key(value):
            return False
        cas, is_ours = readable_certificates(value), goals.snapshot.is_generated_here
        known = {*holder.cas, *goals.state.own_with_roots, *goals.state.recorded_foreign}
        return any(map(is_ours, cas)) and all(ca in known or is_ours(ca) for ca in cas)

    return all(
        holder.values.get(name) == value or is_our_ca_key(name, value) for name, value in values.items()
    )


def describe(changes: Values) -> str:
    """Return the words that end the message of a write with these changes to the backups."""
    if names := sorted(name for name, value in changes.items() if value):
        return f", with a backup in {', '.join(names)}"
    return ", and removing its backups" if changes else ""


def _ca_key_is_ours(target: TargetObject) -> bool:
    trusts_the_leaf = target.leaf is not None and any(map(target.leaf.is_issued_by, target.cas))
    return trusts_the_leaf and not holds_a_key(target.contents.ca_file)


def _would_lose_a_key(target: TargetObject, replaced: Values) -> bool:
    """A hand-back leaves a key that has a backup already, or one that we generated. Neither is a loss."""
    safe = {value for backup in target.backups for value in backup.values.values()}
    if isinstance(target.pair, Pair) and (anchor := target.contents.anchor) and is_generated(anchor):
        safe.add(target.pair.key_pem)
    return any(holds_a_key(value) for value in replaced.values() if value not in safe)


def _required_backup(data: Values, replaced: Values) -> Values | Blocked:
    """This is the first backup, unless another writer has removed our labels since we made one."""
    if replaced in read_backups(data):
        return {}
    return write_backup(data, LAST if read_backup(data, FIRST) else FIRST, replaced) or blocked(
        f"a backup of its {', '.join(sorted(replaced))} would not fit in it, so it is left as it is",
        "name another object, or save and remove those keys yourself",
    )


def _optional_backup(data: Values, replaced: Values, *, saves_a_key: bool) -> Values:
    """A repair goes ahead without a backup if there is no room, or if that would push out a foreign key."""
    pushes_out_a_key = any(map(holds_a_key, read_backup(data, LAST).values()))
    if replaced in read_backups(data) or (pushes_out_a_key and not saves_a_key):
        return {}
    return write_backup(data, LAST, replaced) or {}

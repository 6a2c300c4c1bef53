"""What a write copies before it replaces it. `stored/copies.py` has the format."""

from reloader.issuer.config.definitions import BundleKey
from reloader.issuer.rules.goals import Goals
from reloader.issuer.rules.objects import BundleObject, SignerObject
from reloader.issuer.rules.step import Blocked, blocked
from reloader.issuer.rules.target_object import Contents, TargetObject
from reloader.issuer.stored import annotations, bundles, copies, custody
from reloader.issuer.stored.copies import Values
from reloader.issuer.stored.signer_secret import ONCE_INHERITED, REWRITTEN_KEYS
from reloader.pki.pair import CERT, KEY, Pair

#: The changes to an object's copies; or a refusal, if it cannot be written without a loss.
Change = Values | Blocked


def for_target(goals: Goals, present: TargetObject) -> Change:
    data, names = present.data, present.target.key_names
    is_new_to_us = not (present.is_marked or present.backups)
    if present.is_immutable or (_holds_only_ours(present) and not is_new_to_us):
        return {}
    if present.has_our_pair and not is_new_to_us:
        names = [present.target.keys.ca or ""]
    replaced = {name: data[name] for name in names if data.get(name)}
    if not replaced or any(has_all_of(goals, backup, replaced) for backup in present.backups):
        return {}
    rest = {name: value for name, value in data.items() if name not in replaced}
    brings_a_key = _would_lose_a_key(present, replaced)
    if is_new_to_us or (brings_a_key and not present.is_marked):
        return _first_copy(rest, replaced)
    return _later_copy(rest, replaced, brings_a_key=brings_a_key)


def has_all_of(goals: Goals, holder: Contents, values: Values) -> bool:
    """Whether nothing is lost with these values. The CAs that we put in a `ca` key are no loss."""

    def is_no_loss(name: str, value: bytes) -> bool:
        if name != holder.target.keys.ca or custody.holds_a_key(value):
            return False
        cas = custody.readable_certificates(value)
        is_ours = goals.snapshot.is_ours
        known = {*holder.cas, *goals.state.own_with_roots, *goals.state.on_record}
        return any(map(is_ours, cas)) and all(ca in known or is_ours(ca) for ca in cas)

    return all(holder.values.get(name) == value or is_no_loss(name, value) for name, value in values.items())


def for_bundle(goals: Goals, bundle: BundleObject, wanted: Values) -> Change:
    """`wanted` is what is about to be written."""
    if not isinstance(bundle.place, BundleKey) or bundle.is_immutable or not bundle.slots[0].value:
        return {}
    values, after = {bundle.place.key: bundle.slots[0].value}, {**bundle.data, **wanted}
    ours = [ca in goals.state.own or goals.snapshot.is_ours(ca) for ca in bundle.cas]
    if bundles.is_marked(bundle.item):  # Those of its CAs that are needed are inherited.
        return {} if any(ours) else _later_copy(after, values, brings_a_key=False)
    is_all_ours = bool(ours) and all(map(goals.snapshot.is_ours, bundle.cas))
    return {} if is_all_ours or (any(ours) and copies.latest_first(after)) else _first_copy(after, values)


def for_signer(signer: SignerObject, *, adopts_its_pair: bool) -> Change:
    """An adopted pair has a copy of its own."""
    if annotations.label(signer.item, annotations.TYPE_LABEL) == "signer":
        return {}
    names = REWRITTEN_KEYS - {CERT, KEY} if adopts_its_pair else REWRITTEN_KEYS
    names -= {ONCE_INHERITED} if signer.hand_back else set()
    values = {name: value for name, value in signer.data.items() if name in names and value}
    return _first_copy(signer.data, values) if values else {}


def describe(changes: Values) -> str:
    """The end of a message about a write."""
    names = sorted(name for name, value in changes.items() if value)
    if names:
        return f", with a copy in {', '.join(names)}"
    return ", and removing its copies" if changes else ""


def _holds_only_ours(present: TargetObject) -> bool:
    if not (present.has_our_pair and present.leaf):
        return False
    value = present.contents.ca_file
    return not value or (any(map(present.leaf.is_issued_by, present.cas)) and not custody.holds_a_key(value))


def _would_lose_a_key(present: TargetObject, replaced: Values) -> bool:
    """A hand-back leaves a key that has a copy already, or one that we made. Neither is a loss."""
    safe = {value for backup in present.backups for value in backup.values.values()}
    anchor = present.contents.anchor
    if isinstance(present.pair, Pair) and anchor and custody.is_generated(anchor):
        safe.add(present.pair.key_pem)
    return any(custody.holds_a_key(value) for value in replaced.values() if value not in safe)


def _first_copy(data: Values, values: Values) -> Change:
    """A first set is there already if another writer has removed our labels."""
    if values in copies.latest_first(data):
        return {}
    changes = copies.storing(data, copies.LAST if copies.read(data, copies.FIRST) else copies.FIRST, values)
    if copies.fit({**data, **changes}):
        return changes
    return blocked(
        f"a copy of its {', '.join(sorted(values))} would not fit in it, so it is left as it is",
        "name another object, or save and remove those keys yourself",
    )


def _later_copy(data: Values, values: Values, *, brings_a_key: bool) -> Values:
    """Mere damage must not push another's key out of the last set."""
    if values in copies.latest_first(data):
        return {}
    if not brings_a_key and any(map(custody.holds_a_key, copies.read(data, copies.LAST).values())):
        return {}
    changes = copies.storing(data, copies.LAST, values)
    return changes if copies.fit({**data, **changes}) else {}

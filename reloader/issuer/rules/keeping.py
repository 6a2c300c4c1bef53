"""What a write copies before it replaces it. `stored/copies.py` has the format."""

from collections.abc import Iterable

from reloader.issuer.config.definitions import BundleKey
from reloader.issuer.rules.objects import BundleObject, SignerObject, TargetObject
from reloader.issuer.rules.step import Step, blocked
from reloader.issuer.stored import annotations, bundles, copies, custody, targets
from reloader.issuer.stored.ca_state import CaState
from reloader.issuer.stored.copies import Values
from reloader.issuer.stored.signer_secret import REWRITTEN_KEYS
from reloader.pki.go.certificate import Parsed, parse
from reloader.pki.pair import CERT, KEY, Pair, is_key_of

#: The changes to an object's copies; or a refusal, if it cannot be written without a loss.
Copying = Values | Step


def for_target(present: TargetObject, trusted: Iterable[Parsed]) -> Copying:
    """`trusted` is the bundles' CAs, any of whose keys may lie in the Secret."""
    data, is_marked = present.data, targets.is_marked(present.item)
    is_new_to_us = not is_marked and not copies.read(data, copies.FIRST)
    if present.is_immutable or (_holds_only_ours(present) and not is_new_to_us):
        return {}
    names, cas = present.target.key_names, [*present.certificates, *trusted]
    if present.has_our_pair and not is_new_to_us:
        names, cas = [present.target.keys.ca or ""], present.cas
    replaced = {name: data[name] for name in names if data.get(name)}
    if not replaced:
        return {}
    values = replaced | _ca_keys(data, cas)
    rest = {name: value for name, value in data.items() if name not in replaced}
    brings_a_key = _would_lose_a_key(present, replaced)
    if is_new_to_us or (brings_a_key and not is_marked):
        return _first_copy(rest, values)
    return _later_copy(rest, values, brings_a_key=brings_a_key)


def for_bundle(bundle: BundleObject, state: CaState, wanted: Values) -> Copying:
    """`wanted` is what is about to be written."""
    if not isinstance(bundle.place, BundleKey) or bundle.is_immutable or not bundle.values[0]:
        return {}
    beside = _ca_keys(bundle.data, bundle.cas)
    values, after = {bundle.place.key: bundle.values[0]} | beside, {**bundle.data, **wanted}
    is_ours = any(parse(ca) in bundle.cas for ca in state.own)
    if not bundles.is_marked(bundle.item):
        return {} if is_ours and copies.read(after, copies.FIRST) else _first_copy(after, values)
    if is_ours or (bundle.cas and not beside):  # Those of its CAs that are needed are inherited.
        return {}
    return _later_copy(after, values, brings_a_key=bool(beside))


def for_signer(signer: SignerObject, *, adopts_its_pair: bool) -> Copying:
    """For a Secret that is no signer yet. A pair that is adopted has a copy of its own."""
    if annotations.label(signer.item, annotations.TYPE_LABEL) == "signer":
        return {}
    names = REWRITTEN_KEYS - {CERT, KEY} if adopts_its_pair else REWRITTEN_KEYS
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
    ca_value = present.data.get(present.target.keys.ca or "", b"")
    has_the_issuer = any(map(present.leaf.is_issued_by, present.cas))
    return not ca_value or (has_the_issuer and not custody.holds_a_key(ca_value))


def _would_lose_a_key(present: TargetObject, replaced: Values) -> bool:
    """A hand-back leaves a key that has a copy already, or one that we made. Neither is a loss."""
    safe = {value for values in copies.latest_first(present.data) for value in values.values()}
    if isinstance(present.pair, Pair) and present.anchor and custody.is_generated(present.anchor):
        safe.add(present.pair.key_pem)
    return any(custody.holds_a_key(value) for value in replaced.values() if value not in safe)


def _ca_keys(data: Values, certificates: Iterable[Parsed]) -> dict[str, bytes]:
    """The values that hold the key of one of these CAs."""
    cas = {certificate for certificate in certificates if certificate.extensions.is_ca}
    return {
        name: value
        for name, value in copies.without_copies(data).items()
        if any(is_key_of(ca, key) for key in custody.keys_in(value) for ca in cas)
    }


def _first_copy(data: Values, values: Values) -> Copying:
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

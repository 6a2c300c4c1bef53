"""Refuse a write to a target that would destroy a key, or give it a leaf that cannot work."""

from reloader.issuer.rules.cluster_objects import TargetObject
from reloader.issuer.rules.goals import Goal
from reloader.issuer.rules.leaf_names import EXTENDED_USAGES, sign
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import Blocked, blocked, immutable
from reloader.issuer.rules.target_writes import TargetWrites
from reloader.issuer.stored.annotations import TLS_TYPE
from reloader.issuer.stored.ca_names import is_generated
from reloader.issuer.stored.pem_values import (
    holds_a_key,
    may_hold_a_key,
    readable_certificates,
    readable_keys,
)
from reloader.pki.certificate import Certificate
from reloader.pki.pair import CERT, KEY, is_key_of
from reloader.pki.paths import find_paths


def wrong_type(target: TargetObject) -> Blocked | None:
    keys = target.spec.keys
    if (target.item or {}).get("type") != TLS_TYPE or (keys.cert, keys.key) == (CERT, KEY):
        return None
    return blocked(
        f"it is of type {TLS_TYPE}, so with other `keys` its {CERT} would go stale",
        "drop `keys`, name another Secret, or delete this one",
    )


def of_any_write(writes: TargetWrites) -> Blocked | None:
    target = writes.target
    if name := _key_of_a_foreign_ca(writes):
        return blocked(
            f"its {name} holds a CA's key, and is left as it is", "name another Secret, or other `keys`"
        )
    # In a Secret that is new to us, this shows `keys` to be mixed up. Later it is damage, and is backed up.
    if not target.has_our_labels and holds_a_key(target.contents.ca_file):
        return blocked(
            f"its {target.spec.keys.ca} holds a private key, and is left as it is", "correct `keys.ca`"
        )
    return writes.backup if isinstance(writes.backup, Blocked) else None


def of_a_new_leaf(snapshot: Snapshot, target: TargetObject, goal: Goal) -> Blocked | None:
    """A user's CA may constrain names or usages. Go's verdict on a trial leaf covers all such constraints."""
    if target.is_immutable:
        return immutable()
    if goal.backup or goal.signer is None or is_generated(goal.ca) or snapshot.has_expired(goal.ca):
        return None
    trial = sign(goal.signer, goal.spec, goal.signer.key.public_key(), snapshot.now, snapshot.lead)
    for usage in goal.spec.purposes:
        paths = find_paths([trial], [goal.ca], EXTENDED_USAGES[usage])
        if not paths.found:
            cause = f"Go would refuse a {usage} leaf from the signer's CA: {paths.obstacle}"
            return blocked(cause, "use another CA")
    return None


def _key_of_a_foreign_ca(writes: TargetWrites) -> str | None:
    """A typo can make a target of a CA's Secret, or point `keys` at the `ca.key` beside a leaf."""
    contents = writes.target.contents

    def is_a_foreign_ca(one: Certificate) -> bool:
        return one not in writes.goals.state.own and one.is_ca_besides(writes.goal.spec.hostnames)

    found = [each for value in contents.values.values() for each in readable_certificates(value)]
    cas = set(filter(is_a_foreign_ca, (*found, *writes.snapshot.bundled_cas)))
    is_a_cas_secret = bool(contents.chain) and cas.issuperset(contents.chain)
    for name in writes.target.spec.key_names if cas else ():
        value = contents.values.get(name, b"")
        matches = any(is_key_of(ca, key) for key in readable_keys(value) for ca in cas)
        if matches or (name == contents.keys.key and is_a_cas_secret and may_hold_a_key(value)):
            return name
    return None

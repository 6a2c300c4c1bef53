"""The harm that a write to a target could do, whatever its turn."""

from reloader.issuer.rules.leaves import TargetCase
from reloader.issuer.rules.names import EXTENDED_USAGES, sign
from reloader.issuer.rules.step import Blocked, blocked, immutable
from reloader.issuer.rules.target_object import TargetObject
from reloader.issuer.stored import annotations, custody
from reloader.pki.go.certificate import Parsed
from reloader.pki.info import covers
from reloader.pki.pair import CERT, KEY, is_key_of
from reloader.pki.paths import find_paths


def wrong_type(present: TargetObject) -> Blocked | None:
    keys = present.target.keys
    if (present.item or {}).get("type") != annotations.TLS_TYPE or (keys.cert, keys.key) == (CERT, KEY):
        return None
    return blocked(
        f"it is of type {annotations.TLS_TYPE}, so with other `keys` its {CERT} would go stale",
        "drop `keys`, name another Secret, or delete this one",
    )


def of_any_write(case: TargetCase) -> Blocked | None:
    no_room = case.backup if isinstance(case.backup, Blocked) else None
    return _holds_a_cas_key(case) or _ca_holds_a_key(case.present) or no_room


def of_a_new_leaf(case: TargetCase) -> Blocked | None:
    return immutable() if case.present.is_immutable else _ca_rules_the_leaf_out(case)


def _holds_a_cas_key(case: TargetCase) -> Blocked | None:
    """A typo can make a target of a CA's Secret, or point `keys` at the `ca.key` beside a leaf."""
    contents, target = case.present.contents, case.present.target
    found = [each for value in contents.values.values() for each in custody.readable_certificates(value)]
    cas = {ca for ca in (*found, *case.snapshot.bundled_cas) if _is_anothers_ca(case, ca)}
    is_a_cas_secret = bool(contents.chain) and cas.issuperset(contents.chain)
    for name in target.key_names if cas else ():
        value = contents.values.get(name, b"")
        is_a_cas = any(is_key_of(ca, key) for key in custody.keys_in(value) for ca in cas)
        if is_a_cas or (name == target.keys.key and is_a_cas_secret and custody.may_hold_a_key(value)):
            cause = f"its {name} holds a CA's key, and is left as it is"
            return blocked(cause, "name another Secret, or other `keys`")
    return None


def _ca_holds_a_key(present: TargetObject) -> Blocked | None:
    """In a Secret that is new to us, that shows `keys` to be mixed up. Later it is damage, and is copied."""
    if not present.is_marked and custody.holds_a_key(present.contents.ca_file):
        cause = f"its {present.target.keys.ca} holds a private key, and is left as it is"
        return blocked(cause, "correct `keys.ca`")
    return None


def _ca_rules_the_leaf_out(case: TargetCase) -> Blocked | None:
    """Another's CA may constrain names or usages. Go's verdict on a trial leaf covers them all."""
    goal, snapshot = case.goal, case.snapshot
    if goal.backup or goal.signer is None or custody.is_generated(goal.ca) or snapshot.has_expired(goal.ca):
        return None
    trial = sign(goal.signer, goal.wanted, goal.signer.key.public_key(), snapshot.now, snapshot.lead)
    for usage in goal.wanted.purposes:
        paths = find_paths([trial], [goal.ca], EXTENDED_USAGES[usage].dotted_string)
        if not paths.found:
            cause = f"Go would refuse a {usage} leaf from the signer's CA: {paths.obstacle}"
            return blocked(cause, "use another CA")
    return None


def _is_anothers_ca(case: TargetCase, certificate: Parsed) -> bool:
    """`openssl req -x509` marks a server's own certificate CA:TRUE. It is self-signed, and covers a host."""
    if not certificate.extensions.is_ca or certificate in case.goals.state.own:
        return False
    is_the_servers = any(covers(certificate, host) for host in case.goal.wanted.hostnames)
    return not (is_the_servers and certificate.is_issued_by(certificate))

"""The harm that a write to a target could do. `veto` checks for it before each write."""

from reloader.errors import Reason
from reloader.issuer.rules import acceptance, distrust, schedule
from reloader.issuer.rules.inherit import to_inherit
from reloader.issuer.rules.leaves import EXTENDED_USAGES, TargetCase, sign
from reloader.issuer.rules.objects import BundleObject, TargetObject
from reloader.issuer.rules.snapshot import Origin
from reloader.issuer.rules.step import Step, blocked, first_step, immutable, settling, waiting_briefly
from reloader.issuer.stored import annotations, custody, targets
from reloader.issuer.stored.ca_state import ForeignCas, fingerprint
from reloader.pki.go.certificate import Parsed, parse
from reloader.pki.info import covers, rfc3339
from reloader.pki.pair import CERT, KEY, is_key_of
from reloader.pki.paths import find_paths


def veto(case: TargetCase, step: Step) -> Step | None:
    """What stands in the way of a step that writes."""
    item = case.present.item or {}
    if case.present.is_immutable and (step.issues or case.with_its_own_pair["data"] != item["data"]):
        return immutable()
    return first_step(BEFORE_ANY_WRITE + BEFORE_A_NEW_LEAF if step.issues else BEFORE_ANY_WRITE, case)


def veto_of_a_return(case: TargetCase) -> Step | None:
    """What stands in the way of a leaf that is not from our CA."""
    return immutable() if case.present.is_immutable else first_step(BEFORE_ANY_WRITE, case)


def has_the_wrong_type(present: TargetObject) -> Step | None:
    keys = present.target.keys
    if (present.item or {}).get("type") != annotations.TLS_TYPE or (keys.cert, keys.key) == (CERT, KEY):
        return None
    return blocked(
        f"it is of type {annotations.TLS_TYPE}, so with other `keys` its {CERT} would go stale",
        "drop `keys`, name another Secret, or delete this one",
    )


def holds_a_cas_key(case: TargetCase) -> Step | None:
    """A typo can make a target of a CA's Secret, or point `keys` at the `ca.key` beside a leaf."""
    present, keys = case.present, case.wanted.keys
    cas = {ca for ca in (*present.certificates, *case.snapshot.bundled_cas) if _is_anothers_ca(case, ca)}
    is_a_cas_secret = bool(present.chain) and cas.issuperset(present.chain)
    for name in case.wanted.key_names:
        value = present.data.get(name, b"")
        is_a_cas = any(is_key_of(ca, key) for key in custody.keys_in(value) for ca in cas)
        if is_a_cas or (name == keys.key and is_a_cas_secret and custody.may_hold_a_key(value)):
            cause = f"its {name} holds a CA's key, and is left as it is"
            return blocked(cause, "name another Secret, or other `keys`")
    return None


def ca_holds_a_key(case: TargetCase) -> Step | None:
    """In a Secret that is new to us, that shows `keys` to be mixed up. Later it is damage, and is copied."""
    present, name = case.present, case.wanted.keys.ca
    if name and not targets.is_marked(present.item) and custody.holds_a_key(present.data.get(name, b"")):
        return blocked(f"its {name} holds a private key, and is left as it is", "correct `keys.ca`")
    return None


def has_no_room_for_a_copy(case: TargetCase) -> Step | None:
    return case.copies if isinstance(case.copies, Step) else None


def anothers_leaf_works(case: TargetCase) -> Step | None:
    """Its writer may be about to set the caBundles to its own CA, and then a leaf of ours would fail."""
    snapshot, present = case.snapshot, case.present
    if snapshot.origin is Origin.ONCE or present.has_our_pair or not targets.is_marked(present.item):
        return None
    until = (present.leaf_since or case.now) + snapshot.definition.settle
    if case.now < until and (safe_until := acceptance.works_until(snapshot, [present], case.now)):
        message = f"another writer's leaf works, and is left until {rfc3339(until)}"
        return settling(message, min(until, safe_until))
    return None


def bundles_lack_the_successor(case: TargetCase) -> Step | None:
    """In a distrust. The leaf in service still works, and the new one would not yet."""
    snapshot, ca = case.snapshot, case.state.stored_ca.certificate
    if not distrust.has_issued(snapshot, case.present, case.now):
        return None
    until = distrust.began(snapshot, case.state, case.now) + distrust.TARGETS_WAIT
    lagging = [bundle for bundle in snapshot.bundles.values() if bundle.slots and not bundle.holds(ca)]
    if lagging and case.now < until:
        return waiting_briefly(f"it keeps its distrusted leaf until {lagging[0]} has the new CA", until)
    return None


def ca_rules_the_leaf_out(case: TargetCase) -> Step | None:
    """Another's CA may constrain names or usages. Go's verdict on a trial leaf covers them all."""
    ca = case.state.stored_ca.pair
    if custody.is_generated(ca.leaf):
        return None
    trial = sign(ca, case.wanted, ca.key.public_key(), case.now)
    for usage in case.wanted.purposes:
        paths = find_paths([trial], [ca.leaf], EXTENDED_USAGES[usage].dotted_string)
        if not paths.found:
            cause = f"Go would refuse a {usage} leaf from the signer's CA: {paths.obstacle}"
            return blocked(cause, "use another CA")
    return None


def old_ca_is_unrecorded(case: TargetCase) -> Step | None:
    """The leaf may be all that shows a CA to be needed, so it stays until the signer has recorded that CA."""
    present = case.present
    if case.state.is_external or present.leaf is None:
        return None
    unrecorded = (ca for bundle in case.snapshot.bundles.values() for ca in _unrecorded(case, bundle))
    if not any(present.needs(ca, case.now) for ca in unrecorded):
        return None
    if case.now >= (deadline := schedule.last_call(present.leaf, is_blocked=True)):
        return None
    message = "it keeps its leaf until the signer has recorded that leaf's CA"
    return Step(Reason.WAITING, message, look_again=deadline)


def new_ca_is_unsettled(case: TargetCase) -> Step | None:
    """A leaf that a bundle trusts is replaced only once that bundle has settled on the new leaf's CA.

    A promotion has seen to that already, but not for an object that was added later, nor for an external CA.
    """
    leaf, ca, now = case.present.leaf, parse(case.state.stored_ca.certificate), case.now
    if leaf is None or leaf.is_issued_by(ca) or not leaf.not_before <= now < leaf.not_after:
        return None
    awaited, ends = [], [leaf]
    for bundle in case.snapshot.bundles.values():
        trusting = _trusting(case, bundle)
        if trusting or (bundle.unreadable and _may_be_trusted_unseen(case, leaf)):
            ready_at = max(bundle.held_since.get(ca, now) + case.snapshot.definition.settle, ca.not_before)
            if now < ready_at or not bundle.holds(ca):
                awaited.append((bundle, ready_at))
                ends += [max(trusting, key=lambda old: old.not_after)] if trusting else []
    faults = [f"{bundle}: {bundle.fault}" for bundle, _ in awaited if bundle.fault]
    deadline = min(schedule.last_call(certificate, is_blocked=bool(faults)) for certificate in ends)
    if not awaited or now >= deadline:
        return None
    if faults:
        cause = f"it keeps its leaf until {rfc3339(deadline)} at the latest, for {faults[0]}"
        return blocked(cause, look_again=deadline)
    if lagging := [bundle for bundle, _ in awaited if not bundle.holds(ca)]:
        message = f"it keeps its leaf until {lagging[0]} has the signer's CA"
        return Step(Reason.WAITING, message, look_again=deadline)
    ready_at = min(max(ready_at for _, ready_at in awaited), deadline)
    return settling(f"it keeps its leaf until the signer's CA has settled, at {rfc3339(ready_at)}", ready_at)


BEFORE_ANY_WRITE = [holds_a_cas_key, ca_holds_a_key, has_no_room_for_a_copy]
BEFORE_A_NEW_LEAF = [
    ca_rules_the_leaf_out,
    old_ca_is_unrecorded,
    new_ca_is_unsettled,
    anothers_leaf_works,
    bundles_lack_the_successor,
]


def _is_anothers_ca(case: TargetCase, certificate: Parsed) -> bool:
    """`openssl req -x509` marks a server's own certificate CA:TRUE. It is self-signed, and covers a host."""
    if not certificate.extensions.is_ca or certificate in map(parse, case.state.own):
        return False
    is_the_servers = any(covers(certificate, host) for host in case.wanted.hostnames)
    return not (is_the_servers and certificate.is_issued_by(certificate))


def _unrecorded(case: TargetCase, bundle: BundleObject) -> ForeignCas:
    return to_inherit(bundle, case.snapshot.definition.signer, case.state, [case.present], case.now)


def _trusting(case: TargetCase, bundle: BundleObject) -> list[Parsed]:
    """The CAs by which the bundle trusts the present leaf, or will once it is written."""
    return [
        ca
        for ca in {*bundle.cas, *case.state.inherited.get(str(bundle), ()), *_unrecorded(case, bundle)}
        if ca.not_before <= case.now < ca.not_after
        and case.present.needs(ca, case.now)
        and fingerprint(ca) not in case.state.distrusted
    ]


def _may_be_trusted_unseen(case: TargetCase, leaf: Parsed) -> bool:
    """For a bundle that cannot be read. A leaf of ours has had its wait, and a distrusted one gets none."""
    anchor = case.present.anchor
    is_ours = any(leaf.is_issued_by(parse(ca)) for ca in case.state.own)
    return not is_ours and not (anchor and fingerprint(anchor) in case.state.distrusted)

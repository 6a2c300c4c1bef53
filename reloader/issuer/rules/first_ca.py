"""The signer's step while its Secret is not ours: when it is absent, damaged, another tool's, or external."""

from dataclasses import replace

from reloader.errors import Fault, Reason
from reloader.issuer.config.definitions import BundleKey, Definition
from reloader.issuer.rules import backups, foreign_cas, schedule
from reloader.issuer.rules.cluster_objects import SignerObject
from reloader.issuer.rules.signer_writes import write_state
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import Blocked, IssuerReason, Rest, Step, Wait, Write, blocked
from reloader.issuer.stored import annotations, pem_values
from reloader.issuer.stored.ca_names import is_generated
from reloader.issuer.stored.ca_state import Cas, CaState, ManagedCa, UnmanagedSecret, fingerprint
from reloader.issuer.stored.signer_secret import ADOPTED_CERT, ADOPTED_KEY, REQUEST, STATE
from reloader.pki.ca import date_fault
from reloader.pki.pair import CERT, KEY, Pair, is_key_of


def generate_or_adopt(snapshot: Snapshot, found: UnmanagedSecret) -> Step:
    """Give the signer a first CA, and record the CAs that each bundle trusts already."""
    if refusal := _refusal(snapshot, found):
        return refusal
    data, pair, profile = snapshot.signer.data, found.pair, snapshot.definition.profile
    backup = backups.for_signer(snapshot.signer, adopts_its_pair=pair is not None)
    if isinstance(backup, Blocked):
        return backup
    history, note = found.history, ""
    if pair and not snapshot.is_distrusted(pair.leaf):
        if STATE not in data or not annotations.describe(snapshot.signer.item, pair.leaf):
            adopted = history.adopted.adding(data.get(CERT, b""), data.get(KEY, b""))
            history, note = (
                replace(history, adopted=adopted),
                f", with a backup in {ADOPTED_CERT} and {ADOPTED_KEY}",
            )
        elif snapshot.has_expired(pair.leaf):
            history = replace(history, adopted=history.adopted.saving(pair))
    inherited = foreign_cas.all_unrecorded(snapshot, None)

    def first_state(ca: ManagedCa, retired: Cas = ()) -> CaState:
        return foreign_cas.inherit(CaState(current=ca, retired=retired, **vars(history)), inherited)

    def generate(reason: Reason | IssuerReason, why: str) -> Step:
        what = "staging a CA beside those that the bundles trust" if inherited else "making a CA"
        return write_state(snapshot, reason, f"{why}; {what}", first_state, backups=backup)

    if pair is None:
        step = generate(found.reason, found.message + backups.describe(backup))
    elif snapshot.is_distrusted(pair.leaf):
        step = generate(IssuerReason.DISTRUSTED, "its CA is distrusted")
    elif snapshot.has_expired(pair.leaf):
        step = generate(Reason.EXPIRED, f"its CA has expired{note}")
    elif wait := not_yet_valid(snapshot, pair):
        return wait
    else:
        ca = ManagedCa(pair, found.cert_config or annotations.cert_config(profile), profile.key)
        state, message = first_state(ca, _earlier_cas(snapshot, ca)), f"adopting the CA {pair.info}{note}"
        step = write_state(snapshot, IssuerReason.ADOPTED, message, state, backups=backup)
    # Whoever keeps deleting or damaging the signer must meet the limiter.
    return replace(step, is_progress=False) if isinstance(step, Write) else step


def check_external(snapshot: Snapshot, stored: CaState | UnmanagedSecret) -> Step:
    """An external signer is only checked, and never written."""
    if isinstance(stored, UnmanagedSecret):
        return blocked(f"it is external, and {stored.message}", f"put a CA in its {CERT} and {KEY}")
    ca, now = stored.current.pair, snapshot.now
    if fault := date_fault(ca, "its external CA", now):
        return blocked(fault.cause, fault.remedy, ca.leaf.not_before if now < ca.leaf.not_before else None)
    if snapshot.is_distrusted(stored.current.certificate):
        return blocked("its external CA is distrusted", "replace it")
    if stored.request:
        remedy = f"replace its CA, and remove the annotation {REQUEST}"
        return blocked("it is external, so it is not rotated", remedy)
    if now < (due := schedule.near_its_end(stored.current.certificate)):
        return Rest(Reason.UP_TO_DATE, look_again=due)
    message = f"the external CA {ca.info} is near its end, and no leaf outlives it; replace it"
    return Wait(Reason.ENDING, message, warning=message, look_again=ca.leaf.not_after)


def not_yet_valid(snapshot: Snapshot, ca: Pair) -> Blocked | None:
    """A foreign CA that has not begun is not ours to replace, so the signer waits for it."""
    if snapshot.now >= ca.leaf.not_before or is_generated(ca.leaf):
        return None
    return blocked(str(date_fault(ca, "its CA", snapshot.now)), look_again=ca.leaf.not_before)


def why_not_adopted(definition: Definition, signer: SignerObject) -> Fault | None:
    """With `adopt: false`, the signer Secret must be absent, all empty, or ours."""
    if definition.adopt or STATE in signer.data or not any(signer.data.values()):
        return None
    return Fault(
        Reason.BAD_CONFIG,
        "it has the name that the CA's Secret would get, but holds another's data, and is left as it is",
        "name another Secret, or adopt its CA with `signer.adopt`, which is `issuer.ca.adopt` in the chart",
    )


def _refusal(snapshot: Snapshot, found: UnmanagedSecret) -> Blocked | None:
    if fault := why_not_adopted(snapshot.definition, snapshot.signer):
        return Blocked.by(fault)
    for bundle in snapshot.bundles.values():
        if bundle.unreadable:
            return blocked(f"the CAs to keep in {bundle} are not known: {bundle.unreadable}")
    if found.pair is None and _may_hold_a_foreign_key(snapshot, found):
        return blocked(
            f"{found.message}. It may hold the only copy of a CA's key, so it is left as it is",
            f"repair it, name another Secret as the signer, or empty its {CERT} and {KEY}",
        )
    return None


def _may_hold_a_foreign_key(snapshot: Snapshot, found: UnmanagedSecret) -> bool:
    """In a Secret with no usable pair, a key counts as foreign unless its CA is one that we generated."""
    cert, key = snapshot.signer.data.get(CERT, b""), snapshot.signer.data.get(KEY, b"")
    if pem_values.holds_a_key(cert):
        return True
    if not pem_values.may_hold_a_key(key):
        return False
    in_cert = pem_values.readable_certificates(cert)
    seen = [*in_cert, *snapshot.bundled_cas]
    seen += filter(None, (target.contents.anchor for target in snapshot.targets.values()))
    ours = [ca for ca in seen if is_generated(ca) and fingerprint(ca) in found.listed]
    if keys := pem_values.readable_keys(key):
        return not all(any(is_key_of(ca, its_key) for ca in ours) for its_key in keys)
    return not (pem_values.is_junk(key) and any(ca in ours for ca in in_cert))


def _earlier_cas(snapshot: Snapshot, adopted: ManagedCa) -> Cas:
    """library-go keeps a signer's earlier CAs in the bundle ConfigMap alone."""
    name, bundles = snapshot.definition.signer, snapshot.bundles.values()
    held = (ca for bundle in bundles if isinstance(bundle.place, BundleKey) for ca in bundle.cas)
    named = (ca for ca in held if ca.common_name.startswith(f"{name.namespace}_{name.name}@"))
    return tuple(ca for ca in named if ca != adopted.certificate and snapshot.is_live(ca))

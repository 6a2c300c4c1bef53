"""The signer's step while its Secret is not yet ours: absent, damaged, another tool's, or external."""

from dataclasses import replace

from reloader.errors import Reason
from reloader.issuer.config.definitions import BundleKey
from reloader.issuer.rules import backups, foreign_cas, schedule
from reloader.issuer.rules.ownership import why_signer_is_anothers
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import Blocked, IssuerReason, Rest, Step, Wait, Write, blocked
from reloader.issuer.rules.transitions import store
from reloader.issuer.stored import annotations, custody
from reloader.issuer.stored.ca_state import Cas, CaState, ManagedCa, UnmanagedSecret, fingerprint, state_with
from reloader.issuer.stored.signer_secret import REQUEST, STATE
from reloader.pki.ca import date_fault
from reloader.pki.pair import CERT, KEY, Pair, is_key_of


def begin(snapshot: Snapshot, found: UnmanagedSecret) -> Step:
    """Make or adopt a first CA, and note what each bundle trusts already."""
    if fault := why_signer_is_anothers(snapshot.definition, snapshot.signer):
        return Blocked.by(fault)
    if refusal := _bundle_is_unreadable(snapshot) or _holds_anothers_key(snapshot, found):
        return refusal
    data, pair, profile = snapshot.signer.data, found.pair, snapshot.definition.profile
    copied = backups.for_signer(snapshot.signer, adopts_its_pair=pair is not None)
    if isinstance(copied, Blocked):
        return copied
    records, note = replace(found.records, distrusted=found.distrusted | snapshot.distrusted), ""
    if pair and not snapshot.is_distrusted(pair.parsed[0]):
        if STATE not in data or not annotations.describe(snapshot.signer.item, pair.leaf):
            records = replace(
                records, adopted=records.adopted.adding(data.get(CERT, b""), data.get(KEY, b""))
            )
            note = f", with a copy in {custody.ADOPTED_CERT} and {custody.ADOPTED_KEY}"
        elif snapshot.has_expired(pair.parsed[0]):
            records = replace(records, adopted=records.adopted.keeping(pair))

    inherited = foreign_cas.all_unrecorded(snapshot, None)

    def beginning_with(ca: ManagedCa, retired: Cas = ()) -> CaState:
        state = replace(state_with(records, ca), retired=retired)
        return foreign_cas.recording(state, inherited)

    def making(reason: Reason | IssuerReason, why: str) -> Step:
        what = "staging a CA beside those that the bundles trust" if inherited else "making a CA"
        return store(snapshot, reason, f"{why}; {what}", beginning_with, files=copied)

    if pair is None:
        step = making(found.reason, found.message + backups.describe(copied))
    elif snapshot.is_distrusted(pair.parsed[0]):
        step = making(IssuerReason.DISTRUSTED, "its CA is distrusted")
    elif snapshot.has_expired(pair.parsed[0]):
        step = making(Reason.EXPIRED, f"its CA has expired{note}")
    else:
        ca = ManagedCa(pair, found.cert_config or annotations.cert_config(profile), profile.key)
        state, message = beginning_with(ca, _predecessors(snapshot, ca)), f"adopting the CA {pair.info}{note}"
        step = await_start(snapshot, pair) or store(
            snapshot, IssuerReason.ADOPTED, message, state, files=copied
        )
    return replace(step, is_progress=False) if isinstance(step, Write) else step


def follow_external(snapshot: Snapshot, stored: CaState | UnmanagedSecret) -> Step:
    """An external signer is only checked, and never written."""
    if isinstance(stored, UnmanagedSecret):
        return blocked(f"it is external, and {stored.message}", f"put a CA in its {CERT} and {KEY}")
    ca, now = stored.current.pair, snapshot.now
    if fault := date_fault(ca, "its external CA", now):
        return blocked(fault.cause, fault.remedy, ca.info.not_before if now < ca.info.not_before else None)
    if snapshot.is_distrusted(stored.current.certificate):
        return blocked("its external CA is distrusted", "replace it")
    if stored.request:
        remedy = f"replace its CA, and remove the annotation {REQUEST}"
        return blocked("it is external, so it is not rotated", remedy)
    if now < (due := schedule.near_its_end(stored.current.certificate)):
        return Rest(Reason.UP_TO_DATE, look_again=due)
    message = f"the external CA {ca.info} is near its end, and no leaf outlives it; replace it"
    return Wait(Reason.ENDING, message, warning=message, look_again=ca.info.not_after)


def await_start(snapshot: Snapshot, ca: Pair) -> Blocked | None:
    """Another's CA that has not begun is not ours to replace."""
    if snapshot.now >= ca.info.not_before or custody.is_generated(ca.parsed[0]):
        return None
    return blocked(str(date_fault(ca, "its CA", snapshot.now)), look_again=ca.info.not_before)


def _bundle_is_unreadable(snapshot: Snapshot) -> Blocked | None:
    for bundle in snapshot.bundles.values():
        if bundle.unreadable:
            return blocked(f"the CAs to keep in {bundle} are not known: {bundle.unreadable}")
    return None


def _holds_anothers_key(snapshot: Snapshot, found: UnmanagedSecret) -> Step | None:
    if found.pair or not _may_be_anothers_key(snapshot, found):
        return None
    return blocked(
        f"{found.message}. It may hold the only copy of a CA's key, so it is left as it is",
        f"repair it, name another Secret as the signer, or empty its {CERT} and {KEY}",
    )


def _may_be_anothers_key(snapshot: Snapshot, found: UnmanagedSecret) -> bool:
    """For a Secret with no usable pair. A key is taken for another's unless it is shown to be ours."""
    data = snapshot.signer.data
    cert, key = data.get(CERT, b""), data.get(KEY, b"")
    if custody.holds_a_key(cert):
        return True
    if not custody.may_hold_a_key(key):
        return False
    in_cert = custody.readable_certificates(cert)
    seen = [*in_cert, *snapshot.bundled_cas]
    seen += filter(None, (target.contents.anchor for target in snapshot.targets.values()))
    ours = [ca for ca in seen if custody.is_generated(ca) and fingerprint(ca) in found.described]
    if keys := custody.keys_in(key):
        return not all(any(is_key_of(ca, its_key) for ca in ours) for its_key in keys)
    return not (custody.is_beyond_repair(key) and any(ca in ours for ca in in_cert))


def _predecessors(snapshot: Snapshot, adopted: ManagedCa) -> Cas:
    """library-go keeps a signer's earlier CAs in the bundle ConfigMap alone."""
    name = snapshot.definition.signer
    held = (
        ca for bundle in snapshot.bundles.values() if isinstance(bundle.place, BundleKey) for ca in bundle.cas
    )
    named = (ca for ca in held if ca.common_name.startswith(f"{name.namespace}_{name.name}@"))
    return tuple(ca for ca in named if ca != adopted.certificate and snapshot.is_live(ca))

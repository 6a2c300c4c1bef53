"""The signer's step while its Secret is not yet ours: absent, damaged, another tool's, or external."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from cryptography import x509

from reloader.errors import CertificateError, Reason
from reloader.issuer.config.definitions import BundleKey
from reloader.issuer.rules import keeping, schedule
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import IssuerReason, Step, blocked
from reloader.issuer.rules.transitions import NewCa, SignerCase, promoted, without
from reloader.issuer.stored import annotations, custody
from reloader.issuer.stored.ca_state import CaState, ManagedCa, UnmanagedSecret, fingerprint
from reloader.issuer.stored.signer_secret import REQUEST, STATE, read_once_inherited
from reloader.pki.ca import date_fault
from reloader.pki.loading import load
from reloader.pki.pair import CERT, KEY, Pair, is_key_of


def begin(snapshot: Snapshot, found: UnmanagedSecret, now: datetime) -> Step:
    """Make or adopt a first CA, and note what each bundle trusts already."""
    if refusal := (
        _is_not_ours_to_take(snapshot)
        or _bundle_is_unreadable(snapshot)
        or _holds_anothers_key(snapshot, found)
    ):
        return refusal
    data, pair = snapshot.signer.data, found.pair
    copies = keeping.for_signer(snapshot.signer, adopts_its_pair=pair is not None)
    if isinstance(copies, Step):
        return copies
    distrusted = found.distrusted | snapshot.distrusted
    state = CaState(
        distrusted=distrusted,
        request=found.request,
        adopted=custody.Adopted.read(data),
        once_inherited=read_once_inherited(data),
    )
    case = SignerCase(snapshot, replace(state, inherited=snapshot.unrecorded(state, now)), now, copies)
    if pair is None:
        return _first_ca(case, case.state, found.reason, found.message + keeping.describe(copies))
    if fingerprint(pair.leaf) in distrusted:
        return _first_ca(case, case.state, IssuerReason.DISTRUSTED, "its CA is distrusted")

    state, note = case.state, ""
    if STATE not in data or not annotations.describe(snapshot.signer.item, pair.leaf):
        state = replace(state, adopted=state.adopted.adding(data.get(CERT, b""), data.get(KEY, b"")))
        note = f", with a copy in {custody.ADOPTED_CERT} and {custody.ADOPTED_KEY}"
    if now >= pair.leaf.not_valid_after_utc:
        state = replace(state, adopted=state.adopted.keeping(pair))
        return _first_ca(case, state, Reason.EXPIRED, f"its CA has expired{note}")
    if waiting := await_start(pair, now):
        return waiting
    config = found.cert_config or annotations.cert_config(case.profile)
    state = _adopting(case, state, ManagedCa(pair, config, case.profile.key))
    return case.store(IssuerReason.ADOPTED, f"adopting the CA {pair.info}{note}", state)


def follow_external(snapshot: Snapshot, stored: CaState | UnmanagedSecret, now: datetime) -> Step:
    """An external signer is only checked, and never written."""
    if isinstance(stored, UnmanagedSecret):
        return blocked(f"it is external, and {stored.message}", f"put a CA in its {CERT} and {KEY}")
    ca = stored.stored_ca.pair
    if fault := date_fault(ca, "its external CA", now):
        return blocked(fault.cause, fault.remedy, ca.info.not_before if now < ca.info.not_before else None)
    if fingerprint(ca.leaf) in stored.distrusted | snapshot.distrusted:
        return blocked("its external CA is distrusted", "replace it")
    if stored.request:
        remedy = f"replace its CA, and remove the annotation {REQUEST}"
        return blocked("it is external, so it is not rotated", remedy)
    if now < (due := schedule.external_renewal(ca.leaf)):
        return Step(Reason.UP_TO_DATE, look_again=due)
    message = f"the external CA {ca.info} is near its end, and no leaf outlives it; replace it"
    return Step(Reason.ENDING, message, warning=message, look_again=ca.info.not_after)


def await_start(ca: Pair, now: datetime) -> Step | None:
    """Another's CA that has not begun is not ours to replace."""
    if now >= ca.info.not_before or custody.is_generated(ca.leaf):
        return None
    return blocked(str(date_fault(ca, "its CA", now)), look_again=ca.info.not_before)


def _is_not_ours_to_take(snapshot: Snapshot) -> Step | None:
    data = snapshot.signer.data
    if snapshot.definition.may_adopt or STATE in data or not any(data.values()):
        return None
    return blocked(
        "it has the name that the CA's Secret would get, but holds another's data, and is left as it is",
        "name another Secret with ca_secret=, or this one to adopt its CA",
    )


def _bundle_is_unreadable(snapshot: Snapshot) -> Step | None:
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
    seen += filter(None, (target.anchor for target in snapshot.targets.values()))
    ours = [ca for ca in seen if custody.is_generated(ca) and fingerprint(ca) in found.described]
    if keys := custody.keys_in(key):
        return not all(any(is_key_of(ca, its_key) for ca in ours) for its_key in keys)
    return not (custody.is_beyond_repair(key) and any(ca in ours for ca in in_cert))


def _first_ca(case: SignerCase, state: CaState, reason: Reason | IssuerReason, why: str) -> Step:
    if state.inherited:
        message = f"{why}; staging a CA beside those that the bundles trust"
        return case.store(reason, message, state, NewCa.STAGED)
    return case.store(reason, f"{why}; making a CA", state, NewCa.SIGNS_AT_ONCE)


def _adopting(case: SignerCase, state: CaState, ca: ManagedCa) -> CaState:
    """It signs at once if every bundle that trusts any CA trusts this one."""
    found, bundles = state.inherited, case.snapshot.bundles.values()
    retired = tuple(earlier for earlier in _predecessors(case) if earlier != ca.certificate)
    state = replace(state, staged=ca, retired=retired, inherited=without(found, (ca.certificate, *retired)))
    if all(bundle.holds(ca.certificate) for bundle in bundles if str(bundle) in found):
        return promoted(state, case.profile, case.now)
    return state


def _predecessors(case: SignerCase) -> Iterator[x509.Certificate]:
    """library-go keeps a signer's earlier CAs in the bundle ConfigMap alone."""
    name = case.snapshot.definition.signer
    for bundle in case.snapshot.bundles.values():
        if not isinstance(bundle.place, BundleKey):
            continue
        for ca in case.state.inherited.get(str(bundle), ()):
            if ca.common_name.startswith(f"{name.namespace}_{name.name}@"):
                with suppress(CertificateError):  # Then it stays among the inherited.
                    yield load(ca, str(bundle))

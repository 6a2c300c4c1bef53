"""Read and write the signer Secret. docs/issuer-format.md gives the format."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from reloader.durations import format_duration
from reloader.errors import CertificateError, Reason, ReloaderError
from reloader.issuer.config.definitions import Name
from reloader.issuer.stored import annotations, copies, custody
from reloader.issuer.stored.ca_state import (
    Cas,
    CaState,
    ManagedCa,
    Records,
    RotationRequest,
    UnmanagedSecret,
    as_bundle,
    fingerprint,
    state_with,
)
from reloader.kube.resources import Object, key_of, secret_data
from reloader.pki import pem
from reloader.pki.ca import signing_fault
from reloader.pki.loading import load
from reloader.pki.pair import CA, CERT, KEY, Pair, PartNames, read_pair

VERSION = 1
STATE = "state.json"
STAGED_CERT, STAGED_KEY = "staged.crt", "staged.key"
RETIRED, INHERITED, ONCE_INHERITED = "retired.crt", "inherited.crt", "once-inherited.crt"
#: The keys that each write sets or removes.
REWRITTEN_KEYS = frozenset({CERT, KEY, STATE, STAGED_CERT, STAGED_KEY, RETIRED, INHERITED, ONCE_INHERITED})
REQUEST = "webhook-cert-reloader/rotate"
DISTRUSTED = "webhook-cert-reloader/distrusted"
#: It is there until every bundle and target is rid of the distrusted CAs.
DISTRUSTING = "webhook-cert-reloader/distrusting"
LATECOMERS = "webhook-cert-reloader/latecomers"
#: It is there from the start of a hand-back. Any value but `DONE` means that it is under way.
HAND_BACK, HAND_BACK_SINCE = "webhook-cert-reloader/hand-back", "webhook-cert-reloader/hand-back-since"
RUNNING, DONE = "running", "done"


def read_signer(secret: Object | None, *, is_external: bool = False) -> CaState | UnmanagedSecret:
    """Raises ReloaderError for a Secret that must not be overwritten."""
    if secret is None:
        return UnmanagedSecret(reason=Reason.MISSING, message="it does not exist")
    data = secret_data(secret)
    records = _read_records(secret, {} if is_external else data)
    state = None if is_external else _read_state(data.get(STATE, b""), secret)
    try:
        pair = read_pair(data, PartNames(ca=None), as_ca=True)
    except CertificateError as error:
        described = _described(state)
        return UnmanagedSecret(reason=error.reason, message=error.cause, records=records, described=described)
    if unfit := signing_fault(pair, f"the certificate in Secret {key_of(secret)}"):
        remedy = "name another Secret as the signer"
        raise ReloaderError(unfit.reason, f"{unfit.cause}, and is left as it is", remedy)
    if is_external:
        return replace(state_with(records, ManagedCa(pair, "", "")), is_external=True, beside=_beside(data))
    with suppress(CertificateError, LookupError, TypeError, ValueError, AttributeError):
        return _read_intact(pair, data, state, records)
    return UnmanagedSecret(
        reason=Reason.MALFORMED,
        message=f"{STATE} does not describe it",
        records=records,
        pair=pair,
        cert_config=annotations.annotation(secret, annotations.CERT_CONFIG),
    )


def write_signer(signer: CaState, name: Name, secret: Object | None) -> Object:
    """The Secret that stores `signer`, with whatever else `secret` holds."""
    current, staged = signer.current, signer.staged
    state = {
        "version": VERSION,
        "current": _describe(current),
        "staged": _describe(staged),
        "sightings": {},  # Version 1 requires the field.
        "inherited": {place: [fingerprint(ca) for ca in cas] for place, cas in signer.inherited.items()},
        "inheritedUntil": signer.inherited_until and signer.inherited_until.isoformat(),
    }
    files = {
        **current.pair.parts(),
        STAGED_CERT: staged.pair.cert_pem if staged else b"",
        STAGED_KEY: staged.pair.key_pem if staged else b"",
        RETIRED: as_bundle(signer.retired),
        INHERITED: as_bundle(signer.foreign),
        ONCE_INHERITED: as_bundle(signer.once_inherited),
        custody.ADOPTED_CERT: signer.adopted.certs,
        custody.ADOPTED_KEY: signer.adopted.keys,
        STATE: json.dumps(state, sort_keys=True).encode(),
    }
    profile = annotations.profile_in(current.cert_config)
    noted = {
        **annotations.certificate_annotations(current.pair.leaf),
        annotations.CERT_CONFIG: current.cert_config,
        annotations.REFRESH_PERIOD: format_duration(profile.refresh) if profile else None,
        DISTRUSTED: ",".join(sorted(signer.distrusted)) or None,
        LATECOMERS: ",".join(sorted(signer.latecomers)) or None,
        REQUEST: signer.request,
    }
    labels = {annotations.TYPE_LABEL: "signer"}
    return annotations.amended_secret(secret, name, labels=labels, annotations=noted, files=files)


def as_found(signer: CaState, name: Name, secret: Object) -> Object | None:
    """The Secret with what it held before it was ours. None if that was nothing."""
    data = secret_data(secret)
    found = copies.read(data, copies.FIRST) | signer.adopted.latest
    if not found:
        return None
    files = dict.fromkeys(REWRITTEN_KEYS, b"") | {ONCE_INHERITED: as_bundle(signer.once_inherited)} | found
    files |= copies.spent(data, lambda values: values.items() <= found.items())
    if signer.adopted == custody.Adopted(found.get(CERT, b""), found.get(KEY, b"")):
        files |= {custody.ADOPTED_CERT: b"", custody.ADOPTED_KEY: b""}
    labels: dict[str, str | None] = {annotations.TYPE_LABEL: None}
    noted: dict[str, str | None] = dict.fromkeys(annotations.ABOUT_A_CERTIFICATE)
    if signer.adopted.cas and custody.is_generated(ca := signer.adopted.cas[-1]):
        # library-go replaces a CA that its annotations do not describe.
        labels, noted = {}, noted | annotations.certificate_annotations(load(ca, CERT))
    return annotations.amended_secret(secret, name, labels=labels, annotations=noted, files=files)


def _read_records(secret: Object, data: Mapping[str, bytes]) -> Records:
    def listed(key: str) -> frozenset[str]:
        return frozenset(filter(None, (annotations.annotation(secret, key) or "").split(",")))

    request = annotations.annotation(secret, REQUEST)
    return Records(
        distrusted=listed(DISTRUSTED),
        request=next((each for each in RotationRequest if each == request), None),
        adopted=custody.Adopted.read(data),
        once_inherited=tuple(custody.readable_certificates(data.get(ONCE_INHERITED, b""))),
        latecomers=listed(LATECOMERS),
    )


def _read_state(text: bytes, secret: Object) -> Any:
    try:
        state = json.loads(text)
    except (ValueError, RecursionError):
        return None
    version = state.get("version") if isinstance(state, dict) else None
    if isinstance(version, int) and version > VERSION:
        raise ReloaderError(
            Reason.MALFORMED,
            f"Secret {key_of(secret)} has format {version}, and this release reads {VERSION}",
            "upgrade the issuer",
        )
    return state


def _read_intact(first: Pair, data: Mapping[str, bytes], state: Any, records: Records) -> CaState:
    """Raises one of many errors if any part is not as `write_signer` left it."""
    staged = None
    if state["current"] and state["staged"]:
        second = read_pair(data, PartNames(STAGED_CERT, STAGED_KEY, None), as_ca=True)
        staged = _managed_ca(second, state["staged"])
    foreign = {fingerprint(ca): ca for ca in _certificates(data, INHERITED)}
    until = state["inheritedUntil"]
    return replace(
        # Version 1 may store a first CA as staged, with no current one.
        state_with(records, _managed_ca(first, state["current"] or state["staged"])),
        staged=staged,
        retired=_certificates(data, RETIRED),
        inherited={place: tuple(foreign[ca] for ca in cas) for place, cas in state["inherited"].items()},
        inherited_until=datetime.fromisoformat(until).astimezone(UTC) if until else None,
        beside=_beside(data),
    )


def _beside(data: Mapping[str, bytes]) -> Cas:
    values = (data.get(key, b"") for key in (CERT, CA, custody.ADOPTED_CERT))
    return tuple(dict.fromkeys(each for value in values for each in custody.readable_certificates(value)))


def _described(state: Any) -> frozenset[str]:
    with suppress(LookupError, TypeError):
        return frozenset(str(state[role]["fingerprint"]) for role in ("current", "staged") if state[role])
    return frozenset()


def _managed_ca(pair: Pair, described: Any) -> ManagedCa:
    if described["fingerprint"] != fingerprint(pair.parsed[0]):
        raise ValueError("the CA was replaced by hand")
    return ManagedCa(Pair(pair.chain, pair.key), str(described["certConfig"]), str(described["key"]))


def _describe(ca: ManagedCa | None) -> dict[str, str] | None:
    if ca is None:
        return None
    return {
        "fingerprint": fingerprint(ca.certificate),
        "certConfig": ca.cert_config,
        "key": ca.key_type,
    }


def _certificates(data: Mapping[str, bytes], key: str) -> Cas:
    return tuple(pem.read(data.get(key, b""), key, keys=False).certificates)

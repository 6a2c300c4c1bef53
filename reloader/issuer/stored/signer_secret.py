"""Read and write the signer Secret."""

import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from reloader.durations import format_duration
from reloader.errors import CertificateError, Reason, ReloaderError
from reloader.issuer.config.definitions import Name
from reloader.issuer.stored import annotations
from reloader.issuer.stored.annotations import amended_secret, annotation, ignoring_damage, new_object
from reloader.issuer.stored.backups import FIRST, read_backup, remove_backups
from reloader.issuer.stored.ca_names import is_generated
from reloader.issuer.stored.ca_state import (
    Adopted,
    Cas,
    CaState,
    History,
    ManagedCa,
    RotationRequest,
    UnmanagedSecret,
    as_bundle,
    fingerprint,
)
from reloader.issuer.stored.pem_values import readable_certificates
from reloader.kube.resources import Object, key_of, secret_data
from reloader.pki import pem
from reloader.pki.ca import signing_fault
from reloader.pki.loading import check_loadable
from reloader.pki.pair import CA, CERT, KEY, Pair, PartNames, read_pair

VERSION = 1
SIGNER_TYPE = "signer"
STATE = "state.json"
STAGED_CERT, STAGED_KEY = "staged.crt", "staged.key"
ADOPTED_CERT, ADOPTED_KEY = "adopted.crt", "adopted.key"
RETIRED, INHERITED, ONCE_INHERITED = "retired.crt", "inherited.crt", "once-inherited.crt"
#: Each write sets or removes these keys.
REWRITTEN_KEYS = frozenset({CERT, KEY, STATE, STAGED_CERT, STAGED_KEY, RETIRED, INHERITED, ONCE_INHERITED})

REQUEST = "webhook-cert-reloader/rotate"
DISTRUSTED = "webhook-cert-reloader/distrusted"
#: This annotation stays until every bundle and target is rid of the distrusted CAs.
DISTRUSTING = "webhook-cert-reloader/distrusting"
LATECOMERS = "webhook-cert-reloader/latecomers"
#: These are set when a hand-back begins. Any value but `DONE` means that it is under way.
HAND_BACK, HAND_BACK_SINCE = "webhook-cert-reloader/hand-back", "webhook-cert-reloader/hand-back-since"
RUNNING, DONE = "running", "done"


def read_signer(secret: Object | None, *, is_external: bool = False) -> CaState | UnmanagedSecret:
    """Read a signer Secret. Raises ReloaderError for one that must not be overwritten."""
    if secret is None:
        return UnmanagedSecret(reason=Reason.MISSING, message="it does not exist")
    data = secret_data(secret)
    history = _read_history(secret, {} if is_external else data)
    state = None if is_external else _read_state(data.get(STATE, b""), secret)
    try:
        pair = read_pair(data, PartNames(ca=None), as_ca=True)
    except CertificateError as error:
        return UnmanagedSecret(
            reason=error.reason, message=error.cause, history=history, listed=_listed(state)
        )
    if unfit := signing_fault(pair, f"the certificate in Secret {key_of(secret)}"):
        remedy = "name another Secret as the signer"
        raise ReloaderError(unfit.reason, f"{unfit.cause}, and is left as it is", remedy)
    if is_external:
        ca = ManagedCa(pair, "", "")
        return CaState(current=ca, is_external=True, issuers=_issuers(data), **vars(history))
    with ignoring_damage(), suppress(CertificateError):
        return _read_intact(pair, data, state, history)
    return UnmanagedSecret(
        reason=Reason.MALFORMED,
        message=f"{STATE} does not describe it",
        history=history,
        pair=pair,
        cert_config=annotation(secret, annotations.CERT_CONFIG),
    )


def write_signer(signer: CaState, name: Name, secret: Object | None) -> Object:
    """Return the Secret that stores `signer`, with whatever else `secret` holds."""
    current, staged = signer.current, signer.staged
    state = {
        "version": VERSION,
        "current": _describe(current),
        "staged": _describe(staged) if staged else None,
        "sightings": {},  # Version 1 requires the field.
        "inherited": {place: [fingerprint(ca) for ca in cas] for place, cas in signer.inherited.items()},
        "inheritedUntil": signer.inherited_until and signer.inherited_until.isoformat(),
    }
    files = {
        **current.pair.parts(),
        STAGED_CERT: staged.pair.cert_pem if staged else b"",
        STAGED_KEY: staged.pair.key_pem if staged else b"",
        RETIRED: as_bundle(signer.retired),
        INHERITED: as_bundle(signer.all_inherited),
        ONCE_INHERITED: as_bundle(signer.once_inherited),
        ADOPTED_CERT: signer.adopted.certs,
        ADOPTED_KEY: signer.adopted.keys,
        STATE: json.dumps(state, sort_keys=True).encode(),
    }
    profile = annotations.profile_in(current.cert_config)
    changes = {
        **annotations.certificate_annotations(current.pair.leaf),
        annotations.CERT_CONFIG: current.cert_config,
        annotations.REFRESH_PERIOD: format_duration(profile.refresh) if profile else None,
        DISTRUSTED: ",".join(sorted(signer.distrusted)) or None,
        LATECOMERS: ",".join(sorted(signer.latecomers)) or None,
        REQUEST: signer.request,
    }
    secret = secret or new_object(name, type=annotations.TLS_TYPE)
    return amended_secret(secret, files, labels={annotations.TYPE_LABEL: SIGNER_TYPE}, annotations=changes)


def restore_signer(signer: CaState, secret: Object) -> Object | None:
    """Return the Secret with what it held before it was ours, or None if it held nothing."""
    data = secret_data(secret)
    found = read_backup(data, FIRST) | signer.adopted.latest
    if not found:
        return None
    files = dict.fromkeys(REWRITTEN_KEYS, b"") | {ONCE_INHERITED: as_bundle(signer.once_inherited)} | found
    files |= remove_backups(data, lambda values: values.items() <= found.items())
    if signer.adopted == Adopted(found.get(CERT, b""), found.get(KEY, b"")):
        files |= {ADOPTED_CERT: b"", ADOPTED_KEY: b""}
    changes: dict[str, str | None] = dict.fromkeys(annotations.ABOUT_A_CERTIFICATE)
    if signer.adopted.cas and is_generated(ca := signer.adopted.cas[-1]):
        # library-go replaces a CA that its annotations do not describe.
        check_loadable(ca, CERT)
        changes |= annotations.certificate_annotations(ca)
        return amended_secret(secret, files, annotations=changes)
    return amended_secret(secret, files, labels={annotations.TYPE_LABEL: None}, annotations=changes)


def _read_history(secret: Object, data: Mapping[str, bytes]) -> History:
    def listed_in(key: str) -> frozenset[str]:
        return frozenset(filter(None, (annotation(secret, key) or "").split(",")))

    return History(
        distrusted=listed_in(DISTRUSTED),
        request=next((each for each in RotationRequest if each == annotation(secret, REQUEST)), None),
        adopted=Adopted(data.get(ADOPTED_CERT, b""), data.get(ADOPTED_KEY, b"")),
        once_inherited=tuple(readable_certificates(data.get(ONCE_INHERITED, b""))),
        latecomers=listed_in(LATECOMERS),
    )


def _read_state(text: bytes, secret: Object) -> Any:
    with ignoring_damage():
        state = json.loads(text)
        if isinstance(version := state.get("version"), int) and version > VERSION:
            cause = f"Secret {key_of(secret)} has format {version}, and this release reads {VERSION}"
            raise ReloaderError(Reason.MALFORMED, cause, "upgrade the issuer")
        return state
    return None


def _read_intact(first: Pair, data: Mapping[str, bytes], state: Any, history: History) -> CaState:
    """This raises one of many errors if any part is not as `write_signer` left it."""
    staged = None
    if state["current"] and state["staged"]:
        second = read_pair(data, PartNames(STAGED_CERT, STAGED_KEY, None), as_ca=True)
        staged = _managed_ca(second, state["staged"])
    foreign = {fingerprint(ca): ca for ca in _certificates(data, INHERITED)}
    until = state["inheritedUntil"]
    return CaState(
        # Version 1 may store a first CA as staged, with no current one.
        current=_managed_ca(first, state["current"] or state["staged"]),
        staged=staged,
        retired=_certificates(data, RETIRED),
        inherited={place: tuple(foreign[ca] for ca in cas) for place, cas in state["inherited"].items()},
        inherited_until=datetime.fromisoformat(until).astimezone(UTC) if until else None,
        issuers=_issuers(data),
        **vars(history),
    )


def _issuers(data: Mapping[str, bytes]) -> Cas:
    values = (data.get(key, b"") for key in (CERT, CA, ADOPTED_CERT))
    return tuple(dict.fromkeys(each for value in values for each in readable_certificates(value)))


def _listed(state: Any) -> frozenset[str]:
    with ignoring_damage():
        return frozenset(str(state[role]["fingerprint"]) for role in ("current", "staged") if state[role])
    return frozenset()


def _managed_ca(pair: Pair, described: Any) -> ManagedCa:
    if described["fingerprint"] != fingerprint(pair.leaf):
        raise ValueError("the CA was replaced by hand")
    return ManagedCa(Pair(pair.chain, pair.key), str(described["certConfig"]), str(described["key"]))


def _describe(ca: ManagedCa) -> dict[str, str]:
    return {"fingerprint": fingerprint(ca.certificate), "certConfig": ca.cert_config, "key": ca.key_type}


def _certificates(data: Mapping[str, bytes], key: str) -> Cas:
    return tuple(pem.read(data.get(key, b""), key, keys=False).certificates)

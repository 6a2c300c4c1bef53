"""Read and write the signer Secret. docs/issuer-format.md gives the format."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from reloader.errors import CertificateError, Reason, ReloaderError
from reloader.issuer.config.definitions import Name
from reloader.issuer.stored import annotations, custody
from reloader.issuer.stored.ca_state import (
    BundleSighting,
    CaState,
    ForeignCas,
    ManagedCa,
    RotationRequest,
    UnmanagedSecret,
    as_bundle,
    fingerprint,
)
from reloader.kube.resources import Object, key_of, secret_data
from reloader.pki import pem
from reloader.pki.ca import signing_fault
from reloader.pki.go.certificate import Parsed
from reloader.pki.info import rfc3339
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
INHERITED_SINCE = "webhook-cert-reloader/inherited-since"


def read_signer(secret: Object | None, *, is_external: bool = False) -> CaState | UnmanagedSecret:
    """Raises ReloaderError for a Secret that must not be overwritten."""
    if secret is None:
        return UnmanagedSecret(reason=Reason.MISSING, message="it does not exist")
    data = secret_data(secret)
    distrusted = frozenset(filter(None, (annotations.annotation(secret, DISTRUSTED) or "").split(",")))
    request = next(
        (each for each in RotationRequest if each == annotations.annotation(secret, REQUEST)), None
    )
    state = None if is_external else _read_state(data.get(STATE, b""), secret)
    try:
        pair = read_pair(data, PartNames(ca=None), as_ca=True)
    except CertificateError as error:
        return UnmanagedSecret(
            reason=error.reason,
            message=error.cause,
            described=_described(state),
            distrusted=distrusted,
            request=request,
        )
    if unfit := signing_fault(pair, f"the certificate in Secret {key_of(secret)}"):
        raise ReloaderError(
            unfit.reason,
            f"{unfit.cause}, and is left as it is",
            "name another Secret as the signer",
        )
    if is_external:
        return CaState(
            current=ManagedCa(pair, "", ""),
            distrusted=distrusted,
            request=request,
            is_external=True,
            beside=_beside(data),
        )
    with suppress(CertificateError, LookupError, TypeError, ValueError, AttributeError):
        intact = _read_intact(pair, data, state, distrusted, request)
        return replace(intact, inherited_since=annotations.time(secret, INHERITED_SINCE))
    return UnmanagedSecret(
        reason=Reason.MALFORMED,
        message=f"{STATE} does not describe it",
        pair=pair,
        cert_config=annotations.annotation(secret, annotations.CERT_CONFIG),
        distrusted=distrusted,
        request=request,
    )


def write_signer(signer: CaState, name: Name, secret: Object | None) -> Object:
    """The Secret that stores `signer`, with whatever else `secret` holds."""
    first = signer.stored_ca
    second = signer.staged.pair if signer.current and signer.staged else None
    state = {
        "version": VERSION,
        "current": _describe(signer.current),
        "staged": _describe(signer.staged),
        "sightings": {
            place: {"version": each.version, "since": each.since.isoformat()}
            for place, each in signer.sightings.items()
        },
        "inherited": {place: [fingerprint(ca) for ca in cas] for place, cas in signer.inherited.items()},
        "inheritedUntil": signer.inherited_until and signer.inherited_until.isoformat(),
    }
    files = {
        **first.pair.parts(),
        STAGED_CERT: second.cert_pem if second else b"",
        STAGED_KEY: second.key_pem if second else b"",
        RETIRED: as_bundle(signer.retired),
        INHERITED: as_bundle(signer.foreign),
        ONCE_INHERITED: as_bundle(signer.once_inherited),
        custody.ADOPTED_CERT: signer.adopted.certs,
        custody.ADOPTED_KEY: signer.adopted.keys,
        STATE: json.dumps(state, sort_keys=True).encode(),
    }
    noted = {
        **annotations.certificate_annotations(first.certificate),
        annotations.CERT_CONFIG: first.cert_config,
        annotations.REFRESH_PERIOD: _refresh_in(first.cert_config),
        DISTRUSTED: ",".join(sorted(signer.distrusted)) or None,
        REQUEST: signer.request,
        INHERITED_SINCE: rfc3339(signer.inherited_since) if signer.inherited_since else None,
    }
    labels = {annotations.TYPE_LABEL: "signer"}
    return annotations.amended_secret(secret, name, labels=labels, annotations=noted, files=files)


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


def _read_intact(
    first: Pair,
    data: Mapping[str, bytes],
    state: Any,
    distrusted: frozenset[str],
    request: RotationRequest | None,
) -> CaState:
    """Raises one of many errors if any part is not as `write_signer` left it."""
    current = staged = None
    if state["current"] is None:
        staged = _managed_ca(first, state["staged"])
    else:
        current = _managed_ca(first, state["current"])
        if state["staged"]:
            staged = _managed_ca(
                read_pair(data, PartNames(STAGED_CERT, STAGED_KEY, None), as_ca=True), state["staged"]
            )
    foreign = {fingerprint(ca): ca for ca in _certificates(data, INHERITED)}
    return CaState(
        current=current,
        staged=staged,
        retired=tuple(load(ca, RETIRED) for ca in _certificates(data, RETIRED)),
        inherited={place: tuple(foreign[ca] for ca in cas) for place, cas in state["inherited"].items()},
        inherited_until=_time(state["inheritedUntil"]) if state["inheritedUntil"] else None,
        sightings={
            place: BundleSighting(each["version"], _time(each["since"]))
            for place, each in state["sightings"].items()
        },
        distrusted=distrusted,
        request=request,
        once_inherited=read_once_inherited(data),
        adopted=custody.Adopted.read(data),
        beside=_beside(data),
    )


def read_once_inherited(data: Mapping[str, bytes]) -> ForeignCas:
    return tuple(custody.readable_certificates(data.get(ONCE_INHERITED, b"")))


def _beside(data: Mapping[str, bytes]) -> ForeignCas:
    values = (data.get(key, b"") for key in (CERT, CA, custody.ADOPTED_CERT))
    return tuple(dict.fromkeys(each for value in values for each in custody.readable_certificates(value)))


def _described(state: Any) -> frozenset[str]:
    with suppress(LookupError, TypeError):
        return frozenset(str(state[role]["fingerprint"]) for role in ("current", "staged") if state[role])
    return frozenset()


def _managed_ca(pair: Pair, described: Any) -> ManagedCa:
    if described["fingerprint"] != fingerprint(pair.leaf):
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


def _refresh_in(cert_config: str) -> str | None:
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        return str(json.loads(cert_config)["refresh"])
    return None


def _certificates(data: Mapping[str, bytes], key: str) -> tuple[Parsed, ...]:
    return tuple(pem.read(data.get(key, b""), key, keys=False).certificates)


def _time(text: str) -> datetime:
    return datetime.fromisoformat(text).astimezone(UTC)

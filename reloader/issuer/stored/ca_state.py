"""The signer Secret, which is all the state that the issuer has. docs/issuer.md gives the format."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum, auto
from functools import cached_property
from typing import Any

from cryptography import x509

from reloader.errors import CertificateError, Reason, ReloaderError
from reloader.issuer.config.definitions import Name
from reloader.issuer.stored import annotations, custody
from reloader.kube.resources import Object, key_of, secret_data
from reloader.pki import pem
from reloader.pki.ca import signing_fault
from reloader.pki.go.certificate import AnyCertificate, Parsed, parse
from reloader.pki.loading import load
from reloader.pki.pair import CA, CERT, KEY, Pair, PartNames, issued_by, read_pair

VERSION = 1
STATE = "state.json"
STAGED_CERT, STAGED_KEY = "staged.crt", "staged.key"
RETIRED, INHERITED = "retired.crt", "inherited.crt"
#: The keys that each write sets or removes.
REWRITTEN_KEYS = frozenset({CERT, KEY, STATE, STAGED_CERT, STAGED_KEY, RETIRED, INHERITED})
REQUEST = "webhook-cert-reloader/rotate"
DISTRUSTED = "webhook-cert-reloader/distrusted"
#: It is there until every bundle and target is rid of the distrusted CAs.
DISTRUSTING = "webhook-cert-reloader/distrusting"

Certificates = tuple[x509.Certificate, ...]
#: Others' CAs are kept byte for byte, whether or not cryptography could read them.
ForeignCas = tuple[Parsed, ...]


class RotationRequest(StrEnum):
    ORDERLY = auto()
    DISTRUST = auto()


@dataclass(frozen=True)
class ManagedCa:
    """A CA with its key, and the config that it was made or adopted under."""

    pair: Pair
    cert_config: str
    key_type: str

    @property
    def certificate(self) -> x509.Certificate:
        return self.pair.leaf


@dataclass(frozen=True)
class BundleSighting:
    """Since when one version of an object has held the staged CA."""

    version: str
    since: datetime


@dataclass(frozen=True, kw_only=True)
class CaState:
    """It has a current CA, a staged one, or both. Only the current one signs."""

    current: ManagedCa | None = None
    staged: ManagedCa | None = None
    retired: Certificates = ()
    #: The CAs that were found in each bundle, and stay in that one alone.
    inherited: Mapping[str, ForeignCas] = field(default_factory=dict)
    #: When the inherited CAs are dropped. None until a CA of ours signs, since their leaves are still served.
    inherited_until: datetime | None = None
    sightings: Mapping[str, BundleSighting] = field(default_factory=dict)
    distrusted: frozenset[str] = frozenset()
    request: RotationRequest | None = None
    adopted: custody.Adopted = field(default_factory=custody.Adopted)
    #: Whether the Secret is the user's. Then it holds a current CA, and none of the rest is stored.
    is_external: bool = False
    #: The other certificates in the Secret, among which are an intermediate's issuers. Only read.
    beside: ForeignCas = field(default=(), compare=False)

    @property
    def stored_ca(self) -> ManagedCa:
        """The CA in `tls.crt`."""
        ca = self.current or self.staged
        assert ca is not None
        return ca

    @property
    def own(self) -> Certificates:
        return (*(each.certificate for each in (self.current, self.staged) if each), *self.retired)

    @property
    def foreign(self) -> ForeignCas:
        return tuple(dict.fromkeys(ca for each in self.inherited.values() for ca in each))

    @cached_property
    def fingerprints(self) -> frozenset[str]:
        return frozenset([*map(fingerprint, self.own), *map(fingerprint, self.foreign)])

    @cached_property
    def own_bundle(self) -> bytes:
        return _bundle(self.own)

    @property
    def whole_bundle(self) -> bytes:
        """Our own CAs, and those inherited in any place."""
        return _bundle((*self.own, *self.foreign))

    @cached_property
    def target_bundle(self) -> bytes:
        """A target's `ca.crt`. The signing CA is first, since some programs read no further."""
        signing = parse(self.stored_ca.certificate)
        rest = {each for ca in self.own for each in self._path_up(ca)} - {signing}
        return pem.write_certificates([signing]) + _bundle(rest)

    @cached_property
    def intermediates(self) -> ForeignCas:
        """What a server must send after its leaf, for a client that trusts only the root."""
        return tuple(ca for ca in self._path_up(self.stored_ca.certificate) if not ca.is_self_issued)

    def _path_up(self, ca: x509.Certificate) -> list[Parsed]:
        path = [parse(ca)]
        for child in path:
            if not child.is_self_issued:
                path += [each for each in self.beside if each not in path and issued_by(child, each)]
        return path

    def bundle_for(self, place: str, more: ForeignCas = ()) -> bytes:
        """It does not depend on the time, so replicas whose clocks differ still agree."""
        others = (*self.inherited.get(place, ()), *more)
        return _bundle((*self.own, *others)) if others else self.own_bundle


@dataclass(frozen=True, kw_only=True)
class UnmanagedSecret:
    """What is of use in a signer Secret that is absent, damaged, or another tool's."""

    reason: Reason
    message: str
    pair: Pair | None = None
    cert_config: str | None = None
    #: The fingerprints that its `state.json` gives for the current and the staged CA.
    described: frozenset[str] = frozenset()
    distrusted: frozenset[str] = frozenset()
    request: RotationRequest | None = None


def fingerprint(certificate: AnyCertificate) -> str:
    return hashlib.sha256(parse(certificate).der).hexdigest()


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
        return _read_intact(pair, data, state, distrusted, request)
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
        RETIRED: _bundle(signer.retired),
        INHERITED: _bundle(signer.foreign),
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
        adopted=custody.Adopted.read(data),
        beside=_beside(data),
    )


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


def _bundle(certificates: Iterable[AnyCertificate]) -> bytes:
    """In library-go's order."""
    return pem.write_certificates(sorted({parse(ca).der for ca in certificates}))

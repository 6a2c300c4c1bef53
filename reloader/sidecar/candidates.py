"""A pair that could be published: a matching Secret's, or one that outlived its Secret."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Self

from reloader.errors import Fault, Reason, ReloaderError, interpreting
from reloader.kube.resources import Object, key_of, secret_data
from reloader.pki.checks import serving_fault
from reloader.pki.pair import CERT, Pair, PartNames, read_pair
from reloader.pki.paths import same_signer
from reloader.sidecar.wording import VARIABLES, Wording
from reloader.trust.bundle import Bundle
from reloader.trust.chain import Chain

#: Of the secrets managers that use Gardener's three labels, only Gardener's own adds this one.
GARDENER_LABEL = "checksum-of-config"
CERT_MANAGER_ANNOTATION = "cert-manager.io/certificate-name"
#: Before 1.19 cert-manager's injector replaces the CA outright, so a longer wait would be a longer outage.
_CERT_MANAGER_WAIT = timedelta(seconds=5)

_KEYS_SHOWN = 10
_NO_DATE = datetime.min.replace(tzinfo=UTC)


@dataclass(frozen=True, eq=False)
class Candidate:
    #: The pair, or why the Secret holds none.
    content: Pair | Fault
    #: `namespace/name` of the Secret that it came from. None for a pair that was found in the store.
    secret: str | None = None
    created: datetime = _NO_DATE
    #: What its certificate is called there.
    cert_name: str = CERT
    #: When this process first saw the pair in its Secret.
    seen_at: datetime = _NO_DATE
    #: The longest wait that helps when its writer changes the CA and we cannot see the caBundle.
    longest_blind_wait: timedelta = timedelta(0)

    @classmethod
    def read(
        cls,
        secret: Object,
        keys: PartNames,
        now: datetime,
        wording: Wording = VARIABLES,
        earlier: "Candidate | None" = None,
    ) -> Self:
        """`earlier` is from the Secret's version before, which may have had the same pair."""
        metadata, content = secret["metadata"], _content(secret_data(secret), keys, wording)
        created = datetime.fromisoformat(metadata["creationTimestamp"])
        seen_at = earlier.seen_at if earlier and earlier.content == content else now
        return cls(content, key_of(secret), created, keys.cert, seen_at, _longest_blind_wait(metadata))

    @property
    def pair(self) -> Pair:
        """Only for a candidate that holds one."""
        assert isinstance(self.content, Pair)
        return self.content

    @cached_property
    def chain(self) -> Chain:
        return Chain.of(self.pair)

    @property
    def recency(self) -> tuple[datetime, datetime, str]:
        """The greatest is the newest. Creation times are whole seconds, so they can tie."""
        begins = self.content.info.not_before if isinstance(self.content, Pair) else _NO_DATE
        return self.created, begins, self.secret or ""

    def has_same_pair(self, other: "Candidate | None") -> bool:
        return other is not None and self.content == other.content

    def has_same_ca(self, other: "Candidate", bundles: Iterable[Bundle]) -> bool | None:
        """Whether one key signed both leaves. None if only the issuer's name says so."""
        cas = tuple(dict.fromkeys(ca for bundle in bundles for ca in bundle.cas))
        return same_signer(self.pair, other.pair, cas)

    def has_names_of(self, other: "Candidate") -> bool:
        names = self.pair.info.names
        return all(name in names or self.chain.covers(name) for name in other.pair.info.names)

    def refusal(self, now: datetime, hostnames: Iterable[str]) -> Fault | None:
        """Why it cannot be served now, if it cannot."""
        if isinstance(self.content, Fault):
            return self.content
        return serving_fault(self.content, now, hostnames, self.cert_name)


def _longest_blind_wait(metadata: Object) -> timedelta:
    """Gardener and cert-manager both write a new CA's leaf before its caBundle."""
    if GARDENER_LABEL in (metadata.get("labels") or {}):
        return timedelta.max
    if CERT_MANAGER_ANNOTATION in (metadata.get("annotations") or {}):
        return _CERT_MANAGER_WAIT
    return timedelta(0)


def _content(data: Mapping[str, bytes], keys: PartNames, wording: Wording) -> Pair | Fault:
    try:
        with interpreting("it"):
            return read_pair(data, keys)
    except ReloaderError as error:
        fault = error.fault
    has_other_keys = bool(data) and not (keys.cert in data and keys.key in data)
    if fault.reason is not Reason.MISSING or not has_other_keys:
        return fault
    shown = ", ".join(sorted(data)[:_KEYS_SHOWN]) + (", ..." if len(data) > _KEYS_SHOWN else "")
    cause = f"{fault.cause} (it has the keys {shown})"
    return Fault(fault.reason, cause, f"{fault.remedy}, or name the right keys in {wording.secret_keys}")

"""What the sidecar knows when it decides for one directory: the candidate pairs, and the caBundles."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Self

from reloader.errors import Fault, Reason, ReloaderError, interpreting
from reloader.kube.resources import Object, key_of, secret_data
from reloader.pki.certificate import Certificate
from reloader.pki.checks import serving_fault
from reloader.pki.pair import CERT, Pair, PartNames, read_pair
from reloader.pki.paths import same_signer
from reloader.sidecar.setting_names import setting
from reloader.trust.bundle import Bundle
from reloader.trust.chain import Chain

#: Several secrets managers use Gardener's three labels. Only Gardener's own adds this one.
GARDENER_LABEL = "checksum-of-config"
CERT_MANAGER_ANNOTATION = "cert-manager.io/certificate-name"
#: Before 1.19 cert-manager's injector replaces the CA outright, so a longer wait would be a longer outage.
_CERT_MANAGER_WAIT = timedelta(seconds=5)

_KEYS_SHOWN = 10
_NO_DATE = datetime.min.replace(tzinfo=UTC)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A pair that could be published. It is a matching Secret's, or has outlived its Secret."""

    #: The pair, or why the Secret holds none.
    content: Pair | Fault
    #: The Secret's `namespace/name`. It is None for a pair that was found in the store.
    secret: str | None = None
    created: datetime = _NO_DATE
    #: The certificate's key in the Secret.
    cert_name: str = CERT
    #: When this process first saw the pair in its Secret.
    seen_at: datetime = _NO_DATE
    #: The longest wait that helps when the Secret's writer changes the CA and no caBundle is known.
    longest_blind_wait: timedelta = timedelta(0)

    @classmethod
    def read(cls, secret: Object, keys: PartNames, now: datetime, earlier: "Candidate | None" = None) -> Self:
        """Read a Secret. `earlier` is from its previous version, which may have had the same pair."""
        metadata, content = secret["metadata"], _content(secret_data(secret), keys)
        created = datetime.fromisoformat(metadata["creationTimestamp"])
        seen_at = earlier.seen_at if earlier and earlier.content == content else now
        return cls(content, key_of(secret), created, keys.cert, seen_at, _longest_blind_wait(metadata))

    @property
    def pair(self) -> Pair:
        assert isinstance(self.content, Pair)
        return self.content

    @cached_property
    def chain(self) -> Chain:
        return Chain.of(self.pair)

    @cached_property
    def hosts(self) -> frozenset[str]:
        return frozenset(self.pair.leaf.hosts)

    @property
    def recency(self) -> tuple[datetime, datetime, str]:
        """A sort key that puts the newest last. Creation times are whole seconds, so they can tie."""
        begins = self.content.leaf.not_before if isinstance(self.content, Pair) else _NO_DATE
        return self.created, begins, self.secret or ""

    def has_same_pair(self, other: "Candidate | None") -> bool:
        return other is not None and self.content == other.content

    def has_same_ca(self, other: "Candidate", bundles: Iterable[Bundle]) -> bool | None:
        """Return whether one key signed both leaves, or None if only the issuer's name says so."""
        if (mine := self._issuer) and (theirs := other._issuer):
            return (mine.subject, mine.key.key) == (theirs.subject, theirs.key.key)
        cas = tuple(dict.fromkeys(ca for bundle in bundles for ca in bundle.cas))
        return same_signer(self.pair, other.pair, cas)

    def covers_hosts_of(self, other: "Candidate") -> bool:
        return all(map(self.chain.covers, other.hosts - self.hosts))

    def refusal(self, now: datetime, hostnames: Iterable[str]) -> Fault | None:
        """Return why the pair cannot be served now, or None if it can."""
        if isinstance(self.content, Fault):
            return self.content
        return serving_fault(self.content, now, hostnames, self.cert_name)

    @cached_property
    def _issuer(self) -> Certificate | None:
        """The certificate that signed the leaf, if the pair has it."""
        return next(filter(self.pair.leaf.is_issued_by, self.pair.chain + self.pair.ca), None)


@dataclass(frozen=True)
class Auto:
    """The further facts of a gate that searches for its callers."""

    settle: timedelta
    #: The Secrets for which no search has both begun and ended since their pair was first seen.
    unsearched: Collection[Candidate] = ()
    #: `Decision.proven`, from the previous decision.
    proven: Collection[tuple[str, ...]] = ()


@dataclass(frozen=True)
class Facts:
    #: The matching Secrets, or None until they have first been listed.
    secrets: Sequence[Candidate] | None
    published: Candidate | None = None
    #: `Decision.remembered`, from the previous decision.
    remembered: Sequence[Candidate] = ()
    hostnames: Sequence[str] = ()
    #: The entries of the objects that the gate follows. With the gate off there are none.
    bundles: Sequence[Bundle] = ()
    #: The objects for which the API server has not answered yet.
    unanswered: Sequence[str] = ()
    #: How far the clock of the caBundles' API server may be behind ours.
    skew: timedelta = timedelta(0)
    #: The chains that are published in the sidecar's other directories.
    other_names: Sequence[Chain] = ()
    #: This is None if the gate is off, or was given its objects.
    auto: Auto | None = None


def _longest_blind_wait(metadata: Object) -> timedelta:
    # Gardener and cert-manager both write a new CA's leaf before its caBundle.
    if GARDENER_LABEL in (metadata.get("labels") or {}):
        return timedelta.max
    if CERT_MANAGER_ANNOTATION in (metadata.get("annotations") or {}):
        return _CERT_MANAGER_WAIT
    return timedelta(0)


def _content(data: Mapping[str, bytes], keys: PartNames) -> Pair | Fault:
    try:
        with interpreting("it"):
            return read_pair(data, keys)
    except ReloaderError as error:
        fault = error.fault
    has_other_keys = bool(data) and not (keys.cert in data and keys.key in data)
    if fault.reason is not Reason.MISSING or not has_other_keys:
        return fault
    shown = ", ".join(sorted(data)[:_KEYS_SHOWN]) + (", ..." if len(data) > _KEYS_SHOWN else "")
    remedy = f"{fault.remedy}, or name the right keys in {setting('secret_keys')}"
    return Fault(fault.reason, f"{fault.cause} (it has the keys {shown})", remedy)

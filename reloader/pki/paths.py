"""The certification paths from a served chain to the CAs of a caBundle, whatever the time."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from reloader.errors import Fault, Reason
from reloader.pki.certificate import SERVER_AUTH, Certificate
from reloader.pki.go.signatures import refused_signature
from reloader.pki.go.verify import (
    OLD_MAX_MESSAGE_BYTES,
    Route,
    message_bytes,
    refused_outright,
    verify,
)
from reloader.pki.info import rfc3339
from reloader.pki.pair import Pair


@dataclass(frozen=True, order=True)
class Validity:
    """One certificate's dates. The greatest ends last."""

    not_after: datetime
    not_before: datetime


@dataclass(frozen=True)
class TooNew:
    """Something that older API servers refuse."""

    #: The first Kubernetes that accepts it.
    release: str
    cause: str


@dataclass(frozen=True)
class Path:
    #: The CA that it ends at.
    ca: Certificate
    #: From when every certificate on it, the CA included, has begun.
    not_before: datetime
    #: The dates of the one that ends first.
    first_to_end: Validity
    #: False if it passes through something that we cannot judge. The API server may take it, or not.
    is_certain: bool = True
    too_new: TooNew | None = None

    @property
    def not_after(self) -> datetime:
        return self.first_to_end.not_after


@dataclass(frozen=True)
class Paths:
    found: tuple[Path, ...]
    #: With none found: why, if that is more than "no CA there signed it".
    obstacle: str | None = None

    @property
    def longest_lived(self) -> Validity | None:
        return max((each.first_to_end for each in self.found if each.is_certain), default=None)

    def valid_at(self, now: datetime) -> list[Path]:
        """Return the paths that are certain and in date."""
        return [each for each in self.found if each.is_certain and each.not_before <= now <= each.not_after]


def find_paths(chain: Sequence[Certificate], cas: Sequence[Certificate], purpose: str = SERVER_AUTH) -> Paths:
    """Find every path from a peer's chain to one of `cas`. The host name is not checked."""
    outcome = verify(chain, cas, purpose)
    found, obstacles = [], []
    for route, is_certain in outcome.routes:
        start, first_to_end = max(each.not_before for each in route), _first_to_end(route)
        if start <= first_to_end.not_after:
            found.append(Path(route[-1], start, _validity(route), is_certain, _too_new(route, chain)))
        else:
            obstacles.append(f"the certificate {first_to_end} expired at {rfc3339(first_to_end.not_after)}")
    obstacle = None if found else next(iter(obstacles + outcome.obstacles), None)
    return Paths(tuple(dict.fromkeys(found)), obstacle)


def refused_anywhere(chain: Sequence[Certificate]) -> Fault | None:
    """Say why Go refuses this leaf whatever the host and the CAs of the caBundle."""
    leaf = chain[0]
    if outright := refused_outright(chain, SERVER_AUTH):
        return Fault(Reason.UNTRUSTED, outright, "issue it again without that")
    if not leaf.hosts:
        cause = "the leaf has no subject alternative name, and Go ignores its CN"
        return Fault(Reason.WRONG_NAMES, cause, "issue it with the host as one")
    # A leaf that signed itself is put in the caBundle, and there nobody checks its signature.
    if not leaf.is_self_issued and (kind := refused_signature(leaf.algorithm)):
        remedy = "sign it with SHA-256, and for PSS `rsa_pss_saltlen:digest`"
        return Fault(Reason.UNTRUSTED, f"the leaf is signed with {kind}", remedy)
    return None


def same_signer(one: Pair, other: Pair, cas: Sequence[Certificate]) -> bool | None:
    """Whether one key signed both leaves. None if they have one issuer name, and nothing else tells."""
    first, second = one.leaf, other.leaf
    if first.issuer != second.issuer:
        return False
    if first == second:
        return True
    for ca in (*one.chain, *other.chain, *one.ca, *other.ca, *cas):
        if any(signed := [first.is_issued_by(ca), second.is_issued_by(ca)]):
            return all(signed)
    key_ids = first.extensions.authority_key_id, second.extensions.authority_key_id
    return key_ids[0] == key_ids[1] if all(key_ids) else None


def own_validity(chain: Sequence[Certificate], ca: Sequence[Certificate]) -> Validity:
    """Return the dates that end the longest-lived path to a pair's own `ca.crt`, or else up its chain."""
    for cas in (ca, tops_of(chain)):
        if routes := verify(chain, cas, SERVER_AUTH).routes:
            return max(_validity(route) for route, _ in routes)
    return _validity(tuple(chain))


def tops_of(chain: Sequence[Certificate]) -> list[Certificate]:
    """Return the certificates whose issuer is not in the chain, or is themselves."""
    subjects = {each.subject for each in chain}
    return [each for each in chain if each.is_self_issued or each.issuer not in subjects]


def _too_new(route: Route, sent: Sequence[Certificate]) -> TooNew | None:
    for certificate in route:
        if extension := certificate.extensions.recently_handled:
            return TooNew("1.33", f"the certificate {certificate} has {extension}")
    if message_bytes(sent) > OLD_MAX_MESSAGE_BYTES:
        return TooNew("1.32", "the chain has a size of over 64 KiB")
    return None


def _validity(route: Route) -> Validity:
    first_to_end = _first_to_end(route)
    return Validity(first_to_end.not_after, first_to_end.not_before)


def _first_to_end(route: Route) -> Certificate:
    """Return the certificate that expires first. In a tie that is the older, so the CA and not its leaf."""
    return min(route, key=lambda each: (each.not_after, each.not_before))

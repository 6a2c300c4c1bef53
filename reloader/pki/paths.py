"""The ways from a served chain to the CAs of a caBundle. They do not depend on the time."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from reloader.errors import Fault, Reason
from reloader.pki.go import names
from reloader.pki.go.certificate import AnyCertificate, Parsed, parse
from reloader.pki.go.der import Malformed
from reloader.pki.go.pool import certificates_in
from reloader.pki.go.signatures import refused_signature
from reloader.pki.go.verify import (
    OLD_MAX_MESSAGE_BYTES,
    SERVER_AUTH,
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
    #: The CA that it ends at, as `cas_in` gives it.
    ca: bytes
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
        """Those that are certain and in date."""
        return [each for each in self.found if each.is_certain and each.not_before <= now <= each.not_after]


def cas_in(ca_bundle: bytes) -> tuple[bytes, ...]:
    """The DER of each CA that the API server finds in a caBundle. It passes over the rest in silence."""
    return tuple(dict.fromkeys(ca.der for ca in certificates_in(ca_bundle) if not ca.defect))


def skipped_in(ca_bundle: bytes) -> str | None:
    """What the API server passes over in a caBundle, for a user who can see that their CA is in it."""
    found = certificates_in(ca_bundle)
    if faulty := next((ca for ca in found if ca.defect), None):
        return f"the CA {faulty} has {faulty.defect}, which Go cannot parse"
    if ca_bundle.count(b"-----BEGIN") > len(found) or (ca_bundle and not found):
        return "Go skips what is not a plain CERTIFICATE block, with BEGIN and END each alone on a line"
    return None


def find_paths(
    chain: Sequence[AnyCertificate], cas: Sequence[AnyCertificate], purpose: str = SERVER_AUTH
) -> Paths:
    """Every path that a peer's chain can take. The host name is a question for `info.covers`."""
    try:
        sent = [parse(each) for each in chain]
        outcome = verify(sent, list(_parsed(cas)), purpose)
    except Malformed as error:
        return Paths((), f"a certificate in the chain has {error}, which Go cannot parse")
    found, obstacles = [], []
    for route, is_certain in outcome.routes:
        start, first_to_end = max(each.not_before for each in route), _first_to_end(route)
        if start <= first_to_end.not_after:
            found.append(Path(route[-1].der, start, _validity(route), is_certain, _too_new(route, sent)))
        else:
            obstacles.append(f"the certificate {first_to_end} expired at {rfc3339(first_to_end.not_after)}")
    obstacle = None if found else next(iter(obstacles + outcome.obstacles), None)
    return Paths(tuple(dict.fromkeys(found)), obstacle)


def refused_anywhere(chain: Sequence[AnyCertificate]) -> Fault | None:
    """Why Go refuses this leaf whatever the host and the CAs of the caBundle."""
    try:
        leaf, *issuers = map(parse, chain)
    except Malformed as error:
        cause = f"a certificate in the chain has {error}, which Go cannot parse"
        return Fault(Reason.UNTRUSTED, cause, "issue it again")
    if outright := refused_outright([leaf, *issuers], SERVER_AUTH):
        return Fault(Reason.UNTRUSTED, outright, "issue it again without that")
    if not any(name.kind in (names.DNS, names.IP) for name in leaf.extensions.names):
        cause = "the leaf has no subject alternative name, and Go ignores its CN"
        return Fault(Reason.WRONG_NAMES, cause, "issue it with the host as one")
    # A leaf that signed itself is put in the caBundle, and there nobody checks its signature.
    if not leaf.is_self_issued and (kind := refused_signature(leaf.algorithm)):
        remedy = "sign it with SHA-256, and for PSS `rsa_pss_saltlen:digest`"
        return Fault(Reason.UNTRUSTED, f"the leaf is signed with {kind}", remedy)
    return None


def same_signer(one: Pair, other: Pair, cas: Sequence[bytes]) -> bool | None:
    """Whether one key signed both leaves. None if they have one issuer name, and nothing else tells."""
    first, second = one.parsed[0], other.parsed[0]
    if first.issuer != second.issuer:
        return False
    if first == second:
        return True
    for ca in _parsed((*one.parsed, *other.parsed, *one.ca, *other.ca, *cas)):
        if any(signed := [first.is_issued_by(ca), second.is_issued_by(ca)]):
            return all(signed)
    key_ids = first.extensions.authority_key_id, second.extensions.authority_key_id
    return key_ids[0] == key_ids[1] if all(key_ids) else None


def own_validity(chain: Sequence[AnyCertificate], ca: Sequence[AnyCertificate]) -> Validity:
    """What ends the longest-lived path, going by a pair's own `ca.crt`, or else by its chain."""
    parsed = [parse(each) for each in chain]
    for cas in ([parse(each) for each in ca], tops_of(parsed)):
        if routes := verify(parsed, cas, SERVER_AUTH).routes:
            return max(_validity(route) for route, _ in routes)
    return _validity(tuple(parsed))


def tops_of(chain: Sequence[Parsed]) -> list[Parsed]:
    """Those that have no issuer above them in it."""
    subjects = {each.subject for each in chain}
    return [each for each in chain if each.is_self_issued or each.issuer not in subjects]


def _too_new(route: Route, sent: Sequence[Parsed]) -> TooNew | None:
    for certificate in route:
        if extension := certificate.extensions.recently_handled:
            return TooNew("1.33", f"the certificate {certificate} has {extension}")
    if message_bytes(sent) > OLD_MAX_MESSAGE_BYTES:
        return TooNew("1.32", "the chain has a size of over 64 KiB")
    return None


def _validity(route: Route) -> Validity:
    first_to_end = _first_to_end(route)
    return Validity(first_to_end.not_after, first_to_end.not_before)


def _first_to_end(route: Route) -> Parsed:
    """A leaf that was cut to its CA's end counts as the CA, which is what needs renewing."""
    return min(route, key=lambda each: (each.not_after, each.not_before))


def _parsed(certificates: Iterable[AnyCertificate]) -> Iterator[Parsed]:
    for each in certificates:
        with suppress(Malformed):
            yield parse(each)

"""Build and judge the paths from a leaf to some CAs: crypto/x509's verify.go, but for dates and hosts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from cryptography.hazmat.primitives.asymmetric import rsa

from reloader.pki.certificate import Certificate
from reloader.pki.go import names
from reloader.pki.go.extensions import ANY_POLICY, KEY_CERT_SIGN
from reloader.pki.go.signatures import refused_signature

MAX_SIGNATURE_CHECKS = 100
MAX_RSA_BITS = 8192
#: The longest Certificate message that crypto/tls reads, and the longest that it read before Go 1.23.
MAX_MESSAGE_BYTES, OLD_MAX_MESSAGE_BYTES = 256 * 1024, 64 * 1024
#: Go allows this many for each CA. It is also all that we make for a whole chain, since we are slower.
_MAX_NAME_COMPARISONS = 250_000

#: The leaf first, and the CA last.
Route = tuple[Certificate, ...]


@dataclass
class Verification:
    #: Each route that nothing is known against, and whether we could judge all of it.
    routes: list[tuple[Route, bool]] = field(default_factory=list)
    #: What stopped each of the others that came close.
    obstacles: list[str] = field(default_factory=list)


def verify(chain: Sequence[Certificate], cas: Sequence[Certificate], purpose: str) -> Verification:
    """Find the routes from a peer's `chain`, which has its leaf first, to any of `cas`."""
    if refusal := refused_outright(chain, purpose):
        return Verification(obstacles=[refusal])
    outcome, leaf = Verification(), chain[0]
    search = _Search(chain[1:], cas, outcome.obstacles)
    routes = [(leaf,)] if leaf in cas else search.climb((leaf,))
    for route in routes:
        has_policy = _satisfies_policies(route)
        if narrow := next((each for each in route if not each.allows(purpose)), None):
            outcome.obstacles.append(f"the extended key usage of the CA {narrow} rules out this use")
        elif has_policy is False:
            outcome.obstacles.append(
                "the chain requires a certificate policy, and none runs through all of it"
            )
        else:
            is_checked = search.unchecked.isdisjoint(route)
            outcome.routes.append((route, is_checked and bool(has_policy) and _has_plain_names(route, chain)))
    return outcome


def refused_outright(chain: Sequence[Certificate], purpose: str) -> str | None:
    """Say why Go refuses the chain whatever the CAs. crypto/tls parses even what no route needs."""
    leaf = chain[0]
    if message_bytes(chain) > MAX_MESSAGE_BYTES:
        return "the chain has a size of over 256 KiB, which Go does not read"
    for each in chain:
        if each.defect:
            return f"{_role(each, leaf)} has {each.defect}, which Go cannot parse"
        if isinstance(key := each.key.key, rsa.RSAPublicKey) and key.key_size > MAX_RSA_BITS:
            return f"{_role(each, leaf)} has an RSA key of over {MAX_RSA_BITS} bits"
    if not leaf.key.is_usable:
        return "the leaf has a kind of key that Go does not use"
    if leaf.extensions.unhandled:
        return f"the leaf has {leaf.extensions.unhandled}"
    if not leaf.allows(purpose):
        return "the extended key usage of the leaf rules out this use"
    return None


def message_bytes(chain: Sequence[Certificate]) -> int:
    """The length of the Certificate message that carries the chain in TLS 1.3 (RFC 8446, 4.4.2)."""
    header, around_each = 4, 5
    return header + sum(len(certificate.der) + around_each for certificate in chain)


class _Search:
    """Tries issuers in Go's order, since both give up after a number of tries."""

    def __init__(
        self, intermediates: Sequence[Certificate], cas: Sequence[Certificate], obstacles: list[str]
    ) -> None:
        self._pools = ((dict.fromkeys(cas), True), (dict.fromkeys(intermediates), False))
        self._obstacles = obstacles
        self._checks = 0
        self._comparisons_left = _MAX_NAME_COMPARISONS
        #: The CAs whose name constraints were passed over, for want of comparisons.
        self.unchecked: set[Certificate] = set()

    def climb(self, route: Route) -> Iterator[Route]:
        child = route[-1]
        for pool, is_anchor in self._pools:
            named = [each for each in pool if each.subject == child.issuer and not each.defect]
            if len(named) > 1:
                named.sort(key=lambda each: _key_id_distance(child, each))
            for parent in named:
                if any(_is_same_entity(parent, each) for each in route):
                    continue
                self._checks += 1
                if self._checks > MAX_SIGNATURE_CHECKS:
                    self._obstacles.append(f"Go gives up after {MAX_SIGNATURE_CHECKS} CAs of the right name")
                    return
                if kind := refused_signature(child.algorithm):
                    self._obstacles.append(f"{_role(child, route[0])} is signed with {kind}")
                elif not child.is_issued_by(parent):
                    continue
                elif fault := _fault_as_issuer(parent, route, is_anchor) or self._broken_constraint(
                    parent, route
                ):
                    self._obstacles.append(f"the CA {parent} {fault}")
                elif is_anchor:
                    yield (*route, parent)
                else:
                    yield from self.climb((*route, parent))

    def _broken_constraint(self, parent: Certificate, below: Route) -> str | None:
        """Say how the names below a CA break its name constraints, if they do."""
        its = parent.extensions
        if not its.has_name_constraints:
            return None
        listed = [name for certificate in below for name in certificate.extensions.names]
        comparisons = len(listed) * len(its.permitted + its.excluded)
        if comparisons > _MAX_NAME_COMPARISONS:
            return "has too many name constraints for so many names"
        if comparisons > self._comparisons_left:
            self.unchecked.add(parent)
            return None
        self._comparisons_left -= comparisons
        for name in filter(names.is_plain, listed):
            if not names.is_permitted(name, its.permitted, its.excluded):
                return f"has name constraints that rule out {name.text[:253]!r}"
        return None


def _role(certificate: Certificate, leaf: Certificate) -> str:
    return "the leaf" if certificate is leaf else f"the issuer {certificate}"


def _key_id_distance(child: Certificate, parent: Certificate) -> int:
    wanted, found = child.extensions.authority_key_id, parent.extensions.key_id
    return 0 if wanted == found else 2 if wanted and found else 1


def _is_same_entity(one: Certificate, other: Certificate) -> bool:
    same_names = one.subject == other.subject and one.extensions.raw_names == other.extensions.raw_names
    return same_names and one.key_info == other.key_info


def _fault_as_issuer(parent: Certificate, below: Route, is_anchor: bool) -> str | None:
    its = parent.extensions
    if not (its.is_ca or (is_anchor and parent.version < 3)):
        return "may not sign certificates, since it lacks CA:TRUE"
    if not its.allows_key_usage(KEY_CERT_SIGN):
        return "may not sign certificates, since its key usage lacks keyCertSign"
    if not parent.key.is_usable:
        return "has a key that Go does not use, such as RSA under 1024 bits or for PSS only"
    if its.unhandled:
        return f"has {its.unhandled}"
    if its.path_length is not None and len(below) - 1 > its.path_length:
        return f"has a path length of {its.path_length}, and the chain needs {len(below) - 1}"
    return None


def _has_plain_names(route: Route, chain: Sequence[Certificate]) -> bool:
    """Whether we can judge each name that Go parses: all URIs, and mailboxes in or under a constraint."""
    is_constrained = any(each.extensions.has_name_constraints for each in route)
    return all(
        names.is_plain(name)
        for its in (each.extensions for each in (*chain, route[-1]))
        for listed in (its.names, [each for each in its.permitted + its.excluded if each.kind == names.EMAIL])
        for name in listed
        if is_constrained or name.kind == names.URI
    )


def _satisfies_policies(route: Route) -> bool | None:
    """Apply RFC 5280, 6.1, without the anchor, as Go does. Return None if a policy mapping would decide."""
    *below_anchor, _ = route
    valid, is_mapped = {ANY_POLICY}, False
    # How many more certificates may follow before a policy is required, and before anyPolicy stops counting.
    until_required = until_inhibited = len(route)
    for each in reversed(below_anchor):
        its, is_leaf = each.extensions, each is route[0]
        is_renewal = each.is_self_issued and not is_leaf
        named = its.policies - {ANY_POLICY}
        passes_all = ANY_POLICY in its.policies and (until_inhibited > 0 or is_renewal)
        valid = (named if ANY_POLICY in valid else named & valid) | (valid if passes_all else set())
        if its.mapped_policies and not is_leaf:
            is_mapped = True
            if ANY_POLICY in its.mapped_policies:
                return None
        until_required = _lowered(until_required - (not is_renewal), its.require_explicit_policy)
        until_inhibited = _lowered(until_inhibited - (not is_renewal), its.inhibit_any_policy)
    if until_required > 0:
        return True
    return None if is_mapped else bool(valid)


def _lowered(count: int, limit: int | None) -> int:
    return count if limit is None or limit < 0 else min(count, limit)

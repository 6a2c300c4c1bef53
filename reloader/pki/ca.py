"""Whether clients would accept what a CA signs. Each check names the CA as `name`."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from cryptography import x509

from reloader.errors import CertificateError, Fault, Reason
from reloader.pki.go import names
from reloader.pki.go.certificate import Parsed, parse
from reloader.pki.go.extensions import KEY_CERT_SIGN
from reloader.pki.go.verify import Route, verify
from reloader.pki.info import allows, is_ca, rfc3339
from reloader.pki.issue import CLIENT_AUTH, SERVER_AUTH, sign_leaf, subject_name
from reloader.pki.keys import generate_key
from reloader.pki.pair import Pair
from reloader.pki.paths import tops_of

_PURPOSES = {SERVER_AUTH: "server", CLIENT_AUTH: "client"}


def signing_fault(ca: Pair, name: str, purpose: x509.ObjectIdentifier | None = None) -> Fault | None:
    """Why it can never sign, or never for `purpose`."""
    if not (is_ca(ca.leaf) and parse(ca.leaf).extensions.allows_key_usage(KEY_CERT_SIGN)):
        return Fault(
            Reason.MALFORMED,
            f"{name} is not a CA that may sign certificates",
            "it needs CA:TRUE and keyCertSign",
        )
    if purpose and not all(allows(each, purpose) for each in ca.chain):
        return Fault(
            Reason.MALFORMED,
            f"the extended key usage of {name} rules out {_PURPOSES[purpose]} certificates",
            "use another CA",
        )
    return None


def date_fault(ca: Pair, name: str, now: datetime) -> Fault | None:
    """Why it cannot sign at this time."""
    return _date_fault(parse(ca.leaf), name, now)


@dataclass(frozen=True)
class CaChain:
    """A CA with those above it, for clients that trust only the topmost."""

    #: Cross-signing gives several. Each starts with the CA that signs, and the longest-lived comes first.
    routes: tuple[Route, ...]

    @classmethod
    def of(cls, ca: Pair, name: str, purpose: x509.ObjectIdentifier) -> Self:
        """Raises CertificateError if Go would refuse a leaf of this CA, whatever its names and dates."""
        chain = [parse(each) for each in ca.chain]
        trial = sign_leaf(
            ca,
            generate_key().public_key(),
            subject=subject_name("trial"),
            usages=[purpose],
            lifetime=timedelta(seconds=1),
            now=ca.info.not_before,
        )
        outcome = verify([parse(trial), *chain], tops_of(chain) or chain, purpose.dotted_string)
        if not outcome.routes:
            why = next(iter(outcome.obstacles), "it leads to no root")
            cause = f"clients would refuse what the chain in {name} signs: {why}"
            raise CertificateError(Reason.UNTRUSTED, cause, "use another CA")
        routes = (route[1:] for route, _ in outcome.routes)
        return cls(tuple(sorted(routes, key=lambda route: _first_to_end(route).not_after, reverse=True)))

    def first_to_end(self, now: datetime) -> Parsed:
        """The certificate whose expiry ends the chain."""
        return _first_to_end((self._in_date(now) or self.routes)[0])

    def date_fault(self, now: datetime) -> Fault | None:
        if self._in_date(now):
            return None
        signing, *above = self.routes[0]
        named = [(signing, "the CA"), *((each, f"the CA {each} above the signing one") for each in above)]
        return next(filter(None, (_date_fault(each, name, now) for each, name in named)))

    def broken_constraint(self, asked: Sequence[x509.GeneralName], now: datetime) -> str | None:
        """Which name constraint rules out one of these DNS names and IPs, on every route that is in date."""
        broken = [_broken_constraint(route, asked) for route in self._in_date(now)]
        return broken[0] if broken and all(broken) else None

    def _in_date(self, now: datetime) -> list[Route]:
        return [route for route in self.routes if all(ca.not_before <= now < ca.not_after for ca in route)]


def _first_to_end(route: Route) -> Parsed:
    return min(route, key=lambda each: each.not_after)


def _broken_constraint(route: Route, asked: Sequence[x509.GeneralName]) -> str | None:
    for ca in (each for each in route if each.extensions.has_name_constraints):
        for each in asked:
            if isinstance(each, x509.DNSName):
                name = names.Name(names.DNS, each.value.encode())
            else:
                name = names.Name(names.IP, each.value.packed)
            if not names.is_permitted(name, ca.extensions.permitted, ca.extensions.excluded):
                return f"the CA {ca} has name constraints that rule out {name.text!r}"
    return None


def _date_fault(ca: Parsed, name: str, now: datetime) -> Fault | None:
    if now >= ca.not_after:
        return Fault(Reason.EXPIRED, f"{name} expired at {rfc3339(ca.not_after)}", "renew it")
    if now < ca.not_before:
        cause = f"{name} is not valid until {rfc3339(ca.not_before)}"
        return Fault(Reason.NOT_YET_VALID, cause, "wait, or check the clocks")
    return None

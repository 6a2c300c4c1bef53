"""Whether clients would accept what a CA signs. Each check names the CA as `name`."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from cryptography import x509

from reloader.errors import CertificateError, Fault, Reason
from reloader.pki.certificate import CLIENT_AUTH, SERVER_AUTH, Certificate
from reloader.pki.go import names
from reloader.pki.go.extensions import KEY_CERT_SIGN
from reloader.pki.go.verify import Route, verify
from reloader.pki.info import rfc3339
from reloader.pki.issue import sign_leaf, subject_name
from reloader.pki.keys import generate_key
from reloader.pki.pair import Pair
from reloader.pki.paths import tops_of

_PURPOSES = {SERVER_AUTH: "server", CLIENT_AUTH: "client"}


def signing_fault(ca: Pair, name: str, purpose: str | None = None) -> Fault | None:
    """Say why the CA can never sign, or never for `purpose`."""
    if not (ca.leaf.is_ca and ca.leaf.extensions.allows_key_usage(KEY_CERT_SIGN)):
        return Fault(
            Reason.MALFORMED,
            f"{name} is not a CA that may sign certificates",
            "it needs CA:TRUE and keyCertSign",
        )
    if purpose and not all(each.allows(purpose) for each in ca.chain):
        return Fault(
            Reason.MALFORMED,
            f"the extended key usage of {name} rules out {_PURPOSES[purpose]} certificates",
            "use another CA",
        )
    return None


def date_fault(ca: Pair, name: str, now: datetime) -> Fault | None:
    """Say why the CA cannot sign at this time."""
    return _date_fault(ca.leaf, name, now)


@dataclass(frozen=True)
class CaChain:
    """A CA with those above it, for clients that trust only the topmost."""

    #: Cross-signing gives several. Each starts with the CA that signs, and the longest-lived comes first.
    routes: tuple[Route, ...]

    @classmethod
    def of(cls, ca: Pair, name: str, purpose: str) -> Self:
        """Verify a trial leaf. Raise CertificateError if Go would refuse it, whatever its names and dates."""
        trial = sign_leaf(
            ca,
            generate_key().public_key(),
            subject=subject_name("trial"),
            usages=[purpose],
            lifetime=timedelta(seconds=1),
            now=ca.leaf.not_before,
        )
        outcome = verify([trial, *ca.chain], tops_of(ca.chain) or ca.chain, purpose)
        if not outcome.routes:
            why = next(iter(outcome.obstacles), "it leads to no root")
            cause = f"clients would refuse what the chain in {name} signs: {why}"
            raise CertificateError(Reason.UNTRUSTED, cause, "use another CA")
        routes = (route[1:] for route, _ in outcome.routes)
        return cls(tuple(sorted(routes, key=lambda route: _first_to_end(route).not_after, reverse=True)))

    def first_to_end(self, now: datetime) -> Certificate:
        """Return the certificate whose expiry ends the chain."""
        return _first_to_end((self._in_date(now) or self.routes)[0])

    def date_fault(self, now: datetime) -> Fault | None:
        if self._in_date(now):
            return None
        signing, *above = self.routes[0]
        named = [(signing, "the CA"), *((each, f"the CA {each} above the signing one") for each in above)]
        return next(filter(None, (_date_fault(each, name, now) for each, name in named)))

    def broken_constraint(self, asked: Sequence[x509.GeneralName], now: datetime) -> str | None:
        """Name the constraint that rules out one of these DNS names and IPs on every route in date."""
        broken = [_broken_constraint(route, asked) for route in self._in_date(now)]
        return broken[0] if broken and all(broken) else None

    def _in_date(self, now: datetime) -> list[Route]:
        return [route for route in self.routes if all(ca.not_before <= now < ca.not_after for ca in route)]


def _first_to_end(route: Route) -> Certificate:
    return min(route, key=lambda each: each.not_after)


def _broken_constraint(route: Route, asked: Sequence[x509.GeneralName]) -> str | None:
    for ca in (each for each in route if each.extensions.has_name_constraints):
        for each in asked:
            if isinstance(each, x509.DNSName):
                name = names.GeneralName(names.DNS, each.value.encode())
            else:
                name = names.GeneralName(names.IP, each.value.packed)
            if not names.is_permitted(name, ca.extensions.permitted, ca.extensions.excluded):
                return f"the CA {ca} has name constraints that rule out {name.text!r}"
    return None


def _date_fault(ca: Certificate, name: str, now: datetime) -> Fault | None:
    if now >= ca.not_after:
        return Fault(Reason.EXPIRED, f"{name} expired at {rfc3339(ca.not_after)}", "renew it")
    if now < ca.not_before:
        cause = f"{name} is not valid until {rfc3339(ca.not_before)}"
        return Fault(Reason.NOT_YET_VALID, cause, "wait, or check the clocks")
    return None

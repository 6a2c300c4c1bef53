"""Which leaf a target is left with."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from reloader.errors import CertificateError
from reloader.issuer.config.definitions import Profile, Target
from reloader.issuer.rules.acceptance import slots_that_verify
from reloader.issuer.rules.leaves import EXTENDED_USAGES, keeping_called_hosts, sign
from reloader.issuer.rules.objects import TargetObject
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.stored import copies, custody
from reloader.issuer.stored.ca_state import CaState, fingerprint
from reloader.issuer.stored.copies import Values
from reloader.pki.go.certificate import AnyCertificate, Parsed, parse
from reloader.pki.info import covers
from reloader.pki.loading import load
from reloader.pki.pair import Pair, is_key_of, read_pair
from reloader.pki.paths import find_paths
from reloader.trust.expiry import NEAR, warning_time

YEAR = timedelta(days=365)


@dataclass(frozen=True)
class WayBack:
    """A leaf of the earlier manager's CA."""

    ca: Parsed
    #: The set that it comes from.
    values: Values
    #: None if the set's own leaf will do. Otherwise that CA with its key, to sign a last one.
    signer: Pair | None = None

    def is_taken_by(self, present: TargetObject) -> bool:
        names = present.target.keys.cert, present.target.keys.key
        return not self.signer and all(present.data.get(name) == self.values.get(name) for name in names)


def way_back(snapshot: Snapshot, state: CaState, present: TargetObject, now: datetime) -> WayBack | None:
    """From the latest set that offers one. With none, the target is left a last leaf of ours."""
    called = [slot.host for slot in slots_that_verify(snapshot, present)]
    wanted = for_a_year(keeping_called_hosts(snapshot, present)[0])
    for values in _sets(present):
        cas = [ca for ca in _may_return(state, values, is_verified=bool(called)) if not is_ours(snapshot, ca)]
        cas = [ca for ca in cas if fingerprint(ca) not in snapshot.distrusted]
        found = _its_own_leaf(values, wanted, called, cas, now) or _a_last_leaf(
            present, values, wanted, cas, now
        )
        if found:
            return found
    return None


def for_a_year(target: Target) -> Target:
    return replace(target, profile=Profile(YEAR, YEAR, target.profile.key))


def is_ours(snapshot: Snapshot, ca: Parsed) -> bool:
    """A CA that was adopted is not."""
    content = snapshot.signer.content
    is_adopted = isinstance(content, CaState) and ca in content.adopted.cas
    return custody.is_generated_for(snapshot.definition.signer, ca) and not is_adopted


def on_record(state: CaState) -> list[Parsed]:
    """Only these may join a bundle. Whoever can write a target must not choose what the API server trusts."""
    return [*state.foreign, *state.once_inherited, *state.adopted.cas]


def _sets(present: TargetObject) -> Iterator[Values]:
    if not present.has_our_pair:  # It has been returned, or its manager is at work again.
        yield copies.without_copies(present.data)
    yield from copies.latest_first(present.data)


def _may_return(state: CaState, values: Values, *, is_verified: bool) -> list[Parsed]:
    """If no bundle verifies the target, its CA joins none, and so need not be on record."""
    if is_verified:
        return on_record(state)
    found = [ca for value in values.values() for ca in custody.readable_certificates(value)]
    return [ca for ca in found if ca.extensions.is_ca or ca.is_self_issued] + on_record(state)


def _its_own_leaf(
    values: Values, wanted: Target, called: list[str], cas: list[Parsed], now: datetime
) -> WayBack | None:
    try:
        pair = read_pair(values, replace(wanted.keys, ca=None))
    except CertificateError:
        return None
    if not all(covers(pair.leaf, host) for host in called if host):
        return None
    ca = _lasting_anchor(pair.parsed, wanted, cas, now)
    return WayBack(ca, values) if ca else None


def _a_last_leaf(
    present: TargetObject, values: Values, wanted: Target, cas: list[Parsed], now: datetime
) -> WayBack | None:
    beside = copies.without_copies(present.data)
    keys = [key for value in (*values.values(), *beside.values()) for key in custody.keys_in(value)]
    chain = custody.readable_certificates(values.get(wanted.keys.cert, b""))
    for ca in (ca for ca in cas if any(each.is_issued_by(ca) for each in chain)):
        key = next((key for key in keys if is_key_of(ca, key)), None)
        if key and ca.extensions.is_ca and now + NEAR < ca.not_after:
            with suppress(CertificateError):
                signer = Pair((load(ca, "the copy"),), key)
                if _lasting_anchor([sign(signer, wanted, key.public_key(), now)], wanted, [ca], now):
                    return WayBack(ca, values, signer)
    return None


def _lasting_anchor(
    chain: Sequence[AnyCertificate], wanted: Target, cas: list[Parsed], now: datetime
) -> Parsed | None:
    """The CA that trusts the chain, unless that trust is near its end."""
    usage = EXTENDED_USAGES[wanted.purposes[-1]].dotted_string  # A server's, if it is one.
    for path in find_paths(chain, cas, usage).valid_at(now):
        if path.not_after - now > warning_time(path.not_after - path.not_before):
            return parse(path.ca)
    return None

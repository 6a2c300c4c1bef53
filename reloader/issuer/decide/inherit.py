"""Which CAs must stay in a bundle although the signer does not know them. Pure."""

from collections.abc import Collection, Iterator
from datetime import datetime

from reloader.issuer.config.definitions import Name
from reloader.issuer.decide.observed import BundleObject, Slot, TargetObject
from reloader.issuer.stored import custody
from reloader.issuer.stored.ca_state import CaState, ForeignCas, fingerprint
from reloader.pki.go.certificate import Parsed, parse
from reloader.pki.info import covers


def to_inherit(
    bundle: BundleObject, name: Name, signer: CaState, targets: Collection[TargetObject], now: datetime
) -> ForeignCas:
    """Those that a leaf in service may need. Any other was put there by another writer, and is removed."""
    own = set(map(parse, signer.own))
    known = own.union(signer.inherited.get(str(bundle), ()))
    found: list[Parsed] = []
    for slot in bundle.slots:
        # Where a CA of ours has never been, we cannot know which leaves are served.
        is_takeover = signer.is_external or not any((slot.host, ca) in bundle.once_held for ca in own)
        unknown = [
            ca
            for ca in slot.cas or _in_place_of_system_roots(slot, own, targets, now)
            if ca not in known and now < ca.not_after and fingerprint(ca) not in signer.distrusted
        ]
        # One with the signer's name shows that a restore has undone a later state, which may have known all.
        if is_takeover or any(custody.is_generated_for(name, ca) for ca in unknown):
            found += unknown
        elif slot.cas:
            found += (ca for ca in unknown if any(each.needs(ca, now) for each in targets))
    return tuple(dict.fromkeys(found))


def _in_place_of_system_roots(
    slot: Slot, own: set[Parsed], targets: Collection[TargetObject], now: datetime
) -> Iterator[Parsed]:
    """A blank caBundle means the API server's system roots, which stop counting once it holds any CA."""
    for each in targets if slot.host else ():
        leaf = each.leaf
        is_served = leaf and now < leaf.not_after and covers(leaf, slot.host)
        if is_served and each.anchor and not any(each.needs(ca, now) for ca in own):
            yield each.anchor

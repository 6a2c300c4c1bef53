"""Which CAs must stay in a bundle although the signer does not know them."""

from collections.abc import Collection, Iterator
from datetime import datetime

from reloader.issuer.config.definitions import Name
from reloader.issuer.rules.objects import BundleObject, Slot, TargetObject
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
        # A CA with our signer's name that the signer does not list means that the signer was restored from
        # a backup. The state that was lost may have known the other CAs too.
        was_restored = any(custody.is_generated_for(name, ca) for ca in unknown)
        if is_takeover or was_restored:
            found += unknown
        elif slot.cas:
            found += (ca for ca in unknown if any(target.needs(ca, now) for target in targets))
    return tuple(dict.fromkeys(found))


def _in_place_of_system_roots(
    slot: Slot, own: set[Parsed], targets: Collection[TargetObject], now: datetime
) -> Iterator[Parsed]:
    """A blank caBundle means the API server's system roots, which stop counting once it holds any CA."""
    if not slot.host:
        return
    for target in targets:
        is_served = target.leaf and now < target.leaf.not_after and covers(target.leaf, slot.host)
        if is_served and target.anchor and not any(target.needs(ca, now) for ca in own):
            yield target.anchor

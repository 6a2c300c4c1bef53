"""`keepPreviousCa`: for a target whose `ca` key its peers, its injector or its rotator go by."""

from datetime import datetime

from reloader.issuer.rules.objects import TargetObject
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.stored import custody
from reloader.issuer.stored.ca_state import fingerprint
from reloader.pki.go.certificate import Parsed, parse


def to_keep(snapshot: Snapshot, present: TargetObject, now: datetime) -> Parsed | None:
    """The earlier manager's CA, while it belongs first in the `ca` key."""
    # cert-controller keeps its CA only if that comes first, and its key lies beside it.
    wanted = [*present.cas_with_keys, *(ca for ca in present.cas if present.needs(ca, now))]
    if present.has_our_pair and now < has_followed_by(snapshot, present, now):
        wanted += present.cas[:1]
    own = set(map(parse, snapshot.state.own)) if snapshot.state else set()
    for ca in wanted:
        is_ours = ca in own or custody.is_generated_for(snapshot.definition.signer, ca)
        if not is_ours and now < ca.not_after and fingerprint(ca) not in snapshot.distrusted:
            return ca
    return None


def has_followed_by(snapshot: Snapshot, present: TargetObject, now: datetime) -> datetime:
    """Until then, a replica may still serve the leaf before the present one."""
    return (present.leaf_since or now) + snapshot.definition.settle

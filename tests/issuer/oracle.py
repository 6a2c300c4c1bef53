"""The simulation's judge. It reads only the objects' bytes, and knows nothing of the issuer's state."""

from functools import cache

from cryptography.x509 import SubjectAlternativeName

from tests.issuer.site import is_signed
from tests.issuer.world import CALLER, DAY, HOOK, MAP, SECOND, SETTLE, files

PLACES = (MAP, HOOK)
#: How long an API server may go by an old caBundle, and a server by an old Secret.
API_LAG, SERVER_LAG = SETTLE, 120 * SECOND


@cache
def verifies(leaf, ca):
    names = leaf.extensions.get_extension_for_class(SubjectAlternativeName).value
    return "127.0.0.1" in [str(name.value) for name in names] and is_signed(leaf, [ca])


class Oracle:
    def __init__(self, world):
        self.world, self.checks = world, 0
        #: By place: since when it has held each CA.
        self.since = {place: dict.fromkeys(world.trusted(place), world.now - DAY) for place in PLACES}
        #: Each leaf that may be in service, and when it left the Secret.
        self.served, self.latest = {}, world.leaf
        #: The keys of others' CAs that are in the signer, unless someone else has taken them out.
        self.keys = set()
        #: No promise holds before this. None while the issuer has not yet had its turn.
        self.excused_until = world.now
        #: The keys that another program has put in the target, and that only a distrust may remove.
        self.target_keys = set()
        #: The CAs that were distrusted, or that their owner has removed.
        self.banned = set()
        #: Whether a caller that the issuer does not write goes by the same promise.
        self.has_a_caller = False

    def check(self):
        world, now = self.world, self.world.now
        stored = b"".join(files(world.signer_secret).values()) if world.signer_secret else b""
        assert all(key in stored for key in self.keys), f"another's CA key is lost at {now}"
        stored = files(world.target_secret or {"data": {}}).values()
        assert all(key in stored for key in self.target_keys), f"another's key has left the target at {now}"
        assert len(files(world.signer_secret or {"data": {}}).get("state.json", b"")) < 4000
        for place in PLACES:
            assert len(world.trusted(place)) < 25, f"{place} keeps growing at {now}"
            assert not self.banned & world.trusted(place), f"a CA has returned to {place} at {now}"
        self.served = {
            leaf: left or now for leaf, left in self.served.items() if now < (left or now) + SERVER_LAG
        }
        if world.target_secret:
            self.served[world.leaf] = None
        elif self.served:  # A server keeps the last pair that it had.
            self.served[self.latest] = None
        self.latest = world.leaf if world.target_secret else self.latest
        if self.has_a_caller and self.excused_until and now >= self.excused_until:
            assert is_signed(self.latest, world.trusted(CALLER)), f"{CALLER} refuses the leaf at {now}"
        for place, since in self.since.items():
            self.since[place] = since = {ca: since.get(ca, now) for ca in world.trusted(place)}
            if self.excused_until is None or now < self.excused_until:
                continue
            known = [ca for ca in since if max(since[ca] + API_LAG, ca.not_valid_before_utc) <= now]
            for leaf in (leaf for leaf in self.served if now < leaf.not_valid_after_utc):
                cas = [ca for ca in known if now < ca.not_valid_after_utc and ca.subject == leaf.issuer]
                assert leaf.not_valid_before_utc <= now, f"a leaf has not begun at {now}"
                assert any(verifies(leaf, ca) for ca in cas), f"{place} does not trust a leaf at {now}"
                self.checks += 1

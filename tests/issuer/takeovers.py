"""Another manager's certificate in a `World`, and the promise that must hold while it is moved."""

from tests.harness import certs
from tests.issuer.site import is_signed
from tests.issuer.world import DAY, HOOK, SERVER, secret


class Theirs:
    """A CA and a leaf in the target, as cert-controller leaves them, or without the CA's key."""

    def __init__(self, world, leaf_days=3650, *, has_ca_key=True):
        start = world.now - DAY
        self.ca = certs.new_ca("theirs", start=start, end=world.now + 3650 * DAY)
        self.leaf = self.ca.issue(start=start, end=world.now + leaf_days * DAY)
        self.files = self.leaf.files | {"ca.crt": self.ca.pem}
        if has_ca_key:
            self.files["ca.key"] = self.ca.key_pem
        world.target_secret = secret(SERVER.secret, self.files)
        for place in world.definition.places:
            world.put(place, self.ca.pem)


def trusts_every_replica(world):
    for pod, chain in world.replicas.items():
        leaf = chain()[0]
        assert world.now < leaf.not_valid_after_utc, f"the leaf of {pod} has expired at {world.now}"
        assert is_signed(leaf, world.trusted(HOOK)), f"{pod} is not trusted at {world.now}"

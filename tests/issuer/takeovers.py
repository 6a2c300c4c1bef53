"""Another manager's certificate in a `World`, and the promise that must hold while it is moved."""

import itertools
from dataclasses import replace

from reloader.issuer.config.definitions import Profile
from tests.harness import certs
from tests.issuer.site import certificates, is_signed
from tests.issuer.world import DAY, HOOK, MINUTE, SERVER, SETTLE, World, files, secret

#: As the recipes have it.
TARGET = replace(SERVER, profile=Profile(90 * DAY, 60 * DAY))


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


def taken_over(days, target=TARGET, **arguments):
    world = World(365 * DAY, 240 * DAY, target)
    world.period = 20 * DAY
    theirs = Theirs(world, **arguments)
    world.add_replica("web", follows=True)
    world.run(days * DAY)
    assert world.leaf != theirs.leaf.certificate
    return world, theirs


class Lagging:
    """Checks the promise for an API server that is a settle time behind, and peers that are too."""

    def __init__(self, world):
        self._world, self._history = world, []
        self()

    def __call__(self):
        world = self._world
        peers = set(certificates(files(world.target_secret)["ca.crt"]))
        bundle = world.trusted(HOOK) if HOOK in world.definition.places else peers
        self._history.append((world.now, world.leaf, bundle, peers))
        pairs = itertools.pairwise([*self._history, (world.now,)])
        recent = [state for state, after in pairs if after[0] > world.now - SETTLE]
        for (_, leaf, _, _), (_, _, bundle, peers) in itertools.product(recent, recent):
            assert is_signed(leaf, bundle) and is_signed(leaf, peers), f"a leaf is refused at {world.now}"


def hand_back(world, duration=10 * MINUTE):
    check = Lagging(world)
    world.configure(hand_back=True)
    return world.run(duration, check)

"""Ten years of the pure decisions, with outages, crashes between writes, and bundles that refuse."""

import random
from dataclasses import replace
from functools import partial

import pytest

from reloader.issuer.config.definitions import Profile
from reloader.issuer.stored.ca_state import REQUEST
from tests.harness import certs
from tests.issuer.site import is_signed
from tests.issuer.world import DAY, HOOK, HOUR, MAP, SECOND, SERVER, SETTLE, World, secret


class Simulation:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.world = world = World(90 * DAY, 60 * DAY, replace(SERVER, profile=Profile(30 * DAY, 15 * DAY)))
        theirs = certs.new_ca(end=world.now + 400 * DAY)
        world.target_secret = secret(SERVER.secret, theirs.issue(end=world.now + 400 * DAY).files)
        for place in (MAP, HOOK):
            world.put(place, theirs.pem)
        #: By place: since when it has held each CA.
        self.since = {place: {theirs.certificate: world.now - DAY} for place in (MAP, HOOK)}
        #: No promise holds before this, once the issuer has let a CA run out.
        self.excused_until = world.now
        self.issuers, self.outages, self.checks = set(), 0, 0

    def run(self, duration):
        world = self.world
        end = world.now + duration
        while world.now < end:
            look_again = self.act()
            dice = self.chance.random()
            if look_again is None or dice < 0.1:
                self.outage(self.chance.choice([SECOND, SETTLE, HOUR, DAY, 5 * DAY] * 4 + [50 * DAY]))
                continue
            assert look_again > world.now
            world.now = look_again
            self.check()
            if dice < 0.15:
                world.signer_secret["metadata"]["annotations"][REQUEST] = "orderly"
                world.signer_secret = world.signer_secret
            world.unwritable = {self.chance.choice([MAP, HOOK])} if dice > 0.8 else set()

    def act(self):
        """Let the loops write in any order. Returns when they look again, or None after a crash."""
        world = self.world
        loops = [
            world.write_signer,
            world.write_target,
            *(partial(world.write_bundle, p) for p in self.since),
        ]
        while True:
            decisions = []
            for loop in self.chance.sample(loops, len(loops)):
                decisions.append(decision := loop())
                if decision and decision.writes:
                    self.check()
                    if self.chance.random() < 0.05:
                        return None
            if not any(decision and decision.writes for decision in decisions):
                assert world.now < world.leaf.not_valid_after_utc
                # Someone answers the alert within three days.
                mended = [world.now + 3 * DAY] if world.unwritable else []
                return min(
                    [decision.look_again for decision in decisions if decision and decision.look_again]
                    + mended
                )

    def outage(self, duration):
        world = self.world
        self.outages += 1
        world.now += duration
        world.unwritable = set()
        current = getattr(world.signer, "current", None)
        if current and world.now > current.certificate.not_valid_after_utc - HOUR:
            world.converge()
            self.excused_until = world.now + SETTLE
        self.check()

    def check(self):
        """An API server may lag by the settle time, so the leaf's CA must be that old in each bundle."""
        world = self.world
        for place, since in self.since.items():
            self.since[place] = since = {ca: since.get(ca, world.now) for ca in world.trusted(place)}
            if self.excused_until <= world.now < world.leaf.not_valid_after_utc:
                named = [ca for ca in since if ca.subject == world.leaf.issuer]
                settled = [ca for ca in named if since[ca] + SETTLE <= world.now < ca.not_valid_after_utc]
                assert is_signed(world.leaf, settled), f"{place} does not trust the leaf at {world.now}"
                self.checks += 1
        self.issuers.add(world.leaf.issuer)


@pytest.mark.parametrize("seed", range(2))
def test_the_served_leaf_is_always_trusted(seed):
    simulation = Simulation(seed)
    simulation.run(3653 * DAY)
    assert len(simulation.issuers) > 55
    assert simulation.outages > 40
    assert simulation.checks > 1000

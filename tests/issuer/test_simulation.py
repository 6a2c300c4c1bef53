"""Ten years of the issuer's agenda, among outages, crashes, wrong clocks, restores, rivals and edits."""

import copy
import itertools
import os
import random
from collections import Counter
from dataclasses import replace

import pytest
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat
from cryptography.x509 import SubjectAlternativeName

from reloader.issuer.config.definitions import Profile
from reloader.issuer.rules.step import IssuerReason
from reloader.issuer.stored.signer_secret import REQUEST
from reloader.kube.resources import SECRETS
from tests.harness import certs
from tests.issuer.oracle import PLACES, SERVER_LAG, Oracle
from tests.issuer.site import is_signed
from tests.issuer.world import (
    CALLER,
    DAY,
    FORBIDDEN,
    HOOK,
    HOUR,
    MINUTE,
    SECOND,
    SERVER,
    SETTLE,
    SIGNER,
    World,
    files,
    issues,
    secret,
)

TARGET = replace(SERVER, profile=Profile(30 * DAY, 15 * DAY))


class Simulation:
    def __init__(self, seed):
        self.chance, self.happened = random.Random(seed), Counter()
        self.world = World(90 * DAY, 60 * DAY, TARGET)
        self.world.period = 30 * DAY
        self.install_another_tool()
        self.oracle = Oracle(self.world)
        self.oracle.target_keys = {files(self.world.target_secret)["tls.key"]}
        #: While this is set, the API server refuses a write to a Secret unless it trusts the served leaf.
        self.guarding_leaf = None
        self.backups, self.issuers = [], set()
        #: What is to happen after each of the next writes.
        self.midway = []
        self.crashes = 0.05
        self.world.replicas = {"late": lambda: [next(iter(self.oracle.served), self.oracle.latest)]}

    def run(self, duration):
        world, end = self.world, self.world.now + duration
        mishaps = [
            *(self.outage, self.outage, self.request, self.refuse, self.refuse, self.wrong_clock),
            *(self.restore_signer, self.restore_all, self.lose_signer, self.reset_bundle, self.hand_over),
            *(self.paste_ca, self.paste_locked_ca, self.edit_lifetime, self.mistype_host),
            *(self.anothers_secret, self.rival_rotator, self.old_replica, self.distrust, self.restore_midway),
            *(
                self.hand_back,
                self.stuck_replica,
                self.second_takeover,
                self.mutating_policy,
                self.wrong_date,
            ),
            *(self.uninjected_caller, self.self_injector, *[self.interrupted] * 4),
        ]
        # Each comes in turn, in a new order every time.
        turns = (mishap for _ in itertools.count() for mishap in self.chance.sample(mishaps, len(mishaps)))
        while world.now < end:
            self.let_it_act(self.chance.choice([HOUR, DAY, 10 * DAY, 40 * DAY]))
            self.backups = [*self.backups[-7:], copy.deepcopy(self.snapshot())]
            mishap = next(turns)
            self.happened[mishap.__name__] += 1
            written, began = world.written, world.now
            mishap()
            self.oracle.check()
            assert world.written - written < 120 + (world.now - began) / DAY, f"{mishap.__name__} never rests"

    def let_it_act(self, duration):
        world, oracle, end = self.world, self.oracle, self.world.now + duration
        while True:
            look_again = self.write_all()
            if oracle.excused_until is None:
                oracle.excused_until = world.now + SETTLE + SERVER_LAG
            assert look_again > world.now
            self.issuers.add(oracle.latest.issuer)
            if world.now >= end:
                return
            assert world.now < max(oracle.latest.not_valid_after_utc, oracle.excused_until)
            # Also stop as an excuse ends, to see that the issuer has mended all by then.
            world.now = min(look_again, end, *[oracle.excused_until][: oracle.excused_until > world.now])
            oracle.check()

    def write_all(self):
        """Write in any order, and crash now and then. Returns when the issuer looks again."""
        world = self.world
        for batch in world.writes():
            for address in self.chance.sample(batch, len(batch)):
                if self.guarding_leaf and address.resource is SECRETS and address != world.agenda.signer:
                    self.check_the_webhook_admits(address)
                world.attempt(address)
                self.oracle.check()
                if self.midway:
                    self.midway.pop()()
                if self.chance.random() < 0.02 and world.target_secret:
                    self.backups.append(copy.deepcopy(self.snapshot()))
                if self.chance.random() < self.crashes:
                    world.restart()
                    break
        return world.look_again() or world.now + DAY

    def check_the_webhook_admits(self, address):
        if issues(self.world.agenda.confirm(address)):
            assert is_signed(self.guarding_leaf, self.world.trusted(HOOK)), (
                "the distrust has locked itself out"
            )

    def snapshot(self):
        world = self.world
        return world.signer_secret, world.target_secret, [world.value(place) for place in PLACES]

    def set_signer(self, item):
        """As someone else does, who answers for the keys that this takes out."""
        self.world.signer_secret = copy.deepcopy(item)
        stored = b"".join(files(item).values()) if item else b""
        self.oracle.keys = {key for key in self.oracle.keys if key in stored}

    def set_target(self, item):
        """As someone else does, who answers for the keys that this takes out."""
        self.world.target_secret = copy.deepcopy(item)
        self.oracle.target_keys &= set(files(item).values()) if item else set()

    def write_as_another(self, values, *keys):
        """The last set holds one writer's values, so only the first set's and these are promised."""
        self.world.patch(SERVER.secret, values)
        first = {
            value for name, value in files(self.world.target_secret).items() if name.startswith("replaced.")
        }
        self.oracle.target_keys = self.oracle.target_keys & first | set(keys)

    def new_ca(self, days):
        now = self.world.now
        return certs.new_ca(f"theirs {self.chance.random()}", start=now - 70 * DAY, end=now + days * DAY)

    def install_another_tool(self):
        world, theirs = self.world, self.new_ca(400)
        leaf = theirs.issue(start=world.now - DAY, end=world.now + 400 * DAY)
        world.target_secret = secret(SERVER.secret, leaf.files)
        for place in PLACES:
            world.put(place, theirs.pem)

    def outage(self):
        world = self.world
        world.now += self.chance.choice([SECOND, HOUR, DAY, 5 * DAY, 50 * DAY])
        world.restart()
        if world.now > world.leaf.not_valid_after_utc - HOUR:
            self.oracle.excused_until = None

    def request(self):
        self.world.annotate(SIGNER, REQUEST, "orderly")

    def refuse(self):
        """Someone answers the alert within three days."""
        self.world.refuse_writes_to(self.chance.choice(PLACES))
        self.request()
        self.let_it_act(3 * DAY)
        self.world.refuse_writes_to()

    def wrong_clock(self):
        """A replica runs for a while with its clock ahead, as the first release could."""
        world, now = self.world, self.world.now
        world.now += self.chance.choice([HOUR, 2 * DAY])
        self.request()
        for _ in range(self.chance.choice([1, 2])):
            world.after(SETTLE)
        world.now = now
        world.restart()
        self.oracle.excused_until = None

    def restore_signer(self):
        self.set_signer(self.chance.choice(self.backups)[0])

    def restore_all(self):
        signer, target, values = self.chance.choice(self.backups)
        self.set_target(target)
        self.set_signer(signer)
        for place, value in zip(PLACES, values, strict=True):
            self.world.put(place, value)
        self.oracle.excused_until = None

    def lose_signer(self):
        self.set_signer(None)

    def reset_bundle(self):
        self.world.put(self.chance.choice(PLACES), self.chance.choice([b"", self.new_ca(400).pem]))
        self.oracle.excused_until = None

    def hand_over(self):
        """The objects leave the config for another tool, and are added again later."""
        self.install_another_tool()
        self.oracle.target_keys = {files(self.world.target_secret)["tls.key"]}
        self.oracle.excused_until = self.world.now + SERVER_LAG
        self.oracle.check()
        self.world.now += HOUR
        self.world.restart()

    def paste(self, ca, key):
        item = self.world.signer_secret
        self.set_signer(
            item | {"data": item["data"] | secret(SERVER.secret, ca.files | {"tls.key": key})["data"]}
        )
        self.oracle.keys.add(key)

    def paste_ca(self):
        ca = self.new_ca(self.chance.choice([-1, 3650]))
        self.paste(ca, ca.key_pem)

    def paste_locked_ca(self):
        before, ca = self.world.signer_secret, self.new_ca(3650)
        locked = ca.key_as(Encoding.PEM, PrivateFormat.PKCS8, b"password")
        self.paste(ca, self.chance.choice([locked, self.new_ca(1).key_pem]))
        self.let_it_act(DAY)
        self.set_signer(before)

    def edit_lifetime(self):
        days = self.chance.choice([45, 90, 300])
        self.world.configure(profile=Profile(days * DAY, days * DAY * 2 / 3))

    def mistype_host(self):
        self.world.target = replace(TARGET, hostnames=("127.0.0.2", "hook"))
        self.world.restart()
        self.let_it_act(20 * DAY)
        self.world.target = TARGET

    def anothers_secret(self):
        """Another program writes the target, in one of the shapes that are met."""
        before, ca = copy.deepcopy(self.world.target_secret), self.new_ca(400)
        leaf = ca.issue(start=self.world.now - DAY, end=self.world.now + 400 * DAY)
        in_der = leaf.key_as(Encoding.DER, PrivateFormat.PKCS8)
        locked = leaf.key_as(Encoding.PEM, PrivateFormat.PKCS8, b"password")
        values, key = self.chance.choice(
            [
                (leaf.files | {"ca.crt": ca.pem, "ca.key": ca.key_pem}, leaf.key_pem),
                ({"tls.crt": leaf.pem + leaf.key_pem, "tls.key": b""}, leaf.pem + leaf.key_pem),
                ({"tls.key": in_der}, in_der),
                ({"tls.crt": leaf.pem, "tls.key": locked}, locked),
                ({"ca.crt": leaf.key_pem}, leaf.key_pem),
                ({"tls.key": ca.key_pem, "ca.crt": ca.pem}, ca.key_pem),
            ]
        )
        self.write_as_another(values, key)
        self.oracle.excused_until = None
        self.write_all()
        if key == ca.key_pem:  # It is refused, and someone answers the alert.
            self.set_target(before)

    def rival_rotator(self):
        """It makes a CA and a leaf, and then puts its caBundle back whenever we have changed that."""
        world, ca = self.world, self.new_ca(400)
        leaf = ca.issue(start=world.now - DAY, end=world.now + 400 * DAY)
        self.write_as_another(leaf.files | {"ca.crt": ca.pem}, leaf.key_pem)
        injections, self.crashes = 0, 0  # A new process counts from nothing.
        for turn in range(60):
            if world.value(HOOK) != ca.pem:
                world.put(HOOK, ca.pem)
                injections += turn * 5 * SECOND > SERVER_LAG  # Until then, the replica needs our CA.
            self.oracle.excused_until = None
            self.write_all()
            assert world.leaf == leaf.certificate and is_signed(world.leaf, world.trusted(HOOK))
            world.now += 5 * SECOND
        self.crashes = 0.05
        assert injections < 12, "the fight never ends"
        self.oracle.excused_until = world.now + 10 * MINUTE  # The pause outlasts the rival.
        self.let_it_act(10 * MINUTE)

    def old_replica(self):
        """A name is added, and a replica with the old config starts during the rollout."""
        world, old = self.world, self.world.definition
        world.target = replace(TARGET, hostnames=(*TARGET.hostnames, f"n{self.chance.randrange(10**9)}"))
        self.let_it_act(2 * SETTLE)
        names = world.leaf.extensions.get_extension_for_class(SubjectAlternativeName)
        world.restart(old)
        self.let_it_act(2 * SETTLE)
        assert world.leaf.extensions.get_extension_for_class(SubjectAlternativeName) == names

    def distrust(self):
        """Under a webhook that covers Secrets."""
        world, leaked = self.world, self.world.trusted(HOOK)
        self.guarding_leaf = world.leaf if is_signed(world.leaf, leaked) else None
        self.oracle.keys, self.oracle.target_keys, self.oracle.excused_until = set(), set(), None
        world.annotate(SIGNER, REQUEST, "distrust")
        self.write_all()
        self.guarding_leaf, self.backups = None, []
        assert is_signed(world.leaf, world.trusted(HOOK))
        self.oracle.banned |= leaked

    def restore_midway(self):
        """The signer is restored while a CA is on its way."""
        self.request()
        self.let_it_act(self.chance.choice([0, 0.5, 1]) * SETTLE)
        self.restore_signer()

    def hand_back(self):
        """It is carried out, or called off on the way. Then the issuer takes over again."""
        world, is_finished = self.world, self.chance.random() < 0.5
        world.configure(hand_back=True)
        self.let_it_act(20 * MINUTE if is_finished else self.chance.choice([0, 1, 2, 5]) * SETTLE)
        assert not is_finished or world.step(SIGNER).reason is IssuerReason.HANDED_BACK
        world.configure(hand_back=False)

    def stuck_replica(self):
        """Another tool's leaf is in a server that never reloads, for longer than a signer lifetime."""
        world = self.world
        self.hand_over()
        stuck = world.leaf
        world.add_replica("stuck", follows=False)
        world.period = 5 * DAY
        for _ in range(5):
            self.let_it_act(world.definition.profile.lifetime / 4)
            assert is_signed(stuck, world.trusted(HOOK))
        del world.replicas["stuck"]
        world.period = 30 * DAY

    def second_takeover(self):
        """Between the two, the earlier manager replaces its CA."""
        world = self.world
        self.hand_over()
        removed = world.trusted(HOOK)
        self.let_it_act(HOUR)
        self.hand_back_to_the_end()
        self.hand_over()
        self.oracle.banned |= removed
        world.configure(hand_back=False)
        self.let_it_act(HOUR)
        self.oracle.banned -= removed  # A restore may bring it back, and that is not our doing.

    def hand_back_to_the_end(self):
        self.world.configure(hand_back=True)
        self.let_it_act(HOUR)
        assert self.world.step(SIGNER).reason is IssuerReason.HANDED_BACK

    def mutating_policy(self):
        def policy(item):
            if "managed-by" in item["metadata"].get("labels", ()):
                item["metadata"]["labels"]["managed-by"] = "platform"
            return item

        self.world.policy = policy
        self.request()
        self.let_it_act(30 * MINUTE)
        self.world.policy = lambda item: item

    def wrong_date(self):
        self.let_it_act(self.chance.choice([0, 0.5, 2]) * SETTLE)
        self.world.set_date_ahead(self.chance.choice([40 * SECOND, 40 * DAY]))
        self.let_it_act(5 * SECOND)
        self.world.set_date_ahead(0 * SECOND)

    def uninjected_caller(self):
        """Someone answers the alert within three days."""
        world = self.world
        self.let_it_act(HOUR)
        world.put(CALLER, world.value(HOOK))
        self.oracle.has_a_caller = True
        self.request()
        self.let_it_act(3 * DAY)
        self.oracle.has_a_caller, world[CALLER] = False, None

    def self_injector(self):
        """It copies the target's `ca.crt`, but is down when the rotation begins."""
        world = self.world
        self.let_it_act(HOUR)
        world.put(CALLER, files(world.target_secret)["ca.crt"])
        self.oracle.has_a_caller, before = True, world.leaf
        self.request()
        self.let_it_act(HOUR)
        world.put(CALLER, files(world.target_secret)["ca.crt"])
        self.let_it_act(HOUR)
        assert world.leaf.issuer != before.issuer
        self.oracle.has_a_caller, world[CALLER] = False, None

    def interrupted(self):
        """A rotation, a takeover or a hand-back meets a mishap after any one of its writes."""
        world = self.world
        self.let_it_act(HOUR)
        signer, target, _ = copy.deepcopy(self.snapshot())

        def distrust():
            if world.signer_secret and "state.json" in files(world.signer_secret):
                self.oracle.keys, self.oracle.target_keys, self.oracle.excused_until = set(), set(), None
                world.annotate(SIGNER, REQUEST, "distrust")
                self.backups = []

        def restore_target():
            self.set_target(target)
            self.oracle.excused_until = None

        mishaps = {
            "failed read": lambda: world.refuse_reads_of(
                self.chance.choice([*PLACES, SIGNER, SERVER.secret])
            ),
            "failed handshake": lambda: setattr(world, "unseen", FORBIDDEN),
            "deleted target": lambda: self.set_target(None),
            "restored target": restore_target,
            "deleted signer": self.lose_signer,
            "restored signer": lambda: self.set_signer(signer),
            "distrust": distrust,
        }
        name, flow = (
            self.chance.choice(list(mishaps)),
            self.chance.choice(["rotation", "takeover", "hand-back"]),
        )
        self.happened[name] += 1
        self.midway = [mishaps[name], *[lambda: None] * self.chance.randrange(7)]
        if flow == "rotation":
            self.request()
        elif flow == "takeover":
            self.hand_over()
        else:
            world.configure(hand_back=True)
        self.let_it_act(20 * MINUTE)
        self.midway, world.unseen = [], None
        world.restart()
        if flow == "hand-back":
            self.hand_back_to_the_end()
            world.configure(hand_back=False)


@pytest.mark.slow
def test_no_key_of_anothers_is_lost_and_no_served_leaf_loses_trust():
    simulation = Simulation(seed=int(os.environ.get("SIMULATION_SEED", "1")))
    simulation.run(3653 * DAY)
    assert len(simulation.issuers) > 55
    assert len(simulation.happened) == 32
    assert simulation.oracle.checks > 2000

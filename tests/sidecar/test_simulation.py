"""The decision under any mix of Secret edits, CA changes, blips, outages, lost rights, restarts and skew."""

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from reloader.errors import Fault
from tests.sidecar.world import (
    BLANK,
    CAS,
    FORBIDDEN,
    GONE,
    GRACE,
    HOST,
    LAG,
    OBJECTS,
    SECOND,
    SETTLE,
    TROUBLES,
    Replica,
    World,
)

MINUTE = 60 * SECOND

cas = st.integers(0, len(CAS) - 1)
objects = st.sampled_from([OBJECTS, OBJECTS, OBJECTS, OBJECTS[:1], OBJECTS[1:]])
skews = st.sampled_from([3, 0, -3]).map(lambda seconds: seconds * SECOND)
pauses = st.sampled_from([0.2, 1, 4, 7, 20, 45, 300]).map(lambda seconds: seconds * SECOND)


class Sidecars(RuleBasedStateMachine):
    @initialize(skew=skews)
    def install(self, skew):
        self.world, self.replicas = World(), []
        self.add_replica(skew)

    # What people and controllers do.

    @rule(
        ca=cas,
        hosts=st.sampled_from([(HOST,)] * 4 + [(HOST, "alias"), ("typo",), ()]),
        begins=st.sampled_from([-3600, -3600, 0, 10]),
        lasts=st.sampled_from([86400, 86400, 100, 20]),
        in_place=st.booleans(),
    )
    def write_a_leaf(self, in_place, **leaf):
        self.world.write_secret(self.world.issue(**leaf), in_place)
        self.tell_of_change()

    @rule(begins=st.sampled_from([0, 2, 5]), in_place=st.booleans(), pause=pauses)
    def renew(self, begins, in_place, pause):
        self.write_a_leaf(in_place, ca=self.world.trusted_ca(), begins=begins)
        self.wait(pause)

    @rule(ca=cas, restart=st.booleans())
    def overwrite_the_secret_from_another_ca(self, ca, restart):
        self.write_a_leaf(True, ca=ca)
        if restart:
            self.restart(secrets_first=False)

    @rule(in_place=st.booleans())
    def write_a_broken_secret(self, in_place):
        self.world.write_secret(None, in_place)
        self.tell_of_change()

    @precondition(lambda self: self.world.secrets)
    @rule(which=st.sampled_from([0, -1]))
    def delete_a_secret(self, which):
        del self.world.secrets[list(self.world.secrets)[which]]
        self.tell_of_change()

    @rule(names=objects, state=st.frozensets(cas, min_size=1, max_size=3))
    def write_ca_bundles(self, names, state):
        for name in names:
            self.world.set_state(name, state)
            self.tell_of_change()

    @rule(ca=cas, order=st.permutations(["leaf", "add", "drop"]), in_place=st.booleans(), pause=pauses)
    def change_the_ca(self, ca, order, in_place, pause):
        for step in order:
            if step == "leaf":
                self.write_a_leaf(in_place, ca=ca)
            for name in OBJECTS if step != "leaf" else ():
                held = state if isinstance(state := self.world.state(name), frozenset) else BLANK
                self.write_ca_bundles([name], held | {ca} if step == "add" else held & {ca})
            self.wait(pause)

    @rule(names=objects, state=st.sampled_from([BLANK, GONE, FORBIDDEN]), pause=pauses, mend=st.booleans())
    def lose_the_ca_bundles(self, names, state, pause, mend):
        before = {name: self.world.state(name) for name in names}
        self.write_ca_bundles(names, state)
        self.wait(pause)
        for name in names if mend else ():
            self.write_ca_bundles([name], before[name])

    # What befalls the replicas.

    @rule(trouble=st.sampled_from([None, None, *TROUBLES]))
    def lose_or_regain_the_api_server(self, trouble):
        """It goes down, or stops accepting our token, or takes all our rights at once."""
        self.world.trouble = trouble
        self.tell_of_change()

    @rule(trouble=st.sampled_from(TROUBLES), ca=cas, pause=pauses)
    def lose_the_api_server_during_a_hold(self, trouble, ca, pause):
        self.write_a_leaf(True, ca=ca)
        self.lose_or_regain_the_api_server(trouble)
        self.wait(pause)

    @rule(secrets_first=st.booleans())
    def restart(self, secrets_first):
        replica = self.replicas[0]
        replica.restart()
        replica.trail.clear()
        if secrets_first and replica.published:  # The objects are slow to answer.
            replica.list_secrets()
            self.reconcile(replica)
            replica.trail.clear()  # To the replica, their first answer is a change in the cluster.
        self.refresh(replica)

    @rule(skew=skews)
    def add_replica(self, skew):
        self.replicas = [*self.replicas[-1:], Replica(self.world, skew)]
        self.refresh(self.replicas[-1])

    @rule(pause=pauses)
    def wait(self, pause):
        """A replica wakes only when it asked to."""
        end = self.world.now + pause
        while (wake := min(filter(None, (each.next_wake for each in self.replicas)), default=end)) < end:
            self.world.now = wake
            for replica in self.replicas:
                if replica.next_wake == wake:
                    self.refresh(replica)
        self.world.now = end
        for replica in self.replicas:
            if replica.next_wake == end:
                self.refresh(replica)
            self.no_date_is_slept_through(replica)

    def tell_of_change(self):
        for replica in self.replicas:
            replica.trail.clear()
            self.refresh(replica)

    def refresh(self, replica):
        replica.list_secrets()
        for name in OBJECTS:
            replica.list_object(name)
        self.reconcile(replica)

    def reconcile(self, replica):
        while True:
            decision = replica.decide()
            replica.remembered, replica.look_again = decision.remembered, decision.look_again
            if decision.chosen is None or decision.chosen.has_same_pair(replica.published):
                return
            old, new = replica.leaf, self.world.leaves[decision.chosen.pair]
            if old:
                self.it_never_leaves_a_pair_that_works_for_one_that_fails(replica, old, new)
                self.the_directory_never_flaps(replica, old, decision.chosen.pair)
            replica.published = decision.chosen

    # The invariants.

    def it_never_leaves_a_pair_that_works_for_one_that_fails(self, replica, old, new):
        world = self.world
        bundles = [world.cas_to_go_by(name) for name in OBJECTS]
        # While its requests fail, it must still go by what it was last shown.
        is_informed = all(bundles) and bundles == list(replica.shown.values())
        if not is_informed or replica.now >= old.end - SECOND:
            return
        # A leaf that has not begun on its node's clock is of no use to it, whatever the API server thinks.
        if not all(old.passes(each, now) for each in bundles for now in (world.now, replica.now)):
            return
        assert all(new.passes(each, world.now) for each in bundles)

        lagging = [world.state(name, LAG) for name in OBJECTS]
        if replica.now < old.chain_end - MINUTE and all(isinstance(each, frozenset) for each in lagging):
            works = [all(leaf.passes(each, world.now) for each in lagging) for leaf in (old, new)]
            assert works != [True, False], "an API server that lags refuses it"

    def the_directory_never_flaps(self, replica, old, pair):
        """With no change in the cluster, it goes back to a pair only if the one in between has run out."""
        if replica.now >= old.chain_end - MINUTE:
            replica.trail.clear()
        assert pair not in replica.trail
        replica.trail.append(replica.published.pair)

    def no_date_is_slept_through(self, replica):
        chosen = replica.decide().chosen
        is_due = replica.look_again and replica.look_again - replica.now <= SECOND / 1000
        assert chosen is None or chosen.has_same_pair(replica.published) or is_due

    @rule()
    def once_things_are_quiet_a_pair_that_works_is_served(self):
        world = self.world
        self.lose_or_regain_the_api_server(None)
        self.wait(SETTLE + GRACE + 2 * SECOND)
        bundles = [world.state(name) for name in OBJECTS]
        if not all(isinstance(each, frozenset) and each for each in bundles):
            return
        times = world.now - 4 * SECOND, world.now + 5 * SECOND
        offered = [
            world.leaves[each.content]
            for each in world.secrets.values()
            if not isinstance(each.content, Fault)
        ]
        if any(all(leaf.passes(each, now) for each in bundles for now in times) for leaf in offered):
            for replica in self.replicas:
                assert all(replica.leaf.passes(each, world.now) for each in bundles)

    def teardown(self):
        if hasattr(self, "world"):
            self.once_things_are_quiet_a_pair_that_works_is_served()


TestSidecars = pytest.mark.slow(Sidecars.TestCase)
TestSidecars.settings = settings(max_examples=150, stateful_step_count=25)

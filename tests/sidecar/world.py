"""A cluster on a clock of its own, and replicas that run the sidecar's real memory and decision in it.

What the API server accepts is worked out here from how each leaf was made, without the product's verifier.
"""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from reloader.errors import Fault, Reason
from reloader.kube.cabundles import Entry
from reloader.pki.pair import read_pair
from reloader.sidecar.decide import decide
from reloader.sidecar.facts import Candidate, Facts
from reloader.sidecar.known_bundles import KnownBundles
from tests.harness.certs import make, new_ca

SECOND = timedelta(seconds=1)
START, YEAR = datetime(2030, 1, 1, tzinfo=UTC), timedelta(days=365)
SETTLE, GRACE, LAG = 30 * SECOND, 5 * SECOND, 8 * SECOND
HOST, OBJECTS = "webhook", ("validating", "mutating")
#: Two share a name, and the last expires ten minutes in.
CAS = [
    new_ca(name, start=START - YEAR, end=START + life)
    for name, life in [("first", YEAR), ("second", YEAR), ("first", YEAR), ("brief", 600 * SECOND)]
]
#: An object is one of these, or a set of indexes into `CAS`.
GONE, FORBIDDEN, BLANK = Reason.NOT_FOUND, Reason.FORBIDDEN, frozenset()
TROUBLES = Reason.UNREACHABLE, Reason.UNAUTHORIZED, Reason.FORBIDDEN


@dataclass(frozen=True)
class Leaf:
    ca: int
    hosts: tuple
    start: datetime
    end: datetime

    @property
    def chain_end(self):
        return min(self.end, CAS[self.ca].certificate.not_valid_after_utc)

    def passes(self, cas, now):
        return self.ca in cas and HOST in self.hosts and self.start <= now <= self.chain_end


class World:
    def __init__(self):
        #: The API servers' clock.
        self.now = START
        #: What every request of a replica fails with, if it does: the server is down, or refuses the account.
        self.trouble = None
        self.secrets = {}
        self.leaves = {}
        #: Each object's states, with the time of each change.
        self.history = {name: [(START - YEAR, frozenset([0]))] for name in OBJECTS}
        self.secrets["0"] = Candidate(self.issue(0), "0", START - SECOND)

    def issue(self, ca, hosts=(HOST,), begins=-3600, lasts=86400):
        now = self.now.replace(microsecond=0)
        dates = {"start": now + begins * SECOND, "end": now + lasts * SECOND}
        made = CAS[ca].issue(*hosts, **dates) if hosts else make(HOST, issuer=CAS[ca], **dates)
        pair = read_pair(made.files)
        self.leaves[pair] = Leaf(ca, hosts, **dates)
        return pair

    def write_secret(self, content, in_place):
        """Overwrite the newest Secret, or add a newer one."""
        content = content or Fault(Reason.EMPTY, "tls.crt is empty")
        newest = max(self.secrets.values(), key=lambda each: each.created, default=None)
        created = newest.created + (0 if in_place else 1) * SECOND if newest else self.now
        name = newest.secret if newest and in_place else f"{created}"
        self.secrets[name] = Candidate(content, name, created)

    def state(self, name, ago=timedelta(0)):
        return next(state for at, state in reversed(self.history[name]) if at <= self.now - ago)

    def set_state(self, name, state):
        if state != self.state(name):
            self.history[name].append((self.now, state))

    def trusted_ca(self):
        return min(self.cas_to_go_by(OBJECTS[0]) or [0])

    def cas_to_go_by(self, name):
        """The CAs that an object has, or had until a moment ago. None if it has had none for longer."""
        ended = self.now
        for at, state in reversed(self.history[name]):
            if isinstance(state, frozenset) and state:
                return state if self.now - ended < GRACE else None
            ended = at
        return None


@dataclass
class Replica:
    world: World
    #: How far its node's clock is ahead.
    skew: timedelta
    published: Candidate | None = None
    #: What it has published since the world last changed.
    trail: list = field(default_factory=list)

    def __post_init__(self):
        self.restart()

    @property
    def now(self):
        return self.world.now + self.skew

    @property
    def leaf(self):
        return self.published and self.world.leaves[self.published.pair]

    def restart(self):
        self.published = self.published and Candidate(self.published.pair)
        self.memories = {name: KnownBundles(name) for name in OBJECTS}
        #: The CAs that it has been shown, for as long as it should go by them.
        self.shown = dict.fromkeys(OBJECTS)
        self.secrets, self.remembered, self.look_again, self.recheck = None, (), None, None
        self.can_read_secrets = False

    def list_secrets(self):
        self.can_read_secrets = not self.world.trouble
        if self.can_read_secrets:
            self.secrets = list(self.world.secrets.values())

    def list_object(self, name):
        world, memory, state = self.world, self.memories[name], self.world.state(name)
        if not world.trouble and (state not in (GONE, FORBIDDEN, BLANK) or not world.cas_to_go_by(name)):
            self.shown[name] = world.cas_to_go_by(name)
        if world.trouble or state in (GONE, FORBIDDEN):
            fault = Fault(world.trouble or state, "it cannot be read")
            self.memories[name] = memory.failed(fault, self.now, can_read_secrets=self.can_read_secrets)
        else:
            ours = Entry("ours", "", HOST, b"".join(CAS[ca].pem for ca in sorted(state)))
            age = world.now - world.history[name][-1][0]
            entries = [ours, Entry("theirs", "", "stranger", CAS[1].pem)]
            self.memories[name] = memory.saw(entries, self.now, self.now + max(SETTLE - age, timedelta(0)))
        is_in_grace = any(each.missing_since or each.forbidden_since for each in self.memories.values())
        self.recheck = self.now + SECOND if is_in_grace else None

    def decide(self):
        bundles = [bundle for memory in self.memories.values() for bundle in memory.bundles.values()]
        unanswered = [name for name, memory in self.memories.items() if not memory.has_answered]
        skew = max(self.skew, timedelta(0))
        return decide(
            Facts(self.secrets, self.published, self.remembered, (), bundles, unanswered, skew), self.now
        )

    @property
    def next_wake(self):
        """On the API servers' clock."""
        return min((date - self.skew for date in (self.look_again, self.recheck) if date), default=None)

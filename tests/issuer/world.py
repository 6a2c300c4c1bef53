"""One definition's objects in memory, and the issuer's own agenda, under a clock that the test turns."""

import base64
import copy
import itertools
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from cryptography.hazmat.primitives.serialization import Encoding

from reloader.errors import Fault, Reason
from reloader.issuer.agenda import ATTEMPTS, Agenda, writes_in
from reloader.issuer.config.definitions import BundleKey, Definition, Name, ObjectKey, Profile, Target
from reloader.issuer.memory import Memory
from reloader.issuer.plan import plan
from reloader.issuer.rules.snapshot import Origin, Search
from reloader.issuer.rules.step import Blocked, Write, earliest
from reloader.issuer.stored import bundles, ca_state
from reloader.kube.cabundles import Reference
from reloader.pki.certificate import parse
from reloader.pki.keys import generate_key
from reloader.trust.chain import Chain
from reloader.webhooks.routes import Endpoint, Route
from reloader.webhooks.served import Answer, Served
from tests.harness.certs import b64
from tests.issuer.site import certificates

SECOND, MINUTE, HOUR, DAY = timedelta(seconds=1), timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
SETTLE = 30 * SECOND
SIGNER = Name("certs", "ca")
MAP, HOOK = BundleKey(Name("certs", "bundle")), Reference.parse("validatingwebhookconfiguration/policy")
#: It is not in `inject`.
CALLER = Reference.parse("mutatingwebhookconfiguration/policy")
SERVER = Target(Name("policy", "server"), Profile(DAY, 12 * HOUR), ("127.0.0.1", "hook"))
FORBIDDEN = Fault(Reason.FORBIDDEN, "it is forbidden")


def secret(name, files, **metadata):
    return {
        "metadata": {"namespace": name.namespace, "name": name.name} | metadata,
        "data": {key: b64(value) for key, value in files.items()},
    }


def files(item):
    return {key: base64.b64decode(value) for key, value in item["data"].items()}


def fingerprint(certificate):
    return ca_state.fingerprint(parse(certificate.public_bytes(Encoding.DER)))


def fault(step):
    return step.fault if isinstance(step, Blocked) else None


def issues(step):
    """Whether the step brings a new key and certificate."""
    return isinstance(step, Write) and step.new_key is not None


class World:
    """Objects are named as the config names them: by a Secret's `Name`, or by a place."""

    #: The sync period. It is long, so that years take few rounds of handshakes.
    period = DAY

    def __init__(self, lifetime=30 * DAY, refresh=20 * DAY, target=SERVER, places=(MAP, HOOK)):
        self._now = datetime.now(UTC).replace(microsecond=0)
        #: How far the API server's `Date` is ahead of the issuer's own clock.
        self._lead = 0 * SECOND
        #: Why callers may not be listed, and why their lists fail.
        self.unlisted = self.search_failure = None
        #: Changes each object that the issuer writes, as a mutating policy does.
        self.policy = lambda item: item
        self.written = 0
        self._definition = Definition(SIGNER, Profile(lifetime, refresh), places, (target,), settle=SETTLE)
        self._items, self._versions, self._unwritable = {}, itertools.count(1), set()
        #: By pod, a function that gives the chain it serves.
        self.replicas = {}
        #: Why a round of handshakes fails, if it does.
        self.unseen = None
        self.restart()
        self.put(HOOK, b"")

    # The process.

    def restart(self, definition=None, origin=Origin.START):
        """A new process, which knows only what is stored."""
        self._definition = definition or self._definition
        self._start(Memory(self._definition, "test", origin))

    def _start(self, memory):
        self.agenda = Agenda(memory)
        self.now = self._now
        for address in self._definition.addresses:
            self.agenda.saw(address, copy.deepcopy(self._items.get(address)))

    @property
    def now(self):
        return self._now

    @now.setter
    def now(self, time):
        self._now = time
        self.agenda.set_time(time + self._lead, self._lead, self._lead)

    def set_date_ahead(self, lead):
        self._lead, self.now = lead, self._now
        self.agenda.review_all()

    @property
    def definition(self):
        return self._definition

    def configure(self, **changes):
        """As an edit of the config file does."""
        self._definition = replace(self._definition, **changes)
        self._start(Memory(self._definition, "test", Origin.EDIT, self.agenda.memory.distrusted))

    @property
    def target(self):
        return self._definition.targets[0]

    @target.setter
    def target(self, target):
        self.configure(targets=(target,))

    # The cluster.

    def __getitem__(self, named):
        return self._items.get(ObjectKey.of(named))

    def __setitem__(self, named, item):
        self._store(ObjectKey.of(named), item)

    def _store(self, address, item):
        if item is not None:
            item["metadata"]["resourceVersion"] = str(next(self._versions))
        self._items[address] = item
        if address in self.agenda.steps:
            self.agenda.saw(address, copy.deepcopy(item))
        elif address == ObjectKey.of(CALLER) and self.agenda.memory.search.began_at and not self.unlisted:
            self.agenda.saw_caller(CALLER, copy.deepcopy(item))

    def put(self, place, pem, host="127.0.0.1"):
        if place in (HOOK, CALLER):
            config = {"url": f"https://{host}", "caBundle": b64(pem)}
            self[place] = {"metadata": {}, "webhooks": [{"clientConfig": config}]}
        else:
            self[place] = bundles.write_bundle(place, None, {place.key: pem})

    def patch(self, named, changes):
        """Change some of a Secret's values, as `kubectl apply` does. None removes one."""
        before = self[named] or secret(named, {})
        after = {key: value for key, value in (files(before) | changes).items() if value is not None}
        self[named] = copy.deepcopy(before) | {"data": secret(named, after)["data"]}

    def annotate(self, named, key, value):
        item = copy.deepcopy(self[named])
        item["metadata"].setdefault("annotations", {})[key] = value
        self[named] = item

    def refuse_writes_to(self, *named):
        """To these and no others, from now on."""
        self._unwritable = set(map(ObjectKey.of, named))
        self.agenda.review_all()

    def refuse_reads_of(self, named):
        self.agenda.could_not_read(ObjectKey.of(named), FORBIDDEN)

    @property
    def signer_secret(self):
        return self[SIGNER]

    @signer_secret.setter
    def signer_secret(self, item):
        self[SIGNER] = item

    @property
    def target_secret(self):
        return self[self.target.secret]

    @target_secret.setter
    def target_secret(self, item):
        self[self.target.secret] = item

    @property
    def signer(self):
        return self.agenda.memory.snapshot.signer.content

    @property
    def current(self):
        return self.signer.current.pair.leaf.as_x509

    @property
    def staged(self):
        return self.signer.staged.pair.leaf.as_x509

    @property
    def ca_key(self):
        return certificates(files(self.target_secret).get("ca.crt"))

    @property
    def leaf(self):
        return certificates(files(self.target_secret)["tls.crt"])[0]

    def value(self, place):
        if place in (HOOK, CALLER):
            return base64.b64decode(self[place]["webhooks"][0]["clientConfig"]["caBundle"])
        return (self[place] or {}).get("data", {}).get(place.key, "").encode()

    def trusted(self, place):
        return set(certificates(self.value(place)))

    def add_replica(self, pod, *, follows):
        """It serves the target's present leaf, and takes up later ones only if it `follows`."""
        first = self._chain()
        self.replicas[pod] = self._chain if follows else lambda: first

    def _chain(self):
        return certificates(files(self.target_secret)[self.target.keys.cert])

    def served(self):
        """What a round of handshakes would find now."""
        return dict.fromkeys(self.agenda.memory.snapshot.entries_to_dial, self._answers())

    def _answers(self):
        if self.unseen:
            return Served(unseen=self.unseen)
        answers = {
            Endpoint("10.0.0.1", 443, pod=f"policy/{pod}"): Answer(
                Chain([parse(each.public_bytes(Encoding.DER)) for each in chain()]), is_finished=True
            )
            for pod, chain in self.replicas.items()
        }
        return Served(Route(tuple(answers)), answers=answers)

    # The issuer at work.

    def look_again(self):
        time = earliest(self.agenda.look_again(), self.agenda.next_round(self.period))
        return time and time - self._lead

    def step(self, named):
        """What the plan says of one object. Nothing is written."""
        return plan(self.agenda.memory.snapshot)[ObjectKey.of(named)]

    def write(self, named):
        """Take one object's step, out of turn."""
        return self.attempt(ObjectKey.of(named))

    def attempt(self, address):
        """What the controller does with a write that a review has brought up."""
        agenda, retry_at = self.agenda, None
        step = agenda.confirm(address)
        if isinstance(step, Write) and address in self._unwritable:
            for _ in range(ATTEMPTS):
                agenda.write_failed(address, FORBIDDEN)
            retry_at = self.now + self._lead + DAY
        elif isinstance(step, Write):
            key, before = generate_key(step.new_key) if step.new_key else None, self._items.get(address)
            sent = step.build(key, agenda.memory.now)
            item = self.policy(copy.deepcopy(sent))
            self.written += 1
            self._store(address, item)
            agenda.wrote(address, step, before, sent, item)
        agenda.end_write(address, retry_at)
        return step

    def writes(self):
        """Each batch of writes that the agenda brings up while the clock stands still."""
        for _ in range(100):
            agenda = self.agenda
            if self._is_due(agenda.look_again()):
                yield writes_in(agenda.review())
            elif agenda.wants_search and not (self.search_failure and agenda.memory.search.failure):
                self._search()
            elif self._is_due(agenda.next_round(self.period)):
                agenda.observed(agenda.memory.now, self.served())
            else:
                return
        raise AssertionError("the writes never end")

    def _search(self):
        if self.search_failure:
            return self.agenda.searched(replace(self.agenda.memory.search, failure=self.search_failure))
        if self[CALLER] and not self.unlisted:
            self.agenda.saw_caller(CALLER, copy.deepcopy(self[CALLER]))
        return self.agenda.searched(Search(self.now, self.unlisted))

    def _is_due(self, time):
        return time is not None and time <= self.now + self._lead

    def converge(self):
        """Returns the signer's last step."""
        for batch in self.writes():
            for address in batch:
                self.attempt(address)
        return self.agenda.steps[self.agenda.signer]

    def after(self, duration):
        """The issuer sleeps through this time, and then does what is due."""
        self.now += duration
        return self.converge()

    def run(self, duration, check=lambda: None):
        """The issuer wakes whenever it has asked to. `check` is called after each write, and each sleep."""
        end = self.now + duration
        while True:
            for batch in self.writes():
                for address in batch:
                    self.attempt(address)
                    check()
            if self.now >= end:
                return self.agenda.steps[self.agenda.signer]
            self.now = earliest(self.look_again(), end)
            check()


def installed(**arguments):
    """After a first install, with nothing to take over."""
    world = World(**arguments)
    world.converge()
    return world

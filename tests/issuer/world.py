"""One definition's objects in memory, under a clock that the test turns."""

import base64
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from reloader.issuer.config.definitions import BundleKey, Definition, Name, Profile, Target
from reloader.issuer.decide import bundles, rotation, targets
from reloader.issuer.decide.observed import BundleObject, TargetObject
from reloader.issuer.stored.ca_state import read_signer, write_signer
from reloader.kube.cabundles import Reference
from reloader.pki.keys import generate_key
from tests.harness.certs import b64
from tests.issuer.site import certificates

SECOND, HOUR, DAY = timedelta(seconds=1), timedelta(hours=1), timedelta(days=1)
SETTLE = 30 * SECOND
MAP, HOOK = BundleKey(Name("certs", "bundle")), Reference.parse("validatingwebhookconfiguration/policy")
SERVER = Target(Name("policy", "server"), Profile(DAY, 12 * HOUR), ("127.0.0.1", "hook"))


def secret(name, files, **metadata):
    return {
        "metadata": {"namespace": name.namespace, "name": name.name} | metadata,
        "data": {key: b64(value) for key, value in files.items()},
    }


def files(item):
    return {key: base64.b64decode(value) for key, value in item["data"].items()}


class World:
    def __init__(self, lifetime=30 * DAY, refresh=20 * DAY, target=SERVER):
        self.now = datetime.now(UTC).replace(microsecond=0)
        self.definition = Definition(Name("certs", "ca"), Profile(lifetime, refresh), (MAP, HOOK))
        self.target = target
        self.signer_secret = self.target_secret = None
        self.items, self.unwritable, self._version = {}, set(), 0
        self.restart()
        self.put(HOOK, b"")

    def restart(self):
        """A new process, which knows only what is stored."""
        self._seen = {
            place: BundleObject(place).seeing(self.items.get(place), self.now) for place in (MAP, HOOK)
        }

    @property
    def signer_secret(self):
        return self._signer_secret

    @signer_secret.setter
    def signer_secret(self, item):
        self._signer_secret, self.signer = item, read_signer(item, is_external=self.definition.is_external)

    @property
    def leaf(self):
        return certificates(files(self.target_secret)["tls.crt"])[0]

    def put(self, place, pem):
        self._version += 1
        if place == HOOK:
            config = {"url": "https://127.0.0.1", "caBundle": b64(pem)}
            item = {"metadata": {}, "webhooks": [{"clientConfig": config}]}
        else:
            item = bundles.holding(place, None, pem)
        item["metadata"]["resourceVersion"] = str(self._version)
        self.items[place] = item
        self._seen[place] = self._seen[place].seeing(item, self.now)

    def bundle(self, place):
        return (
            replace(self._seen[place], unwritable="refused")
            if place in self.unwritable
            else self._seen[place]
        )

    def bundles(self):
        return [self.bundle(place) for place in self.definition.places]

    def present(self, target=None):
        return TargetObject(target or self.target, self.target_secret)

    def trusted(self, place):
        return set(certificates(self.bundle(place).values[0]))

    def decide_signer(self, **facts):
        known = {
            "definition": self.definition,
            "settle": SETTLE,
            "secret": self.signer_secret,
            "stored": self.signer,
            "bundles": self.bundles(),
            "targets": [self.present()],
        }
        return rotation.decide(rotation.Facts(**known | facts), self.now)

    def decide_bundle(self, place):
        known = {"signer_name": self.definition.signer, "signer": self.signer, "targets": [self.present()]}
        return bundles.decide(bundles.Facts(bundle=self.bundle(place), **known), self.now)

    def target_facts(self, target=None, **facts):
        known = {"identity": "test", "signer_name": self.definition.signer, "signer": self.signer}
        known |= {"present": self.present(target), "settle": SETTLE, "bundles": self.bundles()}
        return targets.Facts(**known | facts)

    def decide_target(self, **facts):
        return targets.decide(self.target_facts(**facts), self.now)

    def write_signer(self):
        decision = self.decide_signer()
        if decision.writes:
            after = rotation.carry_out(
                decision, self.definition, generate_key() if decision.issues else None, self.now
            )
            self.signer_secret = write_signer(after, self.definition.signer, self.signer_secret)
        return decision

    def write_bundle(self, place):
        decision = self.decide_bundle(place)
        if place in self.unwritable:
            return None
        if decision.writes:
            self.put(place, decision.wanted)
        return decision

    def write_target(self):
        decision = self.decide_target()
        if decision.writes:
            key = generate_key(self.target.profile.key) if decision.issues else None
            self.target_secret = targets.carry_out(decision, self.target_facts(), key, self.now)
        return decision

    def converge(self):
        """Write until nothing differs, while the clock stands still. Returns the signer's last decision."""
        for _ in range(10):
            decisions = [
                self.write_signer(),
                *map(self.write_bundle, self.definition.places),
                self.write_target(),
            ]
            if not any(decision and decision.writes for decision in decisions):
                return decisions[0]
        raise AssertionError("the writes never end")

    def after(self, duration):
        self.now += duration
        return self.converge()

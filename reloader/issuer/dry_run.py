"""`--dry-run`: read the cluster once, and play the decisions through on a copy."""

import base64
import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime

from reloader.errors import Reason, ReloaderError, interpreting
from reloader.issuer.clock import cluster_time
from reloader.issuer.config.definitions import BundleKey, Definition, Name, Place
from reloader.issuer.config.file import ConfigFile
from reloader.issuer.decide import bundles, rotation, targets
from reloader.issuer.decide.bundles import BundleDecision
from reloader.issuer.decide.decision import Decision, IssuerReason
from reloader.issuer.decide.observed import BundleObject, TargetObject
from reloader.issuer.settings import Settings
from reloader.issuer.stored.ca_state import read_signer, write_signer
from reloader.kube.client import Client, connect
from reloader.kube.kubeconfig import default_loader
from reloader.kube.resources import SECRETS, Object
from reloader.pki.keys import generate_key

#: A line of the plan: the action, and what it is about.
_Line = tuple[str, str]


async def print_plan(settings: Settings, say: Callable[[str], object]) -> int:
    """Returns 1 if there is a definition that cannot be completed."""
    actions = set()
    async with connect(default_loader(settings.kubeconfig, settings.context)) as client:
        for definition in await ConfigFile(settings, client.namespace).load():
            say(f"signer {definition.signer}")
            for action, text in await plan_lines(client, definition, settings):
                say(f"  {action:<7} {text}")
                actions.add(action)
    return int("error" in actions)


async def plan_lines(client: Client, definition: Definition, settings: Settings) -> list[_Line]:
    try:
        with interpreting("one of its objects"):
            return list((await _gather(client, definition, settings)).play())
    except ReloaderError as error:
        return [("error", str(error))]


@dataclass
class _Copy:
    """One definition's objects, which `play` changes as the controllers would."""

    definition: Definition
    settings: Settings
    now: datetime
    secret: Object | None
    bundles: list[BundleObject]
    targets: list[TargetObject]

    def play(self) -> Iterator[_Line]:
        found_secret, found_items = self.secret, [each.item for each in self.bundles]
        has_waited, name = False, f"secret/{self.definition.signer}"
        while True:
            decision = rotation.decide(self._signer_facts(), self.now)
            if decision.writes and not (
                has_waited and decision.issues
            ):  # The next rotation is another plan's.
                yield from _lines(name, self.secret, decision)
                # The key is thrown away, so the quickest kind will do.
                key = generate_key() if decision.issues else None
                after = rotation.carry_out(decision, self.definition, key, self.now)
                self.secret = write_signer(after, self.definition.signer, self.secret)
                continue
            before = list(self.bundles)
            yield from self._write_bundles()
            if self.bundles != before:
                continue
            if decision.reason is not Reason.SETTLING or not decision.look_again:
                break
            yield "wait", decision.message
            self.now, has_waited = decision.look_again, True

        if self.secret is found_secret or decision.failure:
            yield from _lines(name, self.secret, decision)
        for item, bundle in zip(found_items, self.bundles, strict=True):
            if bundle.item is item:
                yield from _lines(str(bundle), item, self._decide_bundle(bundle))
        yield from self._write_targets()

    def _signer_facts(self) -> rotation.Facts:
        return rotation.Facts(
            definition=self.definition,
            settle=self.settings.settle,
            secret=self.secret,
            stored=read_signer(self.secret, is_external=self.definition.is_external),
            bundles=self.bundles,
            targets=self.targets,
        )

    def _decide_bundle(self, bundle: BundleObject) -> BundleDecision:
        signer, name = self._signer_facts().stored, self.definition.signer
        return bundles.decide(
            bundles.Facts(bundle=bundle, signer_name=name, signer=signer, targets=self.targets), self.now
        )

    def _write_bundles(self) -> Iterator[_Line]:
        for index, bundle in enumerate(self.bundles):
            decision = self._decide_bundle(bundle)
            if decision.writes:
                yield from _lines(str(bundle), bundle.item, decision)
                self.bundles[index] = bundle.seeing(_filled(bundle, decision.wanted), self.now)
            else:
                self.bundles[index] = replace(bundle, unwritable=decision.failure)

    def _write_targets(self) -> Iterator[_Line]:
        signer = self._signer_facts().stored
        for present in self.targets:
            facts = targets.Facts(
                present=present,
                identity=self.settings.identity,
                signer_name=self.definition.signer,
                signer=signer,
                settle=self.settings.settle,
                bundles=self.bundles,
            )
            name, decision = f"secret/{present.target.secret}", targets.decide(facts, self.now)
            if decision.reason is Reason.SETTLING and decision.look_again:
                yield "wait", f"{name}: {decision.message}"
                decision = targets.decide(facts, decision.look_again)
            yield from _lines(name, present.item, decision)


async def _gather(client: Client, definition: Definition, settings: Settings) -> _Copy:
    async def secret(name: Name) -> Object | None:
        return await client.get(SECRETS, name.name, name.namespace)

    async def item(place: Place) -> Object | None:
        if isinstance(place, BundleKey):
            return await client.get(place.resource, place.name.name, place.name.namespace)
        return await client.get(place.resource, place.name)

    items = {place: await item(place) for place in definition.places}
    present = [TargetObject(target, await secret(target.secret)) for target in definition.targets]
    signer, now = await secret(definition.signer), cluster_time(client)
    seen = [BundleObject(place).seeing(found, now) for place, found in items.items()]
    return _Copy(definition, settings, now, signer, seen, present)


def _filled(bundle: BundleObject, wanted: bytes) -> Object:
    """The object as it would be read after a write."""
    if isinstance(bundle.place, BundleKey):
        return bundles.holding(bundle.place, bundle.item, wanted)
    item = copy.deepcopy(bundle.item or {})
    for entry in bundle.place.entries(item):
        node = item
        for part in entry.pointer.split("/")[1:]:
            node = node[int(part)] if isinstance(node, list) else node[part]
        node["caBundle"] = base64.b64encode(wanted).decode()
    return item


def _lines(what: str, item: Object | None, decision: Decision) -> Iterator[_Line]:
    if decision.writes:
        yield "update" if item else "create", f"{what}: {decision.message}"
    elif decision.reason is not IssuerReason.BLOCKED and (decision.message or not decision.fault):
        yield "warning" if decision.warns else "keep", f"{what}: {decision.message or 'it is up to date'}"
    if decision.failure:
        yield "error", f"{what}: {decision.failure}"

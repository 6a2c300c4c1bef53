"""`--dry-run`: read the cluster once, and play the decisions through on a copy."""

import base64
import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from reloader.errors import Reason, ReloaderError
from reloader.issuer.config.definitions import BundleKey, Definition, Name, Place
from reloader.issuer.config.file import ConfigFile
from reloader.issuer.decide import bundles, rotation, targets
from reloader.issuer.decide.bundles import BundleObject
from reloader.issuer.decide.decision import Decision, IssuerReason
from reloader.issuer.settings import Settings
from reloader.issuer.stored.ca_state import CaState, read_signer, write_signer
from reloader.kube.client import Client, connect
from reloader.kube.kubeconfig import default_loader
from reloader.kube.resources import SECRETS, Object
from reloader.pki.keys import generate_key


@dataclass(frozen=True)
class _Found:
    signer: Object | None
    bundles: Sequence[BundleObject]
    targets: Sequence[Object | None]


async def print_plan(settings: Settings, say: Callable[[str], object]) -> int:
    """Returns 1 if there is a definition that cannot be planned."""
    status = 0
    async with connect(default_loader(settings.kubeconfig, settings.context)) as client:
        for definition in await ConfigFile(settings, client.namespace).load():
            say(f"signer {definition.signer}")
            try:
                found = await _gather(client, definition)
                for line in _plan(definition, found, settings, datetime.now(UTC)):
                    say(f"  {line}")
                    status |= line.startswith("error")
            except ReloaderError as error:
                say(f"  error   {error}")
                status = 1
    return status


async def _gather(client: Client, definition: Definition) -> _Found:
    async def secret(name: Name) -> Object | None:
        return await client.get(SECRETS, name.name, name.namespace)

    async def bundle(place: Place) -> BundleObject:
        if isinstance(place, BundleKey):
            return BundleObject(
                place, await client.get(place.resource, place.name.name, place.name.namespace)
            )
        return BundleObject(place, await client.get(place.resource, place.name))

    return _Found(
        bundles=[await bundle(place) for place in definition.places],
        targets=[await secret(target.secret) for target in definition.targets],
        signer=await secret(definition.signer),
    )


def _plan(definition: Definition, found: _Found, settings: Settings, now: datetime) -> Iterator[str]:
    secret, held = found.signer, list(found.bundles)
    has_waited = False
    while True:
        stored = read_signer(secret)
        facts = rotation.Facts(
            definition=definition, settle=settings.settle, secret=secret, stored=stored, bundles=held
        )
        decision = rotation.decide(facts, now)
        if decision.writes and not (has_waited and decision.issues):  # The next rotation is another plan's.
            yield _line(f"secret/{definition.signer}", secret, decision)
            # The key is thrown away, so the quickest kind will do.
            after = rotation.carry_out(decision, definition, generate_key() if decision.issues else None, now)
            secret = write_signer(after, definition.signer, secret)
            continue
        assert isinstance(stored, CaState)
        earlier = list(held)
        for index, bundle in enumerate(held):
            if (update := bundles.decide(bundle, stored)).writes:
                yield _line(str(bundle), bundle.item, update)
                held[index] = _filled(bundle, stored.bundle_for(str(bundle)))
        if decision.reason is Reason.SETTLING and decision.look_again:
            yield f"wait    {decision.message}"
            now, has_waited = decision.look_again, True
        elif decision.reason is not Reason.WAITING or held == earlier:
            break

    if secret is found.signer:
        yield _line(f"secret/{definition.signer}", secret, decision)
    for before, bundle in zip(found.bundles, held, strict=True):
        if bundle is before:
            yield _line(str(bundle), bundle.item, bundles.decide(bundle, stored))
    for target, item in zip(definition.targets, found.targets, strict=True):
        about = targets.Facts(target=target, identity=settings.identity, secret=item, signer=stored)
        yield _line(f"secret/{target.secret}", item, targets.decide(about, now))


def _filled(bundle: BundleObject, wanted: bytes) -> BundleObject:
    """The bundle as it would be read after a write."""
    if isinstance(bundle.place, BundleKey):
        return replace(bundle, item=bundles.holding(bundle.place, bundle.item, wanted))
    item = copy.deepcopy(bundle.item or {})
    for entry in bundle.place.entries(item):
        node = item
        for part in entry.pointer.split("/")[1:]:
            node = node[int(part)] if isinstance(node, list) else node[part]
        node["caBundle"] = base64.b64encode(wanted).decode()
    return replace(bundle, item=item)


def _line(what: str, item: Object | None, decision: Decision) -> str:
    action = ("update" if item else "create") if decision.writes else "keep"
    action = "error" if decision.reason is IssuerReason.BLOCKED else action
    return f"{action:<7} {what}: {decision.message or 'it is up to date'}"

"""`--dry-run`: read the cluster once, and play the decisions through on a copy."""

import base64
import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from reloader.errors import Reason, ReloaderError
from reloader.issuer.config.definitions import Definition, Name, Place, Settings
from reloader.issuer.decide import bundles, rotation, targets
from reloader.issuer.decide.bundles import Bundle
from reloader.issuer.decide.decision import Verdict
from reloader.issuer.main import ConfigFile
from reloader.issuer.stored.ca_state import Signer, read_signer, write_signer
from reloader.kube.client import Client, connect
from reloader.kube.resources import CONFIG_MAPS, SECRETS, Object
from reloader.pki.keys import generate_key


@dataclass(frozen=True)
class _Found:
    signer: Object | None
    bundles: Sequence[Bundle]
    targets: Sequence[Object | None]


async def print_plan(settings: Settings, say: Callable[[str], object]) -> int:
    """Returns 1 if there is a definition that cannot be planned."""
    status = 0
    async with connect() as client:
        for definition in await ConfigFile(settings, client).load():
            say(f"signer {definition.signer}")
            try:
                found = await _gather(client, definition)
                for line in _plan(definition, found, settings, datetime.now(UTC)):
                    say(f"  {line}")
            except ReloaderError as error:
                say(f"  error   {error}")
                status = 1
    return status


async def _gather(client: Client, definition: Definition) -> _Found:
    async def secret(name: Name) -> Object | None:
        return await client.get(SECRETS, name.name, name.namespace)

    async def bundle(place: Place) -> Bundle:
        if isinstance(place, Name):
            return Bundle(place, await client.get(CONFIG_MAPS, place.name, place.namespace))
        return Bundle(place, await client.get(place.resource, place.name))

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
        step = rotation.decide(facts, now)
        if step.writes and not (has_waited and step.issues):  # The next rotation is another plan's.
            yield _line(f"secret/{definition.signer}", secret, step)
            # The key is thrown away, so the quickest kind will do.
            after = rotation.carry_out(step, definition, generate_key() if step.issues else None, now)
            secret = write_signer(after, definition.signer, secret)
            continue
        assert isinstance(stored, Signer)
        for index, bundle in enumerate(held):
            if (verdict := bundles.decide(bundle, stored)).writes:
                yield _line(str(bundle), bundle.item, verdict)
                held[index] = _filled(bundle, stored.bundle_for(str(bundle)))
        if step.reason is Reason.SETTLING and step.look_again:
            yield f"wait    {step.message}"
            now, has_waited = step.look_again, True
        elif step.reason is not Reason.WAITING:
            break

    if secret is found.signer:
        yield _line(f"secret/{definition.signer}", secret, step)
    for before, bundle in zip(found.bundles, held, strict=True):
        if bundle is before:
            yield _line(str(bundle), bundle.item, bundles.decide(bundle, stored))
    for target, item in zip(definition.targets, found.targets, strict=True):
        about = targets.Facts(target=target, identity=settings.identity, secret=item, signer=stored)
        yield _line(f"secret/{target.secret}", item, targets.decide(about, now))


def _filled(bundle: Bundle, wanted: bytes) -> Bundle:
    """The bundle as it would be read after a write."""
    if isinstance(bundle.place, Name):
        return replace(bundle, item=bundles.config_map(bundle.place, bundle.item, wanted))
    item = copy.deepcopy(bundle.item or {})
    for entry in bundle.place.entries(item):
        node = item
        for part in entry.pointer.split("/")[1:]:
            node = node[int(part)] if isinstance(node, list) else node[part]
        node["caBundle"] = base64.b64encode(wanted).decode()
    return replace(bundle, item=item)


def _line(what: str, item: Object | None, verdict: Verdict) -> str:
    action = ("update" if item else "create") if verdict.writes else "keep"
    return f"{action:<7} {what}: {verdict.message or 'it is up to date'}"

"""The definitions that take over, and what to tell their reader. Pure."""

import json
from dataclasses import dataclass
from datetime import datetime, timedelta

from reloader.adopt import sightings
from reloader.adopt.facts import Facts
from reloader.adopt.groups import Group, groups
from reloader.adopt.handover import follow_up, handover, wait_for_leaves
from reloader.adopt.notes import Note, merged
from reloader.adopt.obstacles import obstacles
from reloader.adopt.recipes import recipe_for
from reloader.adopt.risks import SETTLE_FOR_MOUNTS, has_mounting_clients, risks, unknowns
from reloader.adopt.target import CA_DAYS, target_for
from reloader.errors import ConfigError, Fault
from reloader.issuer.config.definitions import Name
from reloader.issuer.config.parse import parse_config
from reloader.kube.resources import Object


@dataclass(frozen=True, kw_only=True)
class Decision:
    #: Why there is no config. Half of one would fail admissions, so all else is then empty.
    obstacles: tuple[Fault, ...] = ()
    #: The config file's `certificates`.
    definitions: tuple[Object, ...] = ()
    #: A name for each of those, as a key of the chart's `issuer.definitions`.
    names: tuple[str, ...] = ()
    #: What the handshakes showed.
    seen: tuple[Note, ...] = ()
    #: What to do before the issuer starts, and once it has taken over.
    before: tuple[Note, ...] = ()
    after: tuple[Note, ...] = ()
    risks: tuple[Note, ...] = ()
    unknowns: tuple[Note, ...] = ()


def decide(facts: Facts, now: datetime) -> Decision:
    found = groups(facts)
    if faults := [fault for group in found for fault in obstacles(facts, group, now)]:
        return Decision(obstacles=tuple(dict.fromkeys(faults)))
    definitions = tuple(_definition(facts, group, now) for group in found)
    try:  # The issuer's limits are its parser's to know.
        parse_config(json.dumps({"certificates": definitions}, ensure_ascii=False).encode(), "", timedelta())
    except ConfigError as error:
        return Decision(obstacles=(error.fault.about("the issuer would refuse the config"),))
    return Decision(
        definitions=definitions,
        names=tuple(_name(group) for group in found),
        seen=merged(note for group in found for note in sightings.seen(facts, group, now)),
        before=merged(step for group in found for step in handover(group)),
        after=merged(
            step for steps in (wait_for_leaves, follow_up) for group in found for step in steps(group)
        ),
        risks=merged(note for group in found for note in risks(facts, group, _signer(facts, group), now)),
        unknowns=merged(
            note for group in found for note in (*unknowns(facts, group), *sightings.doubts(facts, group))
        ),
    )


def _definition(facts: Facts, group: Group, now: datetime) -> Object:
    definition: Object = {"signer": {"secret": str(_signer(facts, group)), "lifetime": f"{CA_DAYS}d"}}
    if settle := _settle(facts, group):
        definition["settle"] = settle
    definition["inject"] = [str(reference) for reference in group.objects]
    definition["targets"] = [
        target_for(server, now, has_peers=has_mounting_clients(facts, server)) for server in group.servers
    ]
    return definition


def _signer(facts: Facts, group: Group) -> Name:
    signer = facts.signers[group.servers[0].secret.name]
    assert isinstance(signer, Name)
    return signer


def _settle(facts: Facts, group: Group) -> str | None:
    """None if the issuer's default will do."""
    recipe = recipe_for(group.webhooks)
    if recipe and recipe.settle:
        return recipe.settle
    return SETTLE_FOR_MOUNTS if any(has_mounting_clients(facts, server) for server in group.servers) else None


def _name(group: Group) -> str:
    """No two definitions share a target, so another run of `adopt` gives another name."""
    return group.servers[0].secret.name.replace("/", ".")

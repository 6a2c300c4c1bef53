"""Decide on the definitions that take over, and on what to tell their reader."""

import json
from dataclasses import dataclass
from datetime import datetime, timedelta

from reloader.adopt.groups import Group, groups
from reloader.adopt.handover import checks, follow_up, handover
from reloader.adopt.inputs import Facts
from reloader.adopt.notes import (
    SETTLE_FOR_MOUNTS,
    Note,
    handshake_doubts,
    handshake_notes,
    has_mounting_clients,
    merged,
    risks,
    unknowns,
)
from reloader.adopt.obstacles import obstacles
from reloader.adopt.target import target_for
from reloader.errors import ConfigError, Fault, Reason
from reloader.issuer.config.definitions import Name
from reloader.issuer.config.parse import parse_config
from reloader.kube.resources import Object


@dataclass(frozen=True, kw_only=True)
class Decision:
    #: If there are obstacles, all else is empty, since half of a config would fail admissions.
    obstacles: tuple[Fault, ...] = ()
    #: These are the config file's `certificates`.
    definitions: tuple[Object, ...] = ()
    #: These are the definitions' keys in the chart's `issuer.definitions`.
    names: tuple[str, ...] = ()
    #: These notes say what the handshakes showed.
    seen: tuple[Note, ...] = ()
    objects: tuple[str, ...] = ()
    #: The checks run before anything changes, `before` before the issuer starts, and `after` last.
    checks: tuple[Note, ...] = ()
    before: tuple[Note, ...] = ()
    after: tuple[Note, ...] = ()
    risks: tuple[Note, ...] = ()
    unknowns: tuple[Note, ...] = ()


def decide(facts: Facts, now: datetime) -> Decision:
    found = groups(facts)
    if faults := [fault for group in found for fault in obstacles(facts, group, now)]:
        return Decision(obstacles=tuple(dict.fromkeys(faults)))
    if len([group for group in found if group.upgrade]) > 1:
        cause = "these objects belong to several releases, each with a chart of its own"
        return Decision(obstacles=(Fault(Reason.CONFLICT, cause, "adopt one program at a time"),))
    definitions = tuple(_definition(facts, group, now) for group in found)
    try:  # The issuer's limits are its parser's to know.
        parse_config(json.dumps({"certificates": definitions}, ensure_ascii=False).encode(), "", timedelta())
    except ConfigError as error:
        return Decision(obstacles=(error.fault.about("the issuer would refuse the config"),))
    return Decision(
        definitions=definitions,
        names=tuple(_name(facts, group) for group in found),
        seen=merged(note for group in found for note in handshake_notes(facts, group, now)),
        objects=tuple(str(reference) for group in found for reference in group.objects),
        checks=merged(step for group in found for step in checks(group, facts.shell)),
        before=merged(step for group in found for step in handover(group, facts.shell)),
        after=merged(step for group in found for step in follow_up(group, facts.shell)),
        risks=merged(note for group in found for note in risks(facts, group, _signer(facts, group), now)),
        unknowns=merged(
            note for group in found for note in (*unknowns(facts, group), *handshake_doubts(facts, group))
        ),
    )


def _definition(facts: Facts, group: Group, now: datetime) -> Object:
    definition: Object = {"signer": {"secret": str(_signer(facts, group))}}
    if settle := _settle(facts, group):
        definition["settle"] = settle
    if group.injected:
        definition["inject"] = [str(reference) for reference in group.objects]
    definition["targets"] = [
        target_for(server, group.recipe, now, has_peers=has_mounting_clients(facts, server))
        for server in group.servers
    ]
    return definition


def _signer(facts: Facts, group: Group) -> Name:
    signer = facts.signers[group.servers[0].secret.name]
    assert isinstance(signer, Name)
    return signer


def _settle(facts: Facts, group: Group) -> str | None:
    """Return None if the issuer's default will do."""
    if group.recipe:
        return group.recipe.settle
    has_peers = any(has_mounting_clients(facts, server) for server in group.servers)
    return SETTLE_FOR_MOUNTS if has_peers or not group.injected else None


def _name(facts: Facts, group: Group) -> str:
    """Return the recipe's name, unless another installation has its signer, and so perhaps its name.

    No two definitions share a target, so the other name is unique. Helm's --set reads a dot as a step.
    """
    if group.recipe and _signer(facts, group).name == group.recipe.signer:
        return group.recipe.name
    return group.servers[0].secret.name.replace("/", "_").replace(".", "_")

"""The definitions that take over, and what to tell their reader. Pure."""

import json
from dataclasses import dataclass
from datetime import datetime, timedelta

from reloader.adopt.facts import Facts
from reloader.adopt.groups import groups
from reloader.adopt.handover import follow_up, handover
from reloader.adopt.notes import Note, merged
from reloader.adopt.obstacles import obstacles
from reloader.adopt.risks import SETTLE_FOR_MOUNTS, has_mounting_clients, risks, unknowns
from reloader.adopt.target import target_for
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
    #: None if the issuer's default will do.
    settle: str | None = None
    #: What to do before the issuer starts, and once it has taken over.
    before: tuple[Note, ...] = ()
    after: tuple[Note, ...] = ()
    risks: tuple[Note, ...] = ()
    unknowns: tuple[Note, ...] = ()


def decide(facts: Facts, now: datetime) -> Decision:
    found = groups(facts)
    if faults := [fault for group in found for fault in obstacles(facts, group)]:
        return Decision(obstacles=tuple(dict.fromkeys(faults)))
    definitions: list[Object] = []
    warnings: list[Note] = []
    for group in found:
        signer = facts.signers[group.servers[0].secret.name]
        assert isinstance(signer, Name)
        definitions.append(
            {
                "signer": {"secret": str(signer)},
                "inject": [str(each) for each in group.objects],
                "targets": [target_for(each) for each in group.servers],
            }
        )
        warnings += risks(facts, group, signer, now)
    try:  # The issuer's limits are its parser's to know.
        parse_config(json.dumps({"certificates": definitions}, ensure_ascii=False).encode(), "", timedelta())
    except ConfigError as error:
        return Decision(obstacles=(error.fault.about("the issuer would refuse the config"),))
    waits = any(has_mounting_clients(facts, server) for group in found for server in group.servers)
    return Decision(
        definitions=tuple(definitions),
        settle=SETTLE_FOR_MOUNTS if waits else None,
        before=merged(step for group in found for step in handover(group)),
        after=merged(step for group in found for step in follow_up(group)),
        risks=merged(warnings),
        unknowns=merged(note for group in found for note in unknowns(facts, group)),
    )

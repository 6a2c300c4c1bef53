"""The one plan: what each object of a definition needs next. Pure.

The running issuer, `--once`, `--dry-run`, ManagedCertificate and the simulation all come here, by way of
`agenda.py`. No order of writes is kept anywhere else: an object whose turn has not come gets a wait.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from reloader.errors import Fault, ReloaderError, interpreting
from reloader.issuer.config.definitions import Address
from reloader.issuer.rules import acceptance, distrust
from reloader.issuer.rules.bundle import plan_bundle
from reloader.issuer.rules.contention import restrained
from reloader.issuer.rules.hand_back import objects as leaving
from reloader.issuer.rules.hand_back.signer import plan_signer as plan_hand_back
from reloader.issuer.rules.signer import plan_signer
from reloader.issuer.rules.snapshot import Origin, Snapshot
from reloader.issuer.rules.step import Step, earliest
from reloader.issuer.rules.target import plan_target


@dataclass(frozen=True)
class Plan:
    steps: Mapping[Address, Step]

    @property
    def writes(self) -> list[Address]:
        """They may be made in any order, or all at once."""
        return [address for address, step in self.steps.items() if step.write]

    @property
    def faults(self) -> dict[Address, Fault]:
        return {address: step.fault for address, step in self.steps.items() if step.fault}

    @property
    def look_again(self) -> datetime | None:
        return earliest(*(step.look_again for step in self.steps.values()))


def plan(snapshot: Snapshot, now: datetime, only: Iterable[Address] | None = None) -> Plan:
    """The steps of all the definition's objects, or of `only` these."""
    addresses = snapshot.definition.addresses if only is None else only
    return Plan({address: _step(snapshot, address, now) for address in addresses})


def _step(snapshot: Snapshot, address: Address, now: datetime) -> Step:
    found = snapshot[address]
    if found.unreadable:
        return _stopped_by(found.unreadable)
    try:
        with interpreting("it"):
            step = _by_the_rules(snapshot, address, now)
            works_until = partial(_works_until, snapshot, address, now)
            return restrained(step, snapshot.contest(address), found.version, now, works_until)
    except ReloaderError as error:
        return _stopped_by(error.fault)


def _by_the_rules(snapshot: Snapshot, address: Address, now: datetime) -> Step:
    definition = snapshot.definition
    is_leaving = definition.hand_back or (snapshot.signer.hand_back and not definition.is_external)
    if address in snapshot.targets:
        return (leaving.plan_target if is_leaving else plan_target)(snapshot, snapshot.targets[address], now)
    if address in snapshot.bundles:
        return (leaving.plan_bundle if is_leaving else plan_bundle)(snapshot, snapshot.bundles[address], now)
    return (plan_hand_back if is_leaving else plan_signer)(snapshot, now)


def _works_until(snapshot: Snapshot, address: Address, now: datetime) -> datetime | None:
    """How long a write to this object can pause. The signer's never does, nor any in `--once`."""
    if snapshot.origin is Origin.ONCE:
        return None
    if address in snapshot.targets:
        return acceptance.works_until(snapshot, [snapshot.targets[address]], now)
    if address in snapshot.bundles and not distrust.is_in_bundle(
        snapshot.bundles[address], snapshot.distrusted
    ):
        return acceptance.works_until(snapshot, snapshot.targets.values(), now)
    return None


def _stopped_by(fault: Fault) -> Step:
    return Step(fault.reason, str(fault), fault=fault)

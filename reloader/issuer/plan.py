"""The one plan: what each object of a definition needs next. Pure.

The running issuer, `--once`, `--dry-run`, `reloader status` and ManagedCertificate all come here, by way of
`agenda.py`. No order of writes is kept anywhere else: an object whose turn has not come gets a wait.
"""

from collections.abc import Hashable, Iterable
from functools import partial

from reloader.errors import Reason, ReloaderError, interpreting
from reloader.issuer.config.definitions import Address
from reloader.issuer.rules import hand_back, leaving
from reloader.issuer.rules.bundle import out_of_reach, plan_bundle
from reloader.issuer.rules.goals import Goals
from reloader.issuer.rules.signer import plan_signer
from reloader.issuer.rules.snapshot import Origin, Snapshot
from reloader.issuer.rules.step import Blocked, Step, Wait
from reloader.issuer.rules.stores import all_work_until
from reloader.issuer.rules.target import plan_target


def plan(snapshot: Snapshot, only: Iterable[Address] | None = None) -> dict[Address, Step]:
    """The steps of all the definition's objects, or of `only` these. Writes may be made in any order."""
    state = snapshot.state
    goals = Goals(snapshot, state) if state else None
    addresses = snapshot.definition.addresses if only is None else only
    return {address: _step(snapshot, goals, address) for address in addresses}


def aim(snapshot: Snapshot, address: Address) -> Hashable:
    """While this stays the same, a write that follows another writer's is a repair."""
    state = snapshot.state
    if state is None or snapshot[address] is snapshot.signer:
        return "a signer"
    return frozenset(state.own), snapshot.distrusted, snapshot.signer.hand_back


def _step(snapshot: Snapshot, goals: Goals | None, address: Address) -> Step:
    found, repairs = snapshot[address], snapshot.repairs.get(address)
    if found.unreadable:
        return Blocked.by(found.unreadable)
    try:
        with interpreting("it"):
            step = _by_the_rules(snapshot, goals, address)
            if repairs is None:
                return step
            may_pause = snapshot.origin is not Origin.ONCE and found is not snapshot.signer
            works_until = partial(all_work_until, snapshot) if may_pause else lambda: None
            return repairs.restrain(step, aim(snapshot, address), found.version, snapshot.now, works_until)
    except ReloaderError as error:
        return Blocked.by(error.fault)


def _by_the_rules(snapshot: Snapshot, goals: Goals | None, address: Address) -> Step:
    definition, bundle = snapshot.definition, snapshot.bundles.get(address)
    if snapshot[address] is snapshot.signer:
        return plan_signer(snapshot, partial(_step, snapshot, goals))
    if bundle and (step := out_of_reach(snapshot, bundle)):
        return step
    if goals is None:
        is_left = not snapshot.signer.unreadable and hand_back.needs_no_signer(snapshot)
        return leaving.LEFT if is_left else Wait(Reason.WAITING, "it stays as it is until there is a signer")
    if definition.hand_back != bool(snapshot.signer.hand_back) and not definition.is_external:
        return Wait(Reason.WAITING, "it stays as it is until the signer has begun or ended the hand-back")
    return plan_bundle(goals, bundle) if bundle else plan_target(goals, snapshot.targets[address])

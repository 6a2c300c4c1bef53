"""The plan: what each object of a definition needs next. It is pure.

The running issuer, `--once`, `--dry-run`, `reloader status` and ManagedCertificate all come here, by way of
`agenda.py`. Each object is planned by itself, and waits if its turn has not come. That gives this order:

1. The **signer** stages a new CA, and records the foreign CAs that must stay in each bundle.
2. The new CA joins each **trust store** that we write: the bundles, and the targets' `ca` keys.
3. Each **target** switches, once every store that trusts its leaf has held that CA for the settle time.
4. The signer promotes the new CA, once no target needs the old one.
5. The old CA is dropped from the stores once it has expired, is distrusted, or is seen to be unused.

A rotation, a takeover, a lost signer, a distrust and a hand-back differ only in the CA that is the goal.
"""

from collections.abc import Hashable, Iterable
from functools import partial

from reloader.errors import Reason, ReloaderError, interpreting
from reloader.issuer.config.definitions import ObjectKey
from reloader.issuer.rules.bundle import plan_bundle, why_not_written
from reloader.issuer.rules.goals import Goals
from reloader.issuer.rules.hand_back.goals import HandBack
from reloader.issuer.rules.hand_back.restore import restore_bundle, restore_target
from reloader.issuer.rules.hand_back.signer import without_a_signer
from reloader.issuer.rules.signer import plan_signer
from reloader.issuer.rules.snapshot import Origin, Snapshot
from reloader.issuer.rules.step import HANDED_BACK, Blocked, Step, Wait
from reloader.issuer.rules.target import plan_target
from reloader.issuer.rules.trust_stores import all_work_until


def plan(snapshot: Snapshot, only: Iterable[ObjectKey] | None = None) -> dict[ObjectKey, Step]:
    """Return the steps of all the objects, or of `only` these. The writes may be made in any order."""
    definition, state = snapshot.definition, snapshot.state
    goals = (HandBack if definition.hand_back else Goals)(snapshot, state) if state else None
    addresses = definition.addresses if only is None else only
    return {address: _limited_step(snapshot, goals, address) for address in addresses}


def _step(snapshot: Snapshot, goals: Goals | None, address: ObjectKey) -> Step:
    definition, signer = snapshot.definition, snapshot.signer
    if snapshot[address] is signer:
        return plan_signer(snapshot, partial(_limited_step, snapshot, goals))

    bundle = snapshot.bundles.get(address)
    if bundle and (step := why_not_written(snapshot, bundle)):
        return step
    if goals is None:
        is_done = not signer.unreadable and without_a_signer(snapshot)
        return HANDED_BACK if is_done else Wait(Reason.WAITING, "it stays as it is until there is a signer")
    if definition.hand_back != bool(signer.hand_back) and not definition.is_external:
        return Wait(Reason.WAITING, "it stays as it is until the signer has begun or ended the hand-back")
    if bundle:
        return restore_bundle(goals, bundle) if isinstance(goals, HandBack) else plan_bundle(goals, bundle)

    target = snapshot.targets[address]
    if isinstance(goals, HandBack):
        return restore_target(goals, target)
    return plan_target(goals, target, goals.of(target))


def _limited_step(snapshot: Snapshot, goals: Goals | None, address: ObjectKey) -> Step:
    """Plan one object, and slow a write that another writer keeps undoing. An error blocks only that one."""
    found, repairs = snapshot[address], snapshot.repairs.get(address)
    if found.unreadable:
        return Blocked.by(found.unreadable)
    try:
        with interpreting("it"):
            step = _step(snapshot, goals, address)
            if repairs is None:
                return step
            may_pause = snapshot.origin is not Origin.ONCE and found is not snapshot.signer
            works_until = partial(all_work_until, snapshot) if may_pause else lambda: None
            return repairs.limit(step, aim(snapshot, address), found.version, snapshot.now, works_until)
    except ReloaderError as error:
        return Blocked.by(error.fault)


def aim(snapshot: Snapshot, address: ObjectKey) -> Hashable:
    """Return what we want of the object. While that stays the same, to undo another's write is a repair."""
    state = snapshot.state
    if state is None or snapshot[address] is snapshot.signer:
        return "a signer"
    return frozenset(state.own), snapshot.distrusted, snapshot.signer.hand_back

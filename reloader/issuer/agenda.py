"""Which objects of a definition to plan again, and when. Pure, so that the simulation runs it as it is.

Only what a change can affect is planned again, so the work for one target does not grow with their number:

- a change to the signer affects every object;
- a change to a bundle affects the signer, and the bundles and targets that are not at rest;
- a change to a target affects the signer, and the bundles that are not at rest.
"""

import heapq
import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from reloader.errors import Fault, Reason, ReloaderError
from reloader.issuer import rounds
from reloader.issuer.config.definitions import Address
from reloader.issuer.memory import Memory
from reloader.issuer.plan import Plan, plan
from reloader.issuer.rules.step import IssuerReason, Step
from reloader.kube.cabundles import Entry
from reloader.kube.resources import Object, same_version
from reloader.webhooks.served import Served

#: Failures in a row after which an object counts as stuck.
ATTEMPTS = 3
#: How many targets one review plans, so that its caller can breathe between them.
BATCH = 50

_UNREAD = Step(Reason.WAITING, "it has not been read yet")


@dataclass(frozen=True)
class _Failure:
    fault: Fault
    in_a_row: int


class Agenda:
    """Its caller reports reads and writes, and calls `review` after each, and at `look_again`."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        addresses = memory.definition.addresses
        self.signer = addresses[0]
        #: The latest step of each object.
        self.steps = dict.fromkeys(addresses, _UNREAD)
        self._bundles = addresses[1 : 1 + len(memory.definition.places)]
        self._unread = set(addresses)
        self._to_plan = dict.fromkeys(addresses)  # A set that keeps its order.
        self._restless = set(addresses)
        self._writing: set[Address] = set()
        self._failures: dict[Address, _Failure] = {}
        self._timers = _Timers()

    def saw(self, address: Address, item: Object | None, now: datetime) -> None:
        known = self.memory.snapshot[address]
        if address not in self._unread and not known.unreadable and same_version(item, known.item):
            return
        if known.unreadable:
            self._failures.pop(address, None)
        try:
            self.memory.saw(address, item, now)
        except ReloaderError as error:
            self.could_not_read(address, error.fault, is_lasting=True)
        self._unread.discard(address)
        self._changed(address)

    def could_not_read(self, address: Address, fault: Fault, *, is_lasting: bool = False) -> None:
        self._count_failure(address, fault, ATTEMPTS if is_lasting else 1)
        self.memory.mark(address, unreadable=fault, unwritable=None)
        self._unread.discard(address)
        self._changed(address)

    def observed(self, began: datetime, served: Mapping[Entry, Served]) -> None:
        self.memory.observed(began, served)
        self._plan_again([self.signer])

    def next_round(self, period: timedelta, now: datetime) -> datetime | None:
        return None if self._unread else rounds.next_round(self.memory, self.steps[self.signer], period, now)

    def review(self, now: datetime) -> Plan:
        """Plan what has changed or is due. Each write in the result is the caller's until `end_write`."""
        if self._unread:  # An object that has not been read must not be taken for one that is absent.
            return Plan({})
        self._plan_again(self._timers.pop_due(now))
        first = [address for address in (self.signer, *self._bundles) if address in self._to_plan]
        batch = dict.fromkeys([*first, *itertools.islice(self._to_plan, BATCH)])
        for address in batch:
            del self._to_plan[address]
        result = self._plan([address for address in batch if address not in self._writing], now)
        self._writing.update(result.writes)
        return result

    def review_all(self) -> None:
        """Have every object planned again, as after a change of the clock."""
        self._plan_again(self.steps)

    def confirm(self, address: Address, now: datetime) -> Step:
        """Plan a write again, after the caller has read afresh what it rests on."""
        return self._plan([address], now).steps[address]

    def wrote(self, address: Address, step: Step, reply: Object, now: datetime) -> None:
        """The reply is not taken for the latest version, since another write may have followed ours."""
        self.memory.took(address, step, now, reply)
        self._failures.pop(address, None)

    def write_failed(self, address: Address, fault: Fault) -> None:
        self._count_failure(address, fault, 1)
        self._share_fault(address)

    def end_write(self, address: Address, retry_at: datetime | None = None) -> None:
        self._writing.discard(address)
        if retry_at:
            self._timers.set(address, retry_at)
        else:
            self._to_plan[address] = None

    def look_again(self, now: datetime) -> datetime | None:
        if self._unread:
            return None
        return now if self._to_plan else self._timers.next()

    def fault(self, address: Address) -> Fault | None:
        if failure := self._failures.get(address):
            return failure.fault
        fault = self.steps[address].fault
        return fault.about(str(address)) if fault else None

    @property
    def is_at_rest(self) -> bool:
        return not self._restless

    @property
    def is_finished(self) -> bool:
        """Whether all that is left is far off, or stuck."""
        if self._unread or self._to_plan or self._writing or self.steps[self.signer].round_at:
            return False
        is_retrying = any(failure.in_a_row < ATTEMPTS for failure in self._failures.values())
        return not is_retrying and not any(map(self._moves_soon, self._restless))

    def _moves_soon(self, address: Address) -> bool:
        """A write that has met a conflict is not among the failures, and is still to be made."""
        step = self.steps[address]
        is_to_write = step.write and not step.write.is_only_a_note and address not in self._failures
        return bool(is_to_write) or step.is_timed

    def _plan(self, addresses: list[Address], now: datetime) -> Plan:
        if self.signer in addresses and self._is_signer_held_up():
            self.memory.rotation_was_held_up(now)
        result = plan(self.memory.snapshot, now, addresses)
        for address, step in result.steps.items():
            self.steps[address] = step
            self._timers.set(address, step.look_again)
            if step.is_at_rest:
                self._restless.discard(address)
            else:
                self._restless.add(address)
            if not step.write and not self.memory.snapshot[address].unreadable:
                self.memory.took(address, step, now)
                self._failures.pop(address, None)
            self._share_fault(address)
        return result

    def _is_signer_held_up(self) -> bool:
        return self.signer in self._failures or self.steps[self.signer].reason is IssuerReason.BLOCKED

    def _share_fault(self, address: Address) -> None:
        """The others wait for an object that lags, but not in silence for one that is stuck."""
        known, failure = self.memory.snapshot[address], self._failures.get(address)
        if address == self.signer or known.unreadable:
            return
        stuck = failure.fault if failure and failure.in_a_row >= ATTEMPTS else self.steps[address].fault
        if stuck != known.unwritable:
            self.memory.mark(address, unreadable=None, unwritable=stuck)
            self._plan_again(other for other in self._affected_by(address) if other != address)

    def _count_failure(self, address: Address, fault: Fault, count: int) -> None:
        earlier = self._failures.get(address, _Failure(fault, 0))
        self._failures[address] = replace(earlier, fault=fault, in_a_row=earlier.in_a_row + count)

    def _changed(self, address: Address) -> None:
        if not self._unread:  # Until then, all are still to be planned.
            self._plan_again([address, *self._affected_by(address)])

    def _affected_by(self, address: Address) -> Iterable[Address]:
        if address == self.signer:
            return self.steps
        if address in self.memory.snapshot.bundles:
            return [self.signer, *self._restless]
        return [self.signer, *self._restless.intersection(self._bundles)]

    def _plan_again(self, addresses: Iterable[Address]) -> None:
        self._to_plan.update(dict.fromkeys(addresses))


class _Timers:
    """One time for each object. The earliest is found without looking at all of them."""

    def __init__(self) -> None:
        self._times: dict[Address, datetime | None] = {}
        #: It also has times that were since replaced. They are dropped when they come to the top.
        self._heap: list[tuple[datetime, int, Address]] = []
        self._serial = itertools.count()

    def set(self, address: Address, time: datetime | None) -> None:
        if time and time != self._times.get(address):
            heapq.heappush(self._heap, (time, next(self._serial), address))
        self._times[address] = time

    def next(self) -> datetime | None:
        while self._heap:
            time, _, address = self._heap[0]
            if self._times.get(address) == time:
                return time
            heapq.heappop(self._heap)
        return None

    def pop_due(self, now: datetime) -> list[Address]:
        due = []
        while (time := self.next()) and time <= now:
            *_, address = heapq.heappop(self._heap)
            self._times[address] = None
            due.append(address)
        return due

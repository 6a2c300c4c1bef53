"""Carry out one definition's agenda against the API server.

Each write, and each round of handshakes, is a task of its own, so a slow or failing one holds up no other.
"""

import asyncio
import logging
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial

from reloader.backoff import Backoff
from reloader.errors import Reason, ReloaderError, interpreting
from reloader.issuer.agenda import Agenda
from reloader.issuer.config.definitions import Address
from reloader.issuer.memory import Memory
from reloader.issuer.metrics import Metrics
from reloader.issuer.report import Report
from reloader.issuer.rules.step import Step, earliest
from reloader.issuer.stored.bundles import injection
from reloader.issuer.writers import other_writer
from reloader.kube.cabundles import Reference
from reloader.kube.client import Client
from reloader.kube.events import Recorder
from reloader.kube.named import NamedObject
from reloader.kube.resources import Object
from reloader.kube.view import Observer, Turns
from reloader.pki.keys import generate_key
from reloader.runtime.loop import SyncLoop
from reloader.tasks import Background, keeping_cancellation
from reloader.webhooks.observe import observe

log = logging.getLogger(__name__)

# Each request needs a connection, so only so many are under way at a time.
LISTS_AT_ONCE = 16
WRITES_AT_ONCE = 64
ROUNDS_AT_ONCE = 8
TARGETS_OF_ONE_DEFINITION_AT_ONCE = 8
#: A conflict means that another replica wrote first. More in a row than this are a refusal like any other.
RACES_IN_A_ROW = 5


@dataclass(frozen=True)
class Context:
    """What the controllers of all definitions share."""

    client: Client
    period: timedelta
    metrics: Metrics
    observer: Observer
    events: Recorder
    #: Whether pods can be dialled by their addresses. From outside, the way is a port-forward.
    is_inside: bool
    lists: Turns = field(default_factory=partial(Turns, LISTS_AT_ONCE))
    writes: asyncio.Semaphore = field(default_factory=partial(asyncio.Semaphore, WRITES_AT_ONCE))
    rounds: asyncio.Semaphore = field(default_factory=partial(asyncio.Semaphore, ROUNDS_AT_ONCE))

    def now(self) -> datetime:
        """The API server's time, since that one verifies the leaves."""
        return self.client.clock.estimate()


class Controller:
    def __init__(self, context: Context, memory: Memory, watched: Collection[Address]) -> None:
        """The objects that are not `watched` are read each sync period."""
        self.agenda, self.watched = Agenda(memory), watched
        self.report = Report(self.agenda, context.metrics, context.events)
        self._context = context
        self._objects = {address: self._follower(address) for address in self.agenda.steps}
        self._loop = SyncLoop(self.reconcile, context.period, context.now)
        self._jobs = Background(*(followed.view.run for followed in self._objects.values()))
        self._target_writes = asyncio.Semaphore(TARGETS_OF_ONE_DEFINITION_AT_ONCE)
        self._backoffs: dict[Address, Backoff] = {}
        self._reviewed_all_at = time.monotonic()
        self._reconciled = asyncio.Event()
        self._is_observing = False

    @property
    def has_tried_the_signer(self) -> bool:
        return self._objects[self.agenda.signer].view.tried.is_set()

    async def run(self) -> None:
        async with self._jobs:
            await self._loop.run()

    async def finish(self) -> None:
        """Beside `run`, wait until there is nothing more to do for now."""
        while not self.agenda.is_finished:
            self._reconciled.clear()
            await self._reconciled.wait()

    async def reconcile(self, now: datetime) -> datetime | None:
        """Returns when to look again."""
        if self._context.client.clock.is_in_doubt:
            now = await self._ask_the_time()
        if time.monotonic() - self._reviewed_all_at >= self._context.period.total_seconds():
            self._reviewed_all_at = time.monotonic()
            self.agenda.review_all()
        plan = self.agenda.review(now)
        for address, step in plan.steps.items():
            self.report.planned(address, step)
        for address in plan.writes:
            self._jobs.run_once(partial(self._attempt, address))
        next_round = self._start_round_if_due(now)
        self.report.update_state()
        self._reconciled.set()
        return earliest(self.agenda.look_again(now), next_round)

    def _start_round_if_due(self, now: datetime) -> datetime | None:
        """Returns when one is due, if that is later."""
        due = None if self._is_observing else self.agenda.next_round(self._context.period, now)
        if due is None or due > now:
            return due
        self._is_observing = True
        self._jobs.run_once(self._observe)
        return None

    async def _observe(self) -> None:
        context = self._context
        async with context.rounds:
            began, entries = context.now(), self.agenda.memory.snapshot.entries_to_dial
            with keeping_cancellation():
                served = await observe(context.client, entries, is_inside=context.is_inside)
        self.agenda.observed(began, served)
        self._is_observing = False
        self.report.observed()
        self._loop.wake()

    async def _ask_the_time(self) -> datetime:
        """Any reply has the API server's time, so the first controller's request serves them all."""
        async with self._context.lists.take():
            if self._context.client.clock.is_in_doubt:
                await self._objects[self.agenda.signer].fetch()
        return self._context.now()

    def _follower(self, address: Address) -> NamedObject:
        return NamedObject(
            self._context.client,
            address.resource,
            address.namespace,
            address.name,
            on_change=partial(self._changed, address),
            period=self._context.period,
            watch=address in self.watched,
            observer=self._context.observer,
            turns=self._context.lists,
        )

    def _changed(self, address: Address) -> None:
        followed = self._objects[address]
        if followed.error:
            self.agenda.could_not_read(address, followed.error.fault)
            self.report.failed(address, followed.error)
        else:
            self.agenda.saw(address, followed.item, self._context.now())
        self._loop.wake()

    async def _attempt(self, address: Address) -> None:
        """One try at a write. If it fails, the agenda brings it up again."""
        retry_at = None
        try:
            with keeping_cancellation():
                if address in self.agenda.memory.snapshot.targets:
                    async with self._target_writes:
                        await self._confirm_and_write(address)
                else:
                    await self._confirm_and_write(address)
        except ReloaderError as error:
            retry_at = self._context.now() + timedelta(seconds=self._note_failure(address, error))
        else:
            self._backoffs.pop(address, None)
        self.agenda.end_write(address, retry_at)
        self._loop.wake()

    def _note_failure(self, address: Address, error: ReloaderError) -> float:
        """Returns the seconds until the next try."""
        backoff = self._backoffs.setdefault(address, Backoff(self._context.period))
        delay = backoff.next(error.retry_after, in_outage=error.is_outage)
        write = self.agenda.steps[address].write
        if write and write.is_only_a_note:
            log.warning("%s; trying again in %.1f s", error, delay, extra={"reason": error.reason})
        elif error.reason is not Reason.CONFLICT or backoff.failures > RACES_IN_A_ROW:
            log.error("%s; trying again in %.1f s", error, delay, extra={"reason": error.reason})
            self.agenda.write_failed(address, error.fault)
            self.report.failed(address, error)
        return delay

    async def _confirm_and_write(self, address: Address) -> None:
        async with self._context.writes:
            await self._read_afresh(address)
            step = self.agenda.confirm(address, self._context.now())
            if step.write and step.write.undone_by:
                self.agenda.memory.name_writer(address, await self._other_writer(address))
                step = self.agenda.confirm(address, self._context.now())
            self.report.planned(address, step)
            if step.write:
                await self._write(address, step)

    async def _read_afresh(self, address: Address) -> None:
        """A watch may lag. The signer is read last, or another replica's newer write would look wrong."""
        if address == self.agenda.signer:
            for bundle in self.agenda.memory.snapshot.bundles:
                await self._read_bundle_for_the_signer(bundle)
        else:
            await self._objects[address].fetch()
        await self._objects[self.agenda.signer].fetch()

    async def _read_bundle_for_the_signer(self, address: Address) -> None:
        """A lasting fault is for the plan to weigh. It must not keep an expiring CA in service."""
        if self._objects[address].error:
            return
        try:
            await self._objects[address].fetch()
        except ReloaderError as error:
            if error.reason is not Reason.FORBIDDEN:
                raise

    async def _write(self, address: Address, step: Step) -> None:
        assert step.write is not None
        before, kind = self.agenda.memory.snapshot[address].item, step.write.new_key
        key = await asyncio.to_thread(generate_key, kind) if kind else None
        with interpreting(address):
            after = step.write.build(key, self._context.now())
        try:
            stored = await self._store(address, before, after)
        except ReloaderError as error:
            if error.reason is not Reason.CONFLICT:
                self.report.write_refused(address, error, existed=before is not None)
            raise _with_remedy(error) from None
        self.agenda.wrote(address, step, stored, self._context.now())
        self.report.wrote(address, step, existed=before is not None)

    async def _store(self, address: Address, before: Object | None, after: Object) -> Object:
        if address.namespace:
            return await self._objects[address].store(after)
        assert before is not None
        reference = Reference(address.resource, address.name)
        return await self._objects[address].patch(injection(reference, before, after))

    async def _other_writer(self, address: Address) -> str:
        """`managedFields` is large, so it is read only when it is needed."""
        query = replace(self._objects[address].view.query, managed_fields=True)
        with suppress(ReloaderError):
            for item in (await self._context.client.list(query)).items:
                return other_writer(self.agenda.memory.snapshot, address, item)
        return ""


def _with_remedy(error: ReloaderError) -> ReloaderError:
    if "failed calling webhook" in str(error) or "admission webhook" in str(error):
        remedy = "exempt this namespace from that webhook, which must not stand before its own certificate"
        return ReloaderError(error.reason, str(error), remedy)
    return error

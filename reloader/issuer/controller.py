"""Carry out one definition's agenda against the API server.

Each write, and each round of handshakes, is a task of its own, so a slow or failing one holds up no other.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import nullcontext, suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from prometheus_client import CollectorRegistry

from reloader.backoff import Backoff
from reloader.errors import Reason, ReloaderError, interpreting
from reloader.issuer.agenda import ATTEMPTS, Agenda, writes_in
from reloader.issuer.callers import CallerWatch
from reloader.issuer.config.definitions import ObjectKey
from reloader.issuer.memory import Memory
from reloader.issuer.metrics import Metrics
from reloader.issuer.reading import READS_AT_ONCE, side_by_side
from reloader.issuer.report import Reporter
from reloader.issuer.rules.snapshot import Origin
from reloader.issuer.rules.step import Rest, Write, earliest
from reloader.issuer.stored.bundles import injection
from reloader.issuer.writers import other_writer
from reloader.kube.cabundles import Reference
from reloader.kube.client import Client
from reloader.kube.events import Recorder
from reloader.kube.named import NamedObject
from reloader.kube.resources import Object, Query
from reloader.kube.view import Turns
from reloader.kube.watches import Watches
from reloader.pki.keys import generate_key
from reloader.runtime.loop import SyncLoop
from reloader.runtime.metrics import SyncMetrics
from reloader.tasks import Background, forever, keeping_cancellation
from reloader.webhooks.callers import Callers
from reloader.webhooks.observe import ROUND_SOCKETS, observe

log = logging.getLogger(__name__)

# Each request needs a connection, so only so many are under way at a time.
LISTS_AT_ONCE = 32
WRITES_AT_ONCE = 64
EVENTS_AT_ONCE = 32
ROUNDS_AT_ONCE = 8
TARGETS_OF_ONE_DEFINITION_AT_ONCE = 16
SOCKETS_BESIDE_WATCHES = (
    LISTS_AT_ONCE + READS_AT_ONCE + WRITES_AT_ONCE + EVENTS_AT_ONCE + ROUNDS_AT_ONCE * ROUND_SOCKETS
)

#: A conflict means that another replica wrote first. More in a row than this are a refusal like any other.
RACES_IN_A_ROW = 5
LONG_REVIEW_SECONDS = 0.02
#: How many objects a shared view asks for at a time, as kubectl does.
PAGE_SIZE = 500


class Context:
    """The watches, the queue of Events and the limits that the controllers of all definitions share."""

    def __init__(
        self, client: Client, period: timedelta, registry: CollectorRegistry, on_search: Callable[[], object]
    ) -> None:
        self.client, self.period = client, period
        self.lists = Turns(LISTS_AT_ONCE)
        self.reads = asyncio.Semaphore(READS_AT_ONCE)
        self.writes = asyncio.Semaphore(WRITES_AT_ONCE)
        self.rounds = asyncio.Semaphore(ROUNDS_AT_ONCE)
        self.metrics = Metrics(registry)
        self.watches = Watches(client, period, observer=SyncMetrics(registry), turns=self.lists)
        self.events = Recorder(client, "reloader-issuer", at_once=EVENTS_AT_ONCE)
        self.callers = Callers(client, period, on_search)

    async def run(self) -> None:
        async with Background(self.watches.run, self.events.run, self.callers.run):
            await forever()

    def now(self) -> datetime:
        """Return the API server's time, since the API server verifies the leaves."""
        return self.client.clock.estimate()


class Controller:
    def __init__(self, context: Context, memory: Memory, watched: Collection[ObjectKey]) -> None:
        """The objects that are not `watched` are read each sync period."""
        self.agenda, self.watched = Agenda(memory), watched
        self.report = Reporter(self.agenda, context.metrics, context.events)
        self._context = context
        #: `--once` spends no connection on a watch until it has something to do.
        self._needs_watches = asyncio.Event() if memory.snapshot.origin is Origin.ONCE else None
        self._objects = {
            address: self._follow(address, partial(self._changed, address), address in watched)
            for address in self.agenda.steps
        }
        self._loop = SyncLoop(self.reconcile, context.period, context.now)
        self._jobs = Background()
        self.callers = CallerWatch(
            self.agenda, context.callers, self._follow, context.watches.drop, self._loop.wake
        )
        self._target_writes = asyncio.Semaphore(TARGETS_OF_ONE_DEFINITION_AT_ONCE)
        self._backoffs: dict[ObjectKey, Backoff] = {}
        self._failed_reads: Counter[ObjectKey] = Counter()
        self._reviewed_all_at = time.monotonic()
        self._next_review = 0.0
        self._reconciled = asyncio.Event()
        self._is_observing = False

    @property
    def has_tried_the_signer(self) -> bool:
        return self._objects[self.agenda.signer].tried.is_set()

    async def run(self) -> None:
        async with self._jobs:
            await self._loop.run()

    def close(self) -> None:
        """Stop following the objects, once `run` has ended."""
        self.callers.close()
        for named in self._objects.values():
            self._context.watches.drop(named)

    async def finish(self) -> None:
        """While `run` runs, wait until there is nothing more to do for now."""
        while not self.agenda.is_finished:
            self._reconciled.clear()
            await self._reconciled.wait()

    async def reconcile(self, _now: datetime) -> datetime | None:
        """Plan what has changed, start the writes, and return when to look again."""
        if (pause := self._next_review - time.monotonic()) > 0:
            await asyncio.sleep(pause)
        if self._context.client.clock.is_in_doubt:
            await self._ask_the_time()
        self._set_time()
        if time.monotonic() - self._reviewed_all_at >= self._context.period.total_seconds():
            self._reviewed_all_at = time.monotonic()
            self.agenda.review_all()
        self.callers.update()
        began = time.thread_time()
        steps = self.agenda.review()
        if (spent := time.thread_time() - began) > LONG_REVIEW_SECONDS:
            # Each reply can cause another review. A pause lets the replies arrive, so that one serves many.
            self._next_review = time.monotonic() + spent
        for address, step in steps.items():
            self.report.planned(address, step)
            if self._needs_watches and not isinstance(step, Rest):
                self._needs_watches.set()
        for address in writes_in(steps):
            self._jobs.run_once(partial(self._attempt, address))
        self.callers.ask_if_wanted()
        next_round = self._start_round_if_due()
        self.report.update_state()
        self._reconciled.set()
        return earliest(self.agenda.look_again(), next_round)

    def _set_time(self) -> None:
        clock = self._context.client.clock
        self.agenda.set_time(clock.estimate(), clock.lead, clock.drift)

    def _start_round_if_due(self) -> datetime | None:
        """Start a round of handshakes, or return when the next one is due."""
        due = None if self._is_observing else self.agenda.next_round(self._context.period)
        if due is None or due > self.agenda.memory.now:
            return due
        self._is_observing = True
        self._jobs.run_once(self._observe)
        return None

    async def _observe(self) -> None:
        context = self._context
        async with context.rounds:
            began, entries = context.now(), self.agenda.memory.snapshot.entries_to_dial
            with keeping_cancellation():
                served = await observe(context.client, entries, is_inside=context.client.is_inside)
        self.agenda.observed(began, served)
        self._is_observing = False
        self.report.observed()
        self._loop.wake()

    async def _ask_the_time(self) -> None:
        """Any reply has the API server's time, so the first controller's request serves them all."""
        async with self._context.lists.take():
            if self._context.client.clock.is_in_doubt:
                await self._objects[self.agenda.signer].fetch()

    def _follow(self, address: ObjectKey, on_change: Callable[[], object], watch: bool) -> NamedObject:
        def changed() -> None:
            self._set_time()
            on_change()

        query = replace(Query.named(address.resource, address.name, address.namespace), page_size=PAGE_SIZE)
        return self._context.watches.follow(query, changed, watch=watch, watch_when=self._needs_watches)

    def _changed(self, address: ObjectKey) -> None:
        named = self._objects[address]
        if named.error is None:
            self._failed_reads.pop(address, None)
            self.agenda.saw(address, named.item)
        else:
            self._failed_reads[address] += 1
            # In an outage, each retry of a shared view comes here for thousands of objects.
            if self._failed_reads[address] > ATTEMPTS and self.agenda.fault(address) == named.error.fault:
                self.report.count_error()
                return
            self.agenda.could_not_read(address, named.error.fault)
            self.report.failed(address, named.error)
        self._loop.wake()

    async def _attempt(self, address: ObjectKey) -> None:
        """Try a write once. If it fails, the agenda brings it up again."""
        retry_at = None
        turn = self._target_writes if address in self.agenda.memory.snapshot.targets else nullcontext()
        try:
            with keeping_cancellation():
                async with turn, self._context.writes:
                    await self._confirm_and_write(address)
        except ReloaderError as error:
            retry_at = self._context.now() + timedelta(seconds=self._note_failure(address, error))
        else:
            self._backoffs.pop(address, None)
        self.agenda.end_write(address, retry_at)
        self._loop.wake()

    def _note_failure(self, address: ObjectKey, error: ReloaderError) -> float:
        """Report a failed write, and return the seconds until the next try."""
        backoff = self._backoffs.setdefault(address, Backoff(self._context.period))
        delay = backoff.next(error.retry_after, in_outage=error.is_outage)
        step = self.agenda.steps[address]
        if isinstance(step, Write) and step.is_only_a_note:
            log.warning("%s; trying again in %.1f s", error, delay, extra={"reason": error.reason})
        elif error.reason is not Reason.CONFLICT or backoff.failures > RACES_IN_A_ROW:
            log.error("%s; trying again in %.1f s", error, delay, extra={"reason": error.reason})
            self.agenda.write_failed(address, error.fault)
            self.report.failed(address, error)
        return delay

    async def _confirm_and_write(self, address: ObjectKey) -> None:
        await self._read_afresh(address)
        self._set_time()
        step = self.agenda.confirm(address)
        if isinstance(step, Write) and step.undone_by:
            self.agenda.memory.name_writer(address, await self._other_writer(address))
            step = self.agenda.confirm(address)
        self.report.planned(address, step)
        if isinstance(step, Write):
            await self._write(address, step)

    async def _read_afresh(self, address: ObjectKey) -> None:
        """A watch may lag. The signer is read last, or another replica's newer write would look wrong."""
        if address == self.agenda.signer:
            reads = (partial(self._read_bundle, bundle) for bundle in self.agenda.memory.snapshot.bundles)
            await side_by_side(reads, self._context.reads)
        else:
            await self._objects[address].fetch()
        await self._objects[self.agenda.signer].fetch()

    async def _read_bundle(self, address: ObjectKey) -> None:
        """Leave an unreadable bundle to the plan, since it must not keep an expiring CA in service."""
        if self._objects[address].error:
            return
        try:
            await self._objects[address].fetch()
        except ReloaderError as error:
            if error.reason is not Reason.FORBIDDEN:
                raise

    async def _write(self, address: ObjectKey, step: Write) -> None:
        before, kind = self.agenda.memory.snapshot[address].item, step.new_key
        key = await asyncio.to_thread(generate_key, kind) if kind else None
        with interpreting(address):
            after = step.build(key, self._context.now())
        try:
            stored = await self._store(address, before, after)
        except ReloaderError as error:
            if error.reason is not Reason.CONFLICT:
                self.report.write_refused(address, error, existed=before is not None)
            raise _with_remedy(error) from None
        self._set_time()
        self.agenda.wrote(address, step, before, after, stored)
        self.report.wrote(address, step, existed=before is not None)

    async def _store(self, address: ObjectKey, before: Object | None, after: Object) -> Object:
        if address.namespace:
            return await self._objects[address].store(after)
        assert before is not None
        reference = Reference(address.resource, address.name)
        return await self._objects[address].patch(injection(reference, before, after))

    async def _other_writer(self, address: ObjectKey) -> str:
        """`managedFields` is large, so it is read only when it is needed."""
        query = replace(self._objects[address].query, managed_fields=True)
        with suppress(ReloaderError):
            for item in (await self._context.client.list(query)).items:
                return other_writer(self.agenda.memory.snapshot, address, item)
        return ""


def _with_remedy(error: ReloaderError) -> ReloaderError:
    if "failed calling webhook" in str(error) or "admission webhook" in str(error):
        remedy = "exempt this namespace from that webhook, which must not stand before its own certificate"
        return ReloaderError(error.reason, str(error), remedy)
    return error

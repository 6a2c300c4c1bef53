"""`--dry-run` reads the cluster once, and follows the agenda on a copy, with a clock that skips each wait."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache

from reloader import progress
from reloader.errors import ReloaderError, interpreting
from reloader.issuer.agenda import Agenda, writes_in
from reloader.issuer.config.definitions import Definition, ObjectKey
from reloader.issuer.config.file import ConfigFile
from reloader.issuer.reading import ClusterReader, read_all
from reloader.issuer.rules.step import Blocked, IssuerReason, Step, Wait, Write, earliest
from reloader.issuer.settings import Settings
from reloader.issuer.stored.bundles import injected
from reloader.kube.cabundles import Entry, Reference
from reloader.kube.client import connect
from reloader.kube.kubeconfig import default_loader
from reloader.pki.info import rfc3339
from reloader.pki.keys import generate_key
from reloader.webhooks.served import Served

#: A line of the plan has an action and its subject.
_Line = tuple[str, str]
#: Nothing is stored, so one key of each kind will do for all.
_throwaway_key = cache(generate_key)


async def print_plan(settings: Settings, say: Callable[[str], object]) -> int:
    """Return 1 if there is a definition that cannot be completed."""
    load = default_loader(settings.kubeconfig, settings.context, read_only=True)
    async with connect(load) as client:
        namespace = settings.namespace or client.namespace
        definitions = await ConfigFile(settings.config, namespace, settings.settle, settings.identity).load()
        reader = ClusterReader(client)
        with progress.shown("Reading the cluster") as show:
            plans = await read_all([plan_lines(reader, one, settings.identity) for one in definitions], show)
    for definition, lines in zip(definitions, plans, strict=True):
        say(f"signer {definition.signer}")
        for action, text in lines:
            say(f"  {action:<7} {text}")
    return int(any(action == "error" for lines in plans for action, _ in lines))


async def plan_lines(reader: ClusterReader, definition: Definition, identity: str) -> list[_Line]:
    try:
        return await _Simulation(reader, await reader.agenda(definition, identity)).run()
    except ReloaderError as error:
        return [("error", str(error))]


class _Simulation:
    """This assumes that the replicas follow their Secrets and, with no `inject`, that the callers do too."""

    def __init__(self, reader: ClusterReader, agenda: Agenda) -> None:
        self._reader, self._agenda, self._memory = reader, agenda, agenda.memory
        self._start = agenda.memory.now
        self._versions = itertools.count()
        self._written: set[ObjectKey] = set()
        self._lines: list[_Line] = []

    async def run(self) -> list[_Line]:
        agenda = self._agenda
        await self._do_what_is_due()
        while waits := {address: step for address, step in agenda.steps.items() if _ends_soon(step)}:
            ends = {address: earliest(step.look_again, step.round_at) for address, step in waits.items()}
            agenda.set_time(earliest(*ends.values()) or self._memory.now, self._memory.lead)
            said = {
                waits[address].message: address
                for address in reversed(waits)
                if ends[address] == self._memory.now
            }
            for message, address in reversed(said.items()):
                if not waits[address].round_at:
                    self._say("wait", address, message)
            await self._do_what_is_due()
        for address, step in agenda.steps.items():
            self._conclude(address, step)
        return self._lines

    async def _do_what_is_due(self) -> None:
        """Write, search and dial until every remaining step waits for the clock."""
        agenda = self._agenda
        while True:
            self._write_all()
            if agenda.wants_search:
                await self._search()
            elif agenda.round_at and agenda.round_at <= self._memory.now:
                agenda.observed(self._memory.now, await self._served())
            else:
                return

    async def _search(self) -> None:
        if self._memory.search.began_at:
            self._agenda.searched(replace(self._memory.search, began_at=self._memory.now))
        else:
            await self._reader.search(self._agenda)
            self._let_callers_follow()

    async def _served(self) -> Mapping[Entry, Served]:
        served = await self._reader.served(self._agenda)
        if self._memory.now == self._start:
            return served
        return {entry: Served(unseen=found.gap) for entry, found in served.items()}

    def _write_all(self) -> None:
        agenda, now = self._agenda, self._memory.now
        while (look_again := agenda.look_again()) and look_again <= now:
            for address in writes_in(agenda.review()):
                step = agenda.confirm(address)
                if step.reason is IssuerReason.DUE and now > self._start and address in self._written:
                    continue  # The next rotation is another plan's.
                if isinstance(step, Write):
                    self._write(address, step)
                agenda.end_write(address)

    def _write(self, address: ObjectKey, step: Write) -> None:
        before = self._memory.snapshot[address].item
        with interpreting(address):
            item = step.build(_throwaway_key(step.new_key) if step.new_key else None, self._memory.now)
        item = item | {"metadata": item["metadata"] | {"resourceVersion": f"planned-{next(self._versions)}"}}
        self._agenda.saw(address, item)
        self._agenda.wrote(address, step, before, item, item)
        self._written.add(address)
        self._say("update" if before else "create", address, step.message + self._expiry_note(address, step))
        self._let_callers_follow()

    def _let_callers_follow(self) -> None:
        snapshot = self._memory.snapshot
        if any(isinstance(place, Reference) for place in snapshot.definition.places):
            return
        for caller, slot in snapshot.calls:
            for target in snapshot.definition.targets_for(slot.host)[:1]:
                value = snapshot.targets[ObjectKey.of(target.secret)].contents.ca_file
                item = snapshot.callers[caller.address].item
                if item and value and value != slot.value and isinstance(caller.place, Reference):
                    self._agenda.saw_caller(caller.place, injected(item, {slot.pointer: value}))

    def _expiry_note(self, address: ObjectKey, step: Write) -> str:
        snapshot = self._memory.snapshot
        newest = snapshot.state.newest.certificate if snapshot.state else None
        made = snapshot.targets[address].leaf if address in snapshot.targets else newest
        return f"; it lasts until {rfc3339(made.not_after)}" if made and step.new_key else ""

    def _conclude(self, address: ObjectKey, step: Step) -> None:
        if not (step.warning or isinstance(step, Blocked) or address in self._written):
            self._say("keep", address, step.message or "it is up to date")
        if step.warning:
            self._say("warning", address, step.warning)
        if isinstance(step, Blocked):
            self._say("error", address, str(step.fault))

    def _say(self, action: str, address: ObjectKey, text: str) -> None:
        self._lines.append((action, f"{address.resource.kind.lower()}/{address.path}: {text}"))


def _ends_soon(step: Step) -> bool:
    """Whether the step is a wait that time alone will soon end."""
    return isinstance(step, Wait) and (step.is_timed or step.round_at is not None)

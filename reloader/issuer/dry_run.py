"""`--dry-run`: read the cluster once, and follow the agenda on a copy, with a clock that skips each wait."""

import itertools
from collections.abc import Awaitable, Callable, Collection, Mapping
from datetime import datetime
from functools import cache, partial

from reloader.errors import Fault, Reason, ReloaderError, interpreting
from reloader.issuer.agenda import Agenda
from reloader.issuer.config.definitions import Address, Definition
from reloader.issuer.config.file import ConfigFile
from reloader.issuer.memory import Memory
from reloader.issuer.rules.snapshot import Origin
from reloader.issuer.rules.step import IssuerReason, Step, earliest
from reloader.issuer.settings import Settings
from reloader.kube.cabundles import Entry
from reloader.kube.client import Client, connect
from reloader.kube.credentials import load_pod_credentials
from reloader.kube.kubeconfig import default_loader
from reloader.pki.keys import generate_key
from reloader.webhooks.observe import observe
from reloader.webhooks.served import Served

#: A line of the plan: the action, and what it is about.
_Line = tuple[str, str]
#: Nothing is stored, so one key of each kind will do for all.
_throwaway_key = cache(generate_key)
_UNFORESEEABLE = Served(unseen=Fault(Reason.WAITING, "a dry run cannot see what they will serve by then"))

_Observe = Callable[[Collection[Entry]], Awaitable[Mapping[Entry, Served]]]


async def print_plan(settings: Settings, say: Callable[[str], object]) -> int:
    """Returns 1 if there is a definition that cannot be completed."""
    actions, load = set(), default_loader(settings.kubeconfig, settings.context)
    async with connect(load) as client:
        for definition in await ConfigFile(settings, client.namespace).load():
            say(f"signer {definition.signer}")
            lines = await plan_lines(
                client, definition, settings.identity, is_inside=load is load_pod_credentials
            )
            for action, text in lines:
                say(f"  {action:<7} {text}")
                actions.add(action)
    return int("error" in actions)


async def plan_lines(
    client: Client, definition: Definition, identity: str, *, is_inside: bool = False
) -> list[_Line]:
    agenda = Agenda(Memory(definition, identity, Origin.ONCE))
    try:
        for address in definition.addresses:
            item = await client.get(address.resource, address.name, address.namespace)
            agenda.saw(address, item, client.clock.estimate())
        return await _Rehearsal(
            agenda, client.clock.estimate(), partial(observe, client, is_inside=is_inside)
        ).run()
    except ReloaderError as error:
        return [("error", str(error))]


class _Rehearsal:
    def __init__(self, agenda: Agenda, now: datetime, observe: _Observe) -> None:
        self._agenda, self._start, self._now, self._observe = agenda, now, now, observe
        self._versions = itertools.count()
        self._written: set[Address] = set()
        self._lines: list[_Line] = []

    async def run(self) -> list[_Line]:
        await self._do_what_is_due()
        while waits := {address: step for address, step in self._agenda.steps.items() if step.is_timed}:
            self._now = earliest(*(step.look_again for step in waits.values())) or self._now
            for address, step in waits.items():
                if step.look_again == self._now:
                    self._say("wait", address, step.message)
            await self._do_what_is_due()
        for address, step in self._agenda.steps.items():
            self._conclude(address, step)
        return self._lines

    async def _do_what_is_due(self) -> None:
        """Until only the clock can bring more."""
        agenda = self._agenda
        self._write_all()
        while (round_at := agenda.steps[agenda.signer].round_at) and round_at <= self._now:
            agenda.observed(self._now, await self._served())
            self._write_all()

    async def _served(self) -> Mapping[Entry, Served]:
        entries = self._agenda.memory.snapshot.entries_to_dial
        is_the_present = self._now == self._start
        return await self._observe(entries) if is_the_present else dict.fromkeys(entries, _UNFORESEEABLE)

    def _write_all(self) -> None:
        agenda = self._agenda
        while (look_again := agenda.look_again(self._now)) and look_again <= self._now:
            for address in agenda.review(self._now).writes:
                step = agenda.confirm(address, self._now)
                if step.reason is IssuerReason.DUE and self._now > self._start and address in self._written:
                    continue  # The next rotation is another plan's.
                if step.write:
                    self._write(address, step)
                agenda.end_write(address)

    def _write(self, address: Address, step: Step) -> None:
        assert step.write is not None
        existed = self._agenda.memory.snapshot[address].item is not None
        with interpreting(address):
            item = step.write.build(
                _throwaway_key(step.write.new_key) if step.write.new_key else None, self._now
            )
        item = item | {"metadata": item["metadata"] | {"resourceVersion": f"planned-{next(self._versions)}"}}
        self._agenda.saw(address, item, self._now)
        self._agenda.wrote(address, step, item, self._now)
        self._written.add(address)
        self._say("update" if existed else "create", address, step.message)

    def _conclude(self, address: Address, step: Step) -> None:
        if not (step.warning or step.fault or address in self._written):
            self._say(
                "keep", address, "it is up to date" if step.reason is Reason.UP_TO_DATE else step.message
            )
        if step.warning:
            self._say("warning", address, step.warning)
        if step.fault:
            self._say("error", address, str(step.fault))

    def _say(self, action: str, address: Address, text: str) -> None:
        self._lines.append((action, f"{address.resource.kind.lower()}/{address.path}: {text}"))

"""`--dry-run`: read the cluster once, and follow the agenda on a copy, with a clock that skips each wait."""

import itertools
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import cache

from reloader.errors import Reason, ReloaderError, interpreting
from reloader.issuer.agenda import Agenda
from reloader.issuer.clock import cluster_time
from reloader.issuer.config.definitions import Address, Definition
from reloader.issuer.config.file import ConfigFile
from reloader.issuer.memory import Memory
from reloader.issuer.rules.snapshot import Origin
from reloader.issuer.rules.step import IssuerReason, Step, earliest
from reloader.issuer.settings import Settings
from reloader.kube.client import Client, connect
from reloader.kube.kubeconfig import default_loader
from reloader.pki.keys import generate_key

#: A line of the plan: the action, and what it is about.
_Line = tuple[str, str]
#: Nothing is stored, so one key of each kind will do for all.
_throwaway_key = cache(generate_key)


async def print_plan(settings: Settings, say: Callable[[str], object]) -> int:
    """Returns 1 if there is a definition that cannot be completed."""
    actions = set()
    async with connect(default_loader(settings.kubeconfig, settings.context)) as client:
        for definition in await ConfigFile(settings, client.namespace).load():
            say(f"signer {definition.signer}")
            for action, text in await plan_lines(client, definition, settings.identity):
                say(f"  {action:<7} {text}")
                actions.add(action)
    return int("error" in actions)


async def plan_lines(client: Client, definition: Definition, identity: str) -> list[_Line]:
    agenda = Agenda(Memory(definition, identity, Origin.ONCE))
    try:
        for address in definition.addresses:
            item = await client.get(address.resource, address.name, address.namespace)
            agenda.saw(address, item, cluster_time(client))
        return list(_Rehearsal(agenda, cluster_time(client)).lines())
    except ReloaderError as error:
        return [("error", str(error))]


class _Rehearsal:
    def __init__(self, agenda: Agenda, now: datetime) -> None:
        self._agenda, self._start, self._now = agenda, now, now
        self._versions = itertools.count()
        self._written: set[Address] = set()

    def lines(self) -> Iterator[_Line]:
        yield from self._write_all()
        while waits := {address: step for address, step in self._agenda.steps.items() if step.is_timed}:
            self._now = earliest(*(step.look_again for step in waits.values())) or self._now
            for address, step in waits.items():
                if step.look_again == self._now:
                    yield "wait", f"{_name(address)}: {step.message}"
            yield from self._write_all()
        for address, step in self._agenda.steps.items():
            yield from self._outcome(address, step)

    def _write_all(self) -> Iterator[_Line]:
        """Until only the clock can bring more."""
        agenda = self._agenda
        while (look_again := agenda.look_again(self._now)) and look_again <= self._now:
            for address in agenda.review(self._now).writes:
                step = agenda.confirm(address, self._now)
                if step.reason is IssuerReason.DUE and self._now > self._start and address in self._written:
                    continue  # The next rotation is another plan's.
                if step.write:
                    yield self._write(address, step)
                agenda.end_write(address)

    def _write(self, address: Address, step: Step) -> _Line:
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
        return "update" if existed else "create", f"{_name(address)}: {step.message}"

    def _outcome(self, address: Address, step: Step) -> Iterator[_Line]:
        is_explained = step.warning or step.fault or address in self._written
        if not is_explained:
            message = "it is up to date" if step.reason is Reason.UP_TO_DATE else step.message
            yield "keep", f"{_name(address)}: {message}"
        if step.warning:
            yield "warning", f"{_name(address)}: {step.warning}"
        if step.fault:
            yield "error", f"{_name(address)}: {step.fault}"


def _name(address: Address) -> str:
    return f"{address.resource.kind.lower()}/{address.path}"

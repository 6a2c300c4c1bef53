"""Read the cluster without watching it, for `--dry-run` and `reloader status`."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import TypeVar

from reloader.errors import Fault, ReloaderError
from reloader.issuer.agenda import Agenda
from reloader.issuer.callers import first_failure, uninjected
from reloader.issuer.config.definitions import Definition
from reloader.issuer.memory import Memory
from reloader.issuer.rules.snapshot import Origin, Search
from reloader.kube.cabundles import Entry
from reloader.kube.client import Client
from reloader.progress import Show
from reloader.webhooks.callers import Callers
from reloader.webhooks.observe import observe
from reloader.webhooks.served import Served

# Each needs a connection or a few, and a laptop may allow only 256 open files.
READS_AT_ONCE = 48
ROUNDS_AT_ONCE = 16

_Result = TypeVar("_Result")


class ClusterReader:
    """Definitions may be read side by side. One search for callers serves them all."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._reads, self._rounds = asyncio.Semaphore(READS_AT_ONCE), asyncio.Semaphore(ROUNDS_AT_ONCE)
        self._callers = Callers(client, timedelta(0))
        self._searching, self._has_searched = asyncio.Lock(), False

    @property
    def search_failure(self) -> Fault | None:
        return first_failure(self._callers)

    async def agenda(self, definition: Definition, identity: str) -> Agenda:
        """Return an agenda with every object read, and nothing planned yet. Raises ReloaderError."""
        client, addresses = self._client, definition.addresses
        reads = (partial(client.get, one.resource, one.name, one.namespace) for one in addresses)
        items = await side_by_side(reads, self._reads)
        agenda = Agenda(Memory(definition, identity, Origin.ONCE))
        agenda.set_time(client.clock.estimate(), client.clock.lead)
        for address, item in zip(addresses, items, strict=True):
            agenda.saw(address, item)
        return agenda

    async def search(self, agenda: Agenda) -> None:
        """Tell the agenda of its callers that are not in `inject`. Raises ReloaderError."""
        async with self._searching:
            if not self._has_searched:
                await self._callers.search_once()
                self._has_searched = True
        if self.search_failure:
            raise ReloaderError.of(self.search_failure)
        found = uninjected(self._callers, agenda.memory)
        listings = await side_by_side((partial(self._client.list, one.query) for one in found), self._reads)
        for reference, listing in zip(found, listings, strict=True):
            agenda.saw_caller(reference, next(iter(listing.items), None))
        agenda.searched(Search(agenda.memory.now, self._callers.forbidden))

    async def served(self, agenda: Agenda) -> Mapping[Entry, Served]:
        async with self._rounds:
            entries = agenda.memory.snapshot.entries_to_dial
            return await observe(self._client, entries, is_inside=self._client.is_inside)


async def side_by_side(
    requests: Iterable[Callable[[], Awaitable[_Result]]], turns: asyncio.Semaphore
) -> list[_Result]:
    """Make the requests, a few at a time. Once all have ended, raise the error of the first that failed."""

    async def in_turn(request: Callable[[], Awaitable[_Result]]) -> _Result:
        async with turns:
            return await request()

    tasks = [asyncio.create_task(in_turn(request)) for request in requests]
    await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]


async def read_all(readings: Sequence[Awaitable[_Result]], show: Show) -> list[_Result]:
    """Await one reading for each definition, side by side, and show how many have ended."""
    ended = 0

    async def counted(reading: Awaitable[_Result]) -> _Result:
        nonlocal ended
        result = await reading
        ended += 1
        show(f"Reading the cluster: {ended} of {len(readings)} definitions are done")
        return result

    return await asyncio.gather(*map(counted, readings))

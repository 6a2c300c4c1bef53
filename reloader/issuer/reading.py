"""Read the cluster once, for those who only look at the plan: `--dry-run` and `reloader status`."""

from collections.abc import Mapping
from datetime import timedelta

from reloader.errors import ReloaderError
from reloader.issuer.agenda import Agenda
from reloader.issuer.callers import first_failure, uninjected
from reloader.issuer.config.definitions import Definition
from reloader.issuer.memory import Memory
from reloader.issuer.rules.snapshot import Origin, Search
from reloader.kube.cabundles import Entry
from reloader.kube.client import Client
from reloader.webhooks.callers import FIRST_SEARCH, Callers
from reloader.webhooks.observe import observe
from reloader.webhooks.served import Served


class Reading:
    """One search serves all its definitions."""

    def __init__(self, client: Client, identity: str, *, is_inside: bool = False) -> None:
        self._client, self._identity, self._is_inside = client, identity, is_inside
        self._callers = Callers(client, timedelta(0))

    async def agenda(self, definition: Definition) -> Agenda:
        """With every object read, and nothing planned yet. Raises ReloaderError."""
        client, agenda = self._client, Agenda(Memory(definition, self._identity, Origin.ONCE))
        for address in definition.addresses:
            item = await client.get(address.resource, address.name, address.namespace)
            agenda.set_time(client.clock.estimate(), client.clock.lead)
            agenda.saw(address, item)
        return agenda

    async def search(self, agenda: Agenda) -> None:
        """Raises ReloaderError."""
        if not self._callers.has_ended(FIRST_SEARCH):
            await self._callers.search_once()
        if failure := first_failure(self._callers):
            raise ReloaderError.of(failure)
        for reference in uninjected(self._callers, agenda.memory):
            agenda.saw_caller(reference, next(iter((await self._client.list(reference.query)).items), None))
        agenda.searched(Search(agenda.memory.now, self._callers.forbidden))

    async def served(self, agenda: Agenda) -> Mapping[Entry, Served]:
        return await observe(self._client, agenda.memory.snapshot.entries_to_dial, is_inside=self._is_inside)

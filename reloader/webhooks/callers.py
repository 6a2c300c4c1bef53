"""Find the entries, in objects of all four kinds, that call a host which a leaf covers."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from ipaddress import ip_address

from reloader.backoff import Backoff
from reloader.errors import Fault, Reason, ReloaderError, interpreting
from reloader.kube.cabundles import CRDS, KINDS, Entry, Reference, entries_query
from reloader.kube.client import Client
from reloader.kube.resources import Resource, unchanged_since
from reloader.pki.hosts import names_for
from reloader.tasks import Background, forever
from reloader.trust.chain import Chain

log = logging.getLogger(__name__)

#: Searches are numbered from here.
FIRST_SEARCH = 1


@dataclass(frozen=True)
class Caller:
    """A search keeps this much of an object."""

    entries: tuple[Entry, ...]
    unchanged_since: datetime | None


class Callers:
    """Holds the entries of a whole cluster, as the latest search of each kind found them.

    CRDs can come to hundreds of megabytes, so they are read only when a search is asked for. The other kinds
    are also read in each `period`. A failed list is tried again, and its kind keeps the callers that it had.

    `on_change` is called after each list. A 403 counts as a failure unless `believes_403()`, since an
    account that has lost all its rights may be about to get them back.
    """

    def __init__(
        self,
        client: Client,
        period: timedelta,
        on_change: Callable[[], object] = lambda: None,
        believes_403: Callable[[], bool] = lambda: True,
    ) -> None:
        self._client, self._period = client, period
        self._on_change, self._believes_403 = on_change, believes_403
        self._found: dict[Resource, dict[Reference, Caller]] = {kind: {} for kind in KINDS}
        self._by_name: dict[Resource, dict[str, set[Reference]]] = {}
        self._asked = 0
        self._answered = dict.fromkeys(KINDS, 0)
        self._is_wanted = {kind: asyncio.Event() for kind in KINDS}
        #: These kinds are forbidden or not served.
        self.skipped: dict[Resource, Fault] = {}
        #: The latest list of these kinds failed. Each has the time of its first failure, and the fault.
        self.failing: dict[Resource, tuple[datetime, Fault]] = {}

    def of(self, chains: Iterable[Chain]) -> dict[Reference, Caller]:
        """Return the objects with an entry whose host one of the chains covers."""
        chains = list(chains)
        candidates = self.calling([name for chain in chains for name in chain.info.names])
        callers = {
            reference: self._found[reference.resource][reference] for reference in sorted(candidates, key=str)
        }
        return {
            reference: caller
            for reference, caller in callers.items()
            if any(chain.covers(entry.host) for entry in caller.entries for chain in chains)
        }

    def calling(self, names: Collection[str]) -> set[Reference]:
        """Return the objects with an entry whose host a certificate with these names would cover."""
        keys = [_canonical(name) for name in names]
        return {each for index in self._by_name.values() for key in keys for each in index.get(key, ())}

    @property
    def forbidden(self) -> Fault | None:
        """Return a fault that names the kinds that may not be listed, and the rule that would grant them."""
        kinds = [kind for kind in KINDS if kind in self.skipped]
        kinds = [kind for kind in kinds if self.skipped[kind].reason is Reason.FORBIDDEN]
        if not kinds:
            return None
        groups = ", ".join(dict.fromkeys(kind.group for kind in kinds))
        plurals = ", ".join(kind.plural for kind in kinds)
        rule = f"{{apiGroups: [{groups}], resources: [{plurals}], verbs: [list, watch]}}"
        cause = f"{len(kinds)} of the {len(KINDS)} kinds that hold a caBundle may not be listed"
        return Fault(Reason.FORBIDDEN, cause, f"grant {rule} with a ClusterRole")

    def start(self) -> None:
        """Ask for the first search, unless that has been done."""
        if not self._asked:
            self.ask()

    def ask(self) -> int:
        """Ask for a search of all kinds that begins after this call. Returns its number."""
        self._asked += 1
        for wanted in self._is_wanted.values():
            wanted.set()
        return self._asked

    def has_ended(self, search: int) -> bool:
        return min(self._answered.values()) >= search

    async def run(self) -> None:
        """Make the searches that are asked for. Nothing is read before the first."""
        async with Background(*(partial(self._keep_current, kind) for kind in KINDS)):
            await forever()

    async def search_once(self) -> None:
        """List each kind one time, in place of `run`."""
        self._asked += 1
        await asyncio.gather(*map(self._search, KINDS))

    async def _keep_current(self, kind: Resource) -> None:
        wanted, backoff = self._is_wanted[kind], Backoff(self._period)
        await wanted.wait()
        last_read = time.monotonic()
        while True:
            wanted.clear()
            was_skipped = kind in self.skipped
            if error := await self._search(kind):
                level = logging.DEBUG if backoff.failures else logging.WARNING
                log.log(level, "%s; trying again", error, extra={"reason": error.reason})
                await asyncio.sleep(backoff.next(error.retry_after, in_outage=error.is_outage))
                continue
            backoff.reset()
            period = self._period.total_seconds()
            if kind in self.skipped:
                if not was_skipped:
                    log.info("the search for callers skips %s (%s)", kind, self.skipped[kind].reason)
                # The pause doubles, so a right that is granted soon after the start is noticed soon.
                pause: float | None = min(max(time.monotonic() - last_read, 1), period)
            else:
                pause, last_read = None if kind is CRDS else period, time.monotonic()
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await wanted.wait()

    async def _search(self, kind: Resource) -> ReloaderError | None:
        """Return the error if the list has to be tried again."""
        search, failure = self._asked, None
        try:
            self._found[kind] = await self._list(kind)
            self._by_name[kind] = _by_name(self._found[kind])
            self.skipped.pop(kind, None)
        except ReloaderError as error:
            is_forbidden = error.reason is Reason.FORBIDDEN and self._believes_403()
            if is_forbidden or error.reason is Reason.NOT_FOUND:
                self.skipped[kind] = error.fault
            else:
                failure = error
        if failure:
            since, _ = self.failing.get(kind, (datetime.now(UTC), None))
            self.failing[kind] = since, failure.fault
        else:
            self.failing.pop(kind, None)
            self._answered[kind] = search
        self._on_change()
        return failure

    async def _list(self, kind: Resource) -> dict[Reference, Caller]:
        found: dict[Reference, Caller] = {}
        ca_bundles: dict[bytes, bytes] = {}  # Hundreds of CRDs may hold the same one.
        async with aclosing(self._client.pages(entries_query(kind))) as pages:
            async for page in pages:
                for item in page.items:
                    reference = Reference(kind, item["metadata"]["name"])
                    with suppress(ReloaderError), interpreting(reference):
                        entries = tuple(
                            replace(entry, ca_bundle=ca_bundles.setdefault(entry.ca_bundle, entry.ca_bundle))
                            for entry in reference.entries(item)
                        )
                        found[reference] = Caller(entries, unchanged_since(item))
        return found


def _by_name(found: dict[Reference, Caller]) -> dict[str, set[Reference]]:
    index: dict[str, set[Reference]] = {}
    for reference, caller in found.items():
        for name in (name for entry in caller.entries for name in names_for(_canonical(entry.host))):
            index.setdefault(name, set()).add(reference)
    return index


def _canonical(host: str) -> str:
    """Return one spelling for all those that Go takes for the same host."""
    with suppress(ValueError):
        address = ip_address(host)
        return str(getattr(address, "ipv4_mapped", None) or address)
    return host.lower().removesuffix(".")

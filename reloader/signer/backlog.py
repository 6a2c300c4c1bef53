"""Keep the open requests in bounded memory, since requesters choose their size and their number."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from dataclasses import replace
from datetime import timedelta

from reloader.kube.client import Client
from reloader.kube.csrs import CsrState, state_of
from reloader.kube.resources import Object, Query, field_equals, same_version
from reloader.kube.view import Observer, View
from reloader.signer.reasons import quoted

log = logging.getLogger(__name__)

MAX_PENDING = 20_000  # Four for each node of the largest cluster that Kubernetes supports.
MAX_NAME = 253  # The API server holds most other kinds to this, and a request to no length at all.
LARGE_BYTES = 128 * 1024
CACHE_BYTES = 16 * 1024 * 1024


class Backlog:
    """`view.items` has a stub for each open request: its metadata, `is_approved` and `is_large`.

    The whole object is cached from its arrival until its review, if there is room. If not, it is read again.
    """

    def __init__(
        self,
        client: Client,
        query: Query,
        on_change: Callable[[str | None], object],
        period: timedelta,
        observer: Observer,
    ) -> None:
        self.view = View(client, replace(query, keep=self._keep), self._notice, period, observer=observer)
        self._client = client
        self._query = query
        self._on_change = on_change
        self._pending: set[str] = set()
        self._cache: dict[str, str] = {}
        self._cached_bytes = 0
        self._large = asyncio.Lock()
        self._warned: set[str] = set()

    @asynccontextmanager
    async def reading(self, stub: Object) -> AsyncIterator[Object | None]:
        """Yield the whole request, or None if it is no longer open. Large ones are read one at a time."""
        name = stub["metadata"]["name"]
        async with self._large if stub["is_large"] else nullcontext():
            cached = self._cache.get(name)
            yield json.loads(cached) if cached else await self._fetch(name)
        if self._cache.get(name) is cached:  # Else a newer version came meanwhile.
            self._uncache(name)

    async def _fetch(self, name: str) -> Object | None:
        """Read one request by a list, which needs no `get` right and leaves out other signers' requests."""
        fields = f"{self._query.fields},{field_equals('metadata.name', name)}"
        listing = await self._client.list(replace(self._query, fields=fields))
        return next((each for each in listing.items if not state_of(each).is_final), None)

    def _keep(self, csr: Object) -> Object | None:
        name, state = csr["metadata"]["name"], state_of(csr)
        self._drop(name)
        if state.is_final or not self._admits(name, state):
            return None
        if state is CsrState.PENDING:
            self._pending.add(name)
        text = json.dumps(csr)
        if len(text) <= min(LARGE_BYTES, CACHE_BYTES - self._cached_bytes):
            self._cache[name] = text
            self._cached_bytes += len(text)
        if same_version(known := self.view.items.get(name), csr):
            return known  # So that a list does not hold each stub twice.
        return {
            "metadata": {key: csr["metadata"][key] for key in ("name", "uid", "resourceVersion")},
            "is_approved": state is CsrState.APPROVED,
            "is_large": len(text) > LARGE_BYTES,
        }

    def _admits(self, name: str, state: CsrState) -> bool:
        if len(name) > MAX_NAME:
            cause = f"its name has over {MAX_NAME} characters; make it again with a shorter one"
        elif state is CsrState.PENDING and len(self._pending) >= MAX_PENDING:
            cause = f"{MAX_PENDING} are pending already; approve it by hand, or delete others"
        else:
            return True
        if cause not in self._warned:
            self._warned.add(cause)
            log.warning("passing over %s, and any like it: %s", quoted(name), cause)
        return False

    def _notice(self, name: str | None) -> None:
        if name is None:
            self._warned.clear()
        # A list that failed part of the way has brought requests that never reached the view.
        for each in [name] if name else [*self._pending, *self._cache]:
            if each not in self.view.items:
                self._drop(each)
        self._on_change(name)

    def _drop(self, name: str) -> None:
        self._pending.discard(name)
        self._uncache(name)

    def _uncache(self, name: str) -> None:
        self._cached_bytes -= len(self._cache.pop(name, ""))

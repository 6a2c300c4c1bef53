"""Read and write single objects by name, so that RBAC can grant them with `resourceNames`."""

import asyncio
from collections.abc import Awaitable, Callable

from reloader.errors import Reason, ReloaderError
from reloader.kube.client import JSON_PATCH, Client
from reloader.kube.resources import Object, Query, same_version
from reloader.kube.view import View

_FETCHES = 3


class NamedObject:
    """One object, as a view or our latest request showed it.

    `item` may lag, so `fetch` before a write that must rest on the newest version. `on_change` is called when
    `item` has changed, and after each attempt to list.
    """

    def __init__(self, client: Client, query: Query, on_change: Callable[[], object]) -> None:
        """The query must select one object by name."""
        assert query.name
        self.query = query
        self.resource, self.namespace, self.name = query.resource, query.namespace, query.name
        self.key = f"{self.namespace}/{self.name}" if self.namespace else self.name
        self.item: Object | None = None
        #: Why `item` cannot be relied on.
        self.error: ReloaderError | None = ReloaderError(Reason.WAITING, f"{self} has not been read yet")
        #: Whether a list has ever succeeded.
        self.synced = False
        #: Set once the first list has succeeded or failed.
        self.tried = asyncio.Event()
        self._client = client
        self._on_change = on_change
        self._changes = 0

    def copy_from(self, view: View) -> None:
        """Take the object, or the error, from a view that has just changed."""
        self.error = view.error
        self.synced = self.synced or not view.error
        self.tried.set()
        self._set(self.item if view.error else view.items.get(self.key))
        if self.item and same_version(self.item, view.items.get(self.key)):
            view.items[self.key] = self.item  # Our caller holds this copy, so the view's can be freed.

    async def fetch(self) -> Object | None:
        """Read the object now, and again if a view showed another version meanwhile: that may be older."""
        for _ in range(_FETCHES):
            changes = self._changes
            item = await self._client.get(self.resource, self.name, self.namespace)
            self._take_reply(item, changes)
            if same_version(item, self.item):
                break
        return item

    async def store(self, item: Object) -> Object:
        """Create the object, or replace the version that `item` names."""
        exists = "resourceVersion" in item["metadata"]
        return await self._write(
            (self._client.update if exists else self._client.create)(self.resource, item)
        )

    async def patch(self, operations: list[Object]) -> Object:
        request = self._client.patch(self.resource, self.name, self.namespace, operations, JSON_PATCH)
        return await self._write(request)

    async def _write(self, request: Awaitable[Object]) -> Object:
        changes = self._changes
        item = await request
        self._take_reply(item, changes)
        return item

    def _take_reply(self, item: Object | None, changes: int) -> None:
        """Take a reply, unless `item` changed during the request: that copy may be newer than the reply."""
        if changes == self._changes and not same_version(item, self.item):
            self._set(item)

    def _set(self, item: Object | None) -> None:
        if not same_version(item, self.item):
            self.item = item
            self._changes += 1
        self._on_change()

    def __str__(self) -> str:
        return f"{self.resource.kind} {self.key}"

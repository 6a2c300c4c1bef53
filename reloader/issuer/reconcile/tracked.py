"""One object, followed by its name, so that RBAC can name it."""

from collections.abc import Awaitable, Callable
from datetime import timedelta

from reloader.errors import Reason, ReloaderError
from reloader.kube.client import JSON_PATCH, Client
from reloader.kube.resources import Object, Query, Resource, same_version
from reloader.kube.view import Observer, View


class Tracked:
    """`item` may lag. That is enough to tell that all is well, but a write rests on `fetch`."""

    def __init__(
        self,
        client: Client,
        resource: Resource,
        namespace: str | None,
        name: str,
        *,
        on_change: Callable[[], object],
        period: timedelta,
        watch: bool,
        observer: Observer,
    ) -> None:
        self.resource, self.namespace, self.name = resource, namespace, name
        self.item: Object | None = None
        query = Query.named(resource, name, namespace)
        self.view = View(client, query, self._viewed, period, watch=watch, observer=observer)
        self._client = client
        self._on_change = on_change
        self._changes = 0
        self._was_readable = False

    @property
    def error(self) -> ReloaderError | None:
        """Why `item` cannot be relied on."""
        if self.view.synced or self.view.error:
            return self.view.error
        return ReloaderError(Reason.WAITING, f"{self} has not been read yet")

    async def fetch(self) -> Object | None:
        changes = self._changes
        item = await self._client.get(self.resource, self.name, self.namespace)
        self._offer(item, changes)
        return item

    async def store(self, item: Object) -> Object:
        """Create it, or replace the version that it names."""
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
        self._offer(item, changes)
        return item

    def _offer(self, item: Object | None, changes: int) -> None:
        """What came in during a request may be newer than its reply. If it is older, more is to come."""
        if changes == self._changes:
            self._set(item)

    def _set(self, item: Object | None) -> None:
        if not same_version(item, self.item):
            self.item = item
            self._changes += 1
            self._on_change()

    def _viewed(self, key: str | None) -> None:
        is_readable = self.view.error is None
        if key is not None or is_readable:
            self._set(self.view.only)
        if key is None:
            if not (is_readable and self._was_readable):
                self._on_change()
            self._was_readable = is_readable

    def __str__(self) -> str:
        return f"{self.resource.kind} {'/'.join(filter(None, (self.namespace, self.name)))}"

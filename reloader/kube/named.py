"""Follow single objects by name, so that RBAC can grant them with `resourceNames`."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager
from datetime import timedelta

from reloader.errors import Reason, ReloaderError
from reloader.kube.client import JSON_PATCH, Client
from reloader.kube.resources import Object, Query, Resource, same_version
from reloader.kube.view import Observer, Turns, View
from reloader.tasks import Background


class NotSeenYet(Exception):
    """An object's state is on its way. This is no fault: `on_change` is called when it arrives."""


@contextmanager
def ignoring_lost_race(*reasons: Reason) -> Iterator[None]:
    """For a write that fails with these if another replica was quicker. The watch will show what it did."""
    try:
        yield
    except ReloaderError as error:
        if error.reason in reasons:
            raise NotSeenYet from error
        raise


class NamedObject:
    """One object, as its watch or our latest request showed it, while `view.run` runs.

    `item` may lag, so `fetch` before a write that must rest on the newest version. `on_change` is called when
    `item` or `error` may have changed.
    """

    def __init__(
        self,
        client: Client,
        resource: Resource,
        namespace: str | None,
        name: str,
        *,
        on_change: Callable[[], object],
        period: timedelta,
        watch: bool = True,
        observer: Observer,
        turns: Turns | None = None,
    ) -> None:
        self.resource, self.namespace, self.name = resource, namespace, name
        self.item: Object | None = None
        query = Query.named(resource, name, namespace)
        self.view = View(client, query, self._viewed, period, watch=watch, observer=observer, turns=turns)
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

    @property
    def stub(self) -> Object:
        """The object, or else as much metadata as an Event about it needs."""
        return self.item or {"metadata": {"namespace": self.namespace, "name": self.name}}

    async def fetch(self) -> Object | None:
        changes = self._changes
        item = await self._client.get(self.resource, self.name, self.namespace)
        self._take_reply(item, changes)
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
        self._take_reply(item, changes)
        return item

    def _take_reply(self, item: Object | None, changes: int) -> None:
        """Take a reply, unless `item` changed during the request: that copy may be newer than the reply."""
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


class NamedObjects:
    """For names that change with a config. An object is followed from when it is first asked for."""

    def __init__(
        self,
        client: Client,
        namespace: str,
        period: timedelta,
        on_change: Callable[[], object],
        observer: Observer,
        jobs: Background,
    ) -> None:
        self._client = client
        self.namespace = namespace
        self._period = period
        self._on_change = on_change
        self._observer = observer
        self._jobs = jobs
        self._followed: dict[tuple[Resource, str], tuple[NamedObject, asyncio.Task[None]]] = {}

    def get(self, resource: Resource, name: str) -> Object | None:
        """None only if it is known not to exist. Until that is known, this raises."""
        named = self.follow(resource, name)
        if not named.view.synced:
            raise named.view.error or NotSeenYet
        return named.item

    def keep_only(self, resource: Resource, names: Collection[str | None]) -> None:
        """Stop following the other objects of this resource."""
        for kind, name in list(self._followed):
            if kind == resource and name not in names:
                _, task = self._followed.pop((kind, name))
                self._jobs.stop(task)

    def follow(self, resource: Resource, name: str) -> NamedObject:
        if (resource, name) not in self._followed:
            named = NamedObject(
                self._client,
                resource,
                self.namespace,
                name,
                on_change=self._on_change,
                period=self._period,
                observer=self._observer,
            )
            self._followed[resource, name] = named, self._jobs.start(named.view.run)
        return self._followed[resource, name][0]

"""Follow single objects by name, as RBAC's `resourceNames` allow, while the names may change."""

import asyncio
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from datetime import timedelta

from reloader.errors import Reason, ReloaderError
from reloader.kube.client import Client
from reloader.kube.resources import Object, Query, Resource
from reloader.kube.view import Observer, View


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


class NamedObjects:
    """An object is followed from the first time that it is asked for."""

    def __init__(
        self,
        client: Client,
        namespace: str,
        period: timedelta,
        on_change: Callable[[str | None], object],
        observer: Observer,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._client = client
        self.namespace = namespace
        self._period = period
        self._on_change = on_change
        self._observer = observer
        self._tasks = tasks
        self._followed: dict[tuple[Resource, str], tuple[View, asyncio.Task[None]]] = {}

    def get(self, resource: Resource, name: str) -> Object | None:
        """None only if it is known not to exist. Until that is known, this raises."""
        view = self._view(resource, name)
        if not view.synced:
            raise view.error or NotSeenYet
        return view.only

    def peek(self, resource: Resource, name: str) -> Object | None:
        """None also if it has not been seen yet."""
        return self._view(resource, name).only

    def keep_only(self, resource: Resource, names: Collection[str | None]) -> None:
        """Stop following the other objects of this resource."""
        for kind, name in list(self._followed):
            if kind == resource and name not in names:
                _, task = self._followed.pop((kind, name))
                task.cancel()

    def _view(self, resource: Resource, name: str) -> View:
        if (resource, name) not in self._followed:
            query = Query.named(resource, name, self.namespace)
            view = View(self._client, query, self._on_change, self._period, observer=self._observer)
            self._followed[resource, name] = view, self._tasks.create_task(view.run())
        return self._followed[resource, name][0]
